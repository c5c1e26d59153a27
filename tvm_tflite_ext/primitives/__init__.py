"""The small vocabulary that converters emit and kernels implement. Imports no TVM."""
