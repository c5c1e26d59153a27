"""Kernels in TIR: one loop structure per family, with primitives and tile sizes from an instruction set."""
