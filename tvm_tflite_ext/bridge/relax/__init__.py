"""Relax: the builder that writes a module, and the lowering that reads one as a program."""
