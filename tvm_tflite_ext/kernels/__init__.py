"""Kernels in TIR. Each folder builds on those before it.

language/  vectors, memory, layouts and loops
isa/       what each instruction set supplies, and the table that picks one
blocks/    parts that several families share
families/  one loop nest for each kind of primitive

`select` says which family runs a step, and `foreign` makes a kernel of a PrimFunc from elsewhere.
"""
