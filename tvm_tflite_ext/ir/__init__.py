"""Formulas, primitives and programs, as plain data, with a printer and a verifier. No TVM."""
