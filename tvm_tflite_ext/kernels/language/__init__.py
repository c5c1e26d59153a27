"""The small language in which kernels are written."""
