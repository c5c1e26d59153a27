"""Depthwise convolution with constant weights."""
