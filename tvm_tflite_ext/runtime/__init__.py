"""The package format and the executor. Imports no compiler code."""
