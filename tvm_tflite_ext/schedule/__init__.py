"""The schedule stage: for each step its method, dot product, tile and packing, as plain data.

`stage` sends each step to the module that chooses for its kind. Nothing here writes TIR.
"""
