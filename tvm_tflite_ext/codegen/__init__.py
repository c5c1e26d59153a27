"""From a program to a native library: the memory plan, kernel objects, the C entry points and header."""
