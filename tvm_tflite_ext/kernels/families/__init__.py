"""One loop nest for each kind of primitive.

A family that holds a tile of sums in registers is a package. Its `tiling` chooses sizes, its
`packing` lays out constant weights, and only its `emit` writes TIR.
"""
