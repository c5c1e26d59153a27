import numpy as np

from tvm_tflite_ext.ir.constant_key import ConstantKey


def test_constants_are_the_same_only_if_every_bit_is():
    ones = np.ones((40, 100), np.float32)
    assert ConstantKey(ones) == ConstantKey(ones.copy().reshape(-1)) == ConstantKey(ones.T)
    assert ConstantKey(ones) != ConstantKey(ones.view(np.int32))
    assert ConstantKey(0 * ones) != ConstantKey(-0.0 * ones)
    for position in (0, 1, 1234, 3999):
        other = ones.copy()
        other.flat[position] = 2
        assert ConstantKey(ones) != ConstantKey(other)
