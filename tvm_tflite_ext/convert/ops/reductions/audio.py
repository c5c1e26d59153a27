"""The custom operators with which speech models turn samples into features."""

import math

import numpy as np

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.arithmetic import power_of_two_from
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.complex import parts
from tvm_tflite_ext.convert.ops.idioms import along, count_up, filled, insert_axis, retyped
from tvm_tflite_ext.convert.ops.reductions.fourier import real_transform
from tvm_tflite_ext.convert.registry import converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.formula import Element, maximum, where
from tvm_tflite_ext.model.check import check_shape

_LEAST_ENERGY = 1e-12
# A frequency f is log(1 + f / 700) on the mel scale, up to a factor that cancels.
_MEL_KNEE = 700


def _whole_option(node: Node, name: str) -> int:
    return int(node.custom_options.get(name, 0))


@converter("AudioSpectrogram", inputs=1, outputs=1, types=("float32",))
def audio_spectrogram(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    require_rank(x, 2)
    size, stride = _whole_option(node, "window_size"), _whole_option(node, "stride")
    message = f"it needs a window of 2 or more and a positive stride, but has {size} and {stride}"
    require(size >= 2 and stride >= 1, message)
    samples, channels = x.shape
    count = sizes.greatest((samples - size) // stride + 1, 0)
    length = power_of_two_from(size)
    shape = (channels, count, length // 2 + 1)
    if not count:
        return filled(builder, shape, 0, "float32")
    hann = builder.constant(0.5 - 0.5 * np.cos(math.tau * positions(size) / size), "float32")
    frame_stride = stride * channels if sizes.highest(count) > 1 else 0
    reads = (x, Access((1, frame_stride, channels))), (hann, Access((0, 0, 1)))
    frames = builder.sample(Element.__mul__, (channels, count, size), *reads)
    spectrum = real_transform(builder, builder.reshape(frames, (-1, size)), length)
    result = builder.map(lambda a, b: a * a + b * b, *parts(builder, spectrum))
    if not node.custom_options.get("magnitude_squared"):
        result = builder.map(lambda e: e.call("sqrt"), result)
    return builder.reshape(result, shape)


@converter("Mfcc", inputs=2, outputs=1, types=("float32",))
def mfcc(builder: Builder, node: Node) -> Value:
    powers, rate = node.inputs
    require_rank(powers, 3)
    require(rate.size == 1 and rate.type == "int32", f"{rate.name!r} must be one int32")
    bands = _whole_option(node, "filterbank_channel_count")
    count = _whole_option(node, "dct_coefficient_count")
    require(0 < count <= bands, f"it cannot give {count} coefficients from {bands} channels")
    check_shape((count, bands))
    filters = _mel_filters(builder, node, bands, sizes.fixed(powers.shape[2]))
    energies = _products(builder, builder.map(lambda e: e.call("sqrt"), powers), filters)
    levels = builder.map(lambda e: maximum(e, _LEAST_ENERGY).call("log"), energies)
    angles = np.outer(positions(count), positions(bands) + 0.5) * (math.pi / bands)
    cosines = builder.constant(np.cos(angles) * math.sqrt(2 / bands), "float32")
    return _products(builder, levels, cosines)


def _products(builder: Builder, x: Value, matrix: Value) -> Value:
    """Each vector along the last axis, times each row of a matrix."""
    terms = builder.map(Element.__mul__, insert_axis(builder, x, x.rank - 1), matrix)
    return builder.reduce("sum", terms, [-1], keep_dims=False)


def _mel_filters(builder: Builder, node: Node, bands: int, bins: int) -> Value:
    """[bands, bins]: triangles, evenly spaced on the mel scale. The sample rate may be an input."""
    lowest = _whole_option(node, "lower_frequency_limit")
    highest = _whole_option(node, "upper_frequency_limit")
    fits = 0 <= lowest < highest and bins >= 2
    require(fits, f"it cannot filter {bins} bins from {lowest} to {highest} Hz")
    rate = node.input(1)
    rate_in_hz = retyped(builder, builder.reshape(rate, ()), "float64")
    bin_width = builder.map(lambda hz: hz * 0.5 / (bins - 1), rate_in_hz)
    is_covered = builder.map(lambda width: (width > 0) & (highest / width < bins), bin_width)
    builder.check(is_covered, f"the sample rate {rate.name!r} is too low for {highest} Hz")
    first_mel, last_mel = math.log1p(lowest / _MEL_KNEE), math.log1p(highest / _MEL_KNEE)
    spacing = (last_mel - first_mel) / (bands + 1)

    def place(index: Element, width: Element) -> Element:
        """A bin's place among the bands, where the first peaks at 0; none reaches -1."""
        index = index.astype("float64")
        is_used = (index >= (lowest / width + 1.5).call("floor")) & (index <= highest / width)
        mel = (index * width / _MEL_KNEE + 1).call("log")
        return where(is_used, (mel - first_mel) / spacing - 1, -1)

    def weight(bin_place: Element, band: Element) -> Element:
        return maximum(1 - abs(bin_place - band.astype("float64")), 0).astype("float32")

    places = builder.map(place, count_up(builder, bins), bin_width)
    return builder.map(weight, places, along(builder, count_up(builder, bands), 0, 2))
