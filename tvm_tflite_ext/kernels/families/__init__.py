"""One loop structure for each kind of primitive."""
