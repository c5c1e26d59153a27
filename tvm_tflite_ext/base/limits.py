"""Limits on what is compiled. docs/api.md lists them."""

# Of weights in one library or program. Code reaches its data by signed offsets of 32 bits, and
# needs some of that range for itself.
LINKED_WEIGHT_BYTES = 2**31 - 2**26
# Of sparse and narrow weights once they are unpacked, and of text. A large file may have more.
DECODED_BYTES = 2**31
OPERATORS = 100_000
TENSORS = 500_000
RANK = 16
NESTING = 16
# Kernels index with 32-bit integers.
TENSOR_ELEMENTS = 2**29
# A product may be this large until the passes have run, since attention never stores its scores.
UNFUSED_ELEMENTS = 2**42
# What bounds a tensor that nothing else bounds, unless `max_elements` is given.
DEFAULT_MAX_ELEMENTS = 2**20
# A tensor that is computed from those whose shape depends on data may always be this large.
LEAST_CEILING = 2**24
WORKSPACE_BYTES = 2**31 - 1
# Of a package that is compressed, and so has to be read into memory.
COMPRESSED_PACKAGE_BYTES = 2**33
# Axes that are indexed through a table, such as a resized height, and the taps of a window.
TABLE_ENTRIES = 2**20
THREADS = 256
