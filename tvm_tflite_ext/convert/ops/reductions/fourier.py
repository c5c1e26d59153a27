"""The Fourier and Hadamard transforms.

A short Fourier transform is a matrix product, and a long one splits into two shorter ones.
"""

import operator

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, fixed, least
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integers, require
from tvm_tflite_ext.convert.ops.idioms import slice_axis, take
from tvm_tflite_ext.convert.ops.layers.layer import Layer
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, table_access
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.model.check import check_shape

_LONGEST_PRODUCT = 32
# Of a transform that cannot be split, since its length is no power of two.
_LONGEST_WHOLE = 4096
_LONGEST_REAL_PRODUCT = 64
# So that the columns of a product fill a vector.
_SHORTEST_FINE = 16


def _is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


def _swapped(builder: Builder, x: Value, first: Size, second: Size) -> Value:
    """Transposes matrices of complex numbers."""
    return builder.transpose(builder.reshape(x, (-1, first, second, 2)), (0, 2, 1, 3))


def _transform(builder: Builder, x: Value, length: int) -> Value:
    """Transform complex numbers along the last axis, whose length is a power of two."""
    if length == 1:
        return x
    if length <= _LONGEST_PRODUCT:
        return _transform_by_product(builder, x, length)
    coarse = min(1 << (length.bit_length() - 1) // 2, _LONGEST_PRODUCT)
    fine = length // coarse
    partial = _transform(builder, _swapped(builder, x, coarse, fine), coarse)
    turned = _twiddled(builder, builder.reshape(partial, (-1, fine, coarse, 2)))
    whole = _transform(builder, _swapped(builder, turned, fine, coarse), fine)
    return _swapped(builder, whole, coarse, fine)


def _transform_by_product(
    builder: Builder, x: Value, length: int, is_planar: bool = False
) -> Value:
    """A row that is planar has all its real parts first. The result always has pairs."""
    roots = np.exp(-2j * np.pi * np.outer(np.arange(length), np.arange(length)) / length)
    rotations = np.array([[roots.real, -roots.imag], [roots.imag, roots.real]])
    axes = (2, 0, 1, 3) if is_planar else (2, 0, 3, 1)
    matrix = builder.constant(rotations.transpose(axes), "float32")
    layer = Layer.dense(x.size // (2 * length), 2 * length, 2 * length)
    return layer.accumulate(builder, x, matrix)


def _twiddled(builder: Builder, x: Value) -> Value:
    """Turns each number of [batch, fine, coarse] by the product of its two positions."""
    fine, coarse = map(fixed, x.shape[1:3])
    turns = np.outer(positions(fine), positions(coarse))[..., None]
    angles = -2 * np.pi * turns / (fine * coarse)
    cosines = builder.constant(np.cos(angles) * [1, 1], "float32")
    sines = builder.constant(np.sin(angles) * [-1, 1], "float32")
    crossed = slice_axis(builder, x, 3, slice(None, None, -1))
    return builder.map(_turn, x, crossed, cosines, sines)


def _turn(own: Element, other: Element, cosine: Element, signed_sine: Element) -> Element:
    """One part of a complex number that is turned, from both of its parts."""
    return own * cosine + other * signed_sine


def _real_roots(builder: Builder, length: int) -> Value:
    """The matrix that gives the real and the imaginary part of each bin, from real numbers."""
    roots = np.exp(-2j * np.pi * np.outer(np.arange(length // 2 + 1), np.arange(length)) / length)
    parts = np.stack([roots.real, roots.imag], axis=1)
    return builder.constant(parts.reshape(-1, length), "float32")


def _transformed_down(builder: Builder, rows: Value, coarse: int, fine: int) -> Value:
    """From [count, coarse * fine] to [2, coarse bins, count, fine], with the real parts first.

    Cosines are even and sines are odd, so each needs only the sums or the differences of mirrored
    numbers. All rows lie side by side, so that the roots need not be repeated for each.
    """
    count, bins = rows.shape[0], coarse // 2 + 1
    own = positions(bins)
    mirrored = table_access([-own % coarse * fine])
    folded = builder.sample(
        lambda e, mirror, sign: e + mirror * sign,
        (2, bins, count, fine),
        (rows, Access((0, fine, coarse * fine, 1))),
        (rows, Access((0, *mirrored.strides, coarse * fine, 1), mirrored.offset)),
        (builder.constant([1, -1], "float32"), Access((1, 0, 0, 0))),
    )
    # The first and the last number are their own mirror images, and so were taken twice.
    gains = np.where(2 * own % coarse, 1, 0.5)
    roots = np.exp(-2j * np.pi * np.outer(own, own) / coarse) * gains
    parts = builder.constant([roots.real, roots.imag], "float32")
    partial = builder.matmul(parts, builder.reshape(folded, (2, bins, count * fine)))
    return builder.reshape(partial, (2, bins, count, fine))


def _split_real_transform(builder: Builder, rows: Value, length: int) -> Value:
    """Each row is a [coarse, fine] matrix, which is transformed down and then across.

    The spectrum of real numbers is symmetric, so half of the coarse bins give all of it.
    """
    count = rows.shape[0]
    coarse = min(length // _SHORTEST_FINE, _LONGEST_REAL_PRODUCT)
    fine, coarse_bins = length // coarse, coarse // 2 + 1
    planes = builder.transpose(_transformed_down(builder, rows, coarse, fine), (2, 1, 0, 3))

    turns = np.outer(positions(coarse_bins), positions(fine))[:, None]
    angles = -2 * np.pi * turns / length
    cosines = builder.constant(np.cos(angles), "float32")
    sines = builder.constant(np.sin(angles) * [[-1], [1]], "float32")
    crossed = slice_axis(builder, planes, 2, slice(None, None, -1))
    turned = builder.map(_turn, planes, crossed, cosines, sines)
    if fine <= _LONGEST_PRODUCT:
        halves = _transform_by_product(builder, turned, fine, is_planar=True)
    else:
        halves = _transform(builder, builder.transpose(turned, (0, 1, 3, 2)), fine)

    # A bin whose coarse part was left out is the conjugate of its mirror image.
    bins = np.arange(length // 2 + 1)
    is_mirrored = bins % coarse >= coarse_bins
    fine_bin, coarse_bin = np.divmod(np.where(is_mirrored, length - bins, bins), coarse)
    place = table_access([2 * (coarse_bin * fine + fine_bin)])
    access = Access((2 * coarse_bins * fine, *place.strides, 1), place.offset)
    signs = builder.constant(np.where(is_mirrored[:, None], [1, -1], 1), "float32")
    return builder.map(operator.mul, builder.view(halves, (count, bins.size, 2), access), signs)


def real_transform(builder: Builder, rows: Value, length: int) -> Value:
    """Transform real [count, size], padded to `length`, into complex [count, length / 2 + 1]."""
    count, size = rows.shape
    bins = length // 2 + 1
    padded = builder.pad(rows, (0, 0), (0, length - size))
    if length > _LONGEST_REAL_PRODUCT:
        return _split_real_transform(builder, padded, length)
    spectrum = Layer.dense(count, length, 2 * bins).accumulate(
        builder, padded, _real_roots(builder, length)
    )
    return builder.reshape(spectrum, (count, bins, 2))


def inverse_real_transform(builder: Builder, spectra: Value, length: int) -> Value:
    """Transform complex [count, bins] back into real [count, length]. Missing bins are zeros."""
    count, bins = spectra.shape[0], fixed(least(spectra.shape[1], length // 2 + 1))
    check_shape((count, length, 2))
    spectra = slice_axis(builder, spectra, 1, slice(bins))
    # Each bin also stands for its mirror image, unless it is its own.
    gains = np.where(2 * positions(bins) % length, 2, 1) / length
    if not _is_power_of_two(length):
        return _inverse_by_product(builder, spectra, gains, length)
    # The real part of an inverse transform is that of the conjugate's forward transform.
    factors = builder.constant(np.outer(gains, [1, -1]), "float32")
    conjugates = builder.map(lambda e, factor: e * factor, spectra, factors)
    padded = builder.pad(conjugates, (0, 0, 0), (0, length - bins, 0))
    signal = builder.reshape(_transform(builder, padded, length), (count, length, 2))
    return take(builder, signal, 2, 0)


def _inverse_by_product(builder: Builder, spectra: Value, gains: Array, length: int) -> Value:
    if length > _LONGEST_WHOLE:
        raise UnsupportedModelError(f"a length above {_LONGEST_WHOLE} must be a power of two")
    angles = 2 * np.pi * np.outer(np.arange(length), np.arange(gains.size)) / length
    matrix = np.stack([np.cos(angles) * gains, -np.sin(angles) * gains], -1)
    layer = Layer.dense(spectra.shape[0], 2 * gains.size, length)
    return layer.accumulate(builder, spectra, builder.constant(matrix, "float32"))


@builtin("RFFT2D", inputs=2, types=("float32",))
def rfft2d(builder: Builder, node: Node) -> Value:
    x, lengths = node.input(0), integers(node.input(1))
    fits = x.rank >= 2 and len(lengths) == 2 and all(map(_is_power_of_two, lengths))
    needs = "two axes and two lengths that are powers of two"
    require(fits, f"it needs {needs}, but has {list(x.shape)} and {lengths}")
    batch, (height, width) = x.shape[:-2], lengths
    check_shape((*batch, height, width, 2))
    matrices = builder.reshape(x, (-1, *x.shape[-2:]))
    cropped = builder.slice(matrices, slice(None), slice(height), slice(width))
    _, given_height, given_width = cropped.shape
    padded = builder.pad(cropped, (0, 0, 0), (0, height - given_height, 0))
    rows = real_transform(builder, builder.reshape(padded, (-1, given_width)), width)
    bins = rows.shape[1]
    columns = _transform(builder, _swapped(builder, rows, height, bins), height)
    return builder.reshape(_swapped(builder, columns, bins, height), (*batch, height, bins, 2))


@converter("aeq.hadamard_rotation", inputs=1, outputs=1, types=("float32",))
def hadamard_rotation(builder: Builder, node: Node) -> Value:
    """The input has rank 2 or 3. As in LiteRT, `random_binary_vector` plays no part."""
    x, size = node.input(0), int(node.custom_options.get("hadamard_size", 0))
    if x.rank not in (2, 3):
        raise UnsupportedModelError(f"LiteRT defines it for rank 2 and 3, not {list(x.shape)}")
    message = f"hadamard_size must be a power of two that divides {x.shape[-1]}, not {size}"
    require(_is_power_of_two(size), message)
    varying.expect_at_most(builder, x.shape[-1] % size, 0, message)
    # Each pass combines neighbours, and puts all their sums before their differences. So the
    # passes are alike, and the last one restores the order.
    shape = (x.size // size, 2, size // 2)
    signs = builder.constant([1, -1], "float32"), Access((0, 1, 0))
    rows = x
    for _ in range(size.bit_length() - 1):
        evens, odds = (rows, Access((size, 0, 2))), (rows, Access((size, 0, 2), offset=1))
        rows = builder.sample(lambda a, b, sign: a + b * sign, shape, evens, odds, signs)
    gain = np.float32(1 / np.sqrt(size))
    return builder.map(lambda e: e * gain, builder.reshape(rows, x.shape))
