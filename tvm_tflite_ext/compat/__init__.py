"""Other tools' interfaces, and this package's former module paths."""
