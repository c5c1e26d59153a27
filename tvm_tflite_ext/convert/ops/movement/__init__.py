"""Operators that reshape, pick or resample."""
