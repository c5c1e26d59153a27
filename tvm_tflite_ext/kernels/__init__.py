"""Kernels in TIR. Each folder builds on those before it.

language/  vectors, memory, layouts and loops
isa/       what each instruction set supplies, and the table that picks one
blocks/    parts that several families share
families/  one loop nest for each kind of primitive

`schedules` has the records that say how a step runs, and `write` gives the kernel for a step and
its record. No kernel chooses for itself, or reads a constant while it is written.
"""
