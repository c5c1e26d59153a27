"""Formulas, primitives and programs, as plain data. Imports no TVM."""
