"""Operators that Relax has too, each with its one expansion into primitives.

A converter calls one where it says what LiteRT's operator does. On Relax the module then holds
that operator, and the lowering expands it. Every other builder expands it at once.
"""
