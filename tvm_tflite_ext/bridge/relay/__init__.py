"""Relay: the builder, and when Relay's own converters serve."""
