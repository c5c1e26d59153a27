"""What every layer shares: errors, limits and tensor types."""
