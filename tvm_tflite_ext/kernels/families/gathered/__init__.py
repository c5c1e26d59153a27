"""A microcontroller's integer convolution, which gathers the windows of a few pixels at a time."""
