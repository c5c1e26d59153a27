"""From an imported module to a fused program. `pipeline` has the order."""
