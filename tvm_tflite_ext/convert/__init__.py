"""Converters, and the registry and builder that they work with. Imports no TVM."""
