"""From a plan to a native library: kernel objects, the C entry points and the header."""
