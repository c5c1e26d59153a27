"""From bytes to a checked, immutable graph. Imports no TVM."""
