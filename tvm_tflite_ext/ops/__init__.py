"""The converter interface (builder, node, registry), then one module per operator family. Imports no TVM."""
