"""From a program to buffers and calls."""
