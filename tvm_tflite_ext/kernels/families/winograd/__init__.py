"""Float 3x3 convolution by Winograd's F(2x2, 3x3).

A patch of 2x2 outputs reads 4x4 inputs. Once those and the weights are transformed, each of the 16
positions takes one product, where the patch would otherwise take 36.
"""
