"""The one matrix product, which serves convolutions, dense layers and products of tensors.

`nest` has its loops, and the interfaces of its three parts: the rows, the panels and the finish.
`assembly` puts together the parts that a schedule names.
"""
