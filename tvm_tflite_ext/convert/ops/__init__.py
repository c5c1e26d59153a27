"""The converters, by family. The registry imports every module here."""
