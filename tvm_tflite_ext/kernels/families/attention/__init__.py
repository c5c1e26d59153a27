"""Attention, a block of keys at a time.

Each query keeps its highest score so far, the sum of its powers and its mixture of values. Where a
block brings a higher score, the other two shrink to match. So only one block's scores ever exist.
"""
