"""The custom operators that LiteRT runs, apart from the detector's."""

import struct

from support import F32, I8, I32, I64

from audit.table import case, custom_options


@case("aeq.hadamard_rotation", F32)
def hadamard_rotation(m, name, dtype):
    for shape, size in (((3, 32), 8), ((2, 2, 128), 128), ((2, 3), 1)):
        options = custom_options(hadamard_size=size, random_binary_vector=[1, -1] * size)
        yield m.op(name, [m.x(shape)], m.tensor(F32, shape), custom=options)


@case("AudioSpectrogram", F32)
def spectrogram(m, name, dtype):
    for shape, size, is_squared in (((900, 1), 480, True), ((200, 2), 16, False)):
        options = custom_options(window_size=size, stride=160, magnitude_squared=is_squared)
        yield m.op(name, [m.x(shape)], custom=options)


@case("Mfcc", F32)
def mfcc(m, name, dtype):
    options = custom_options(
        lower_frequency_limit=20,
        upper_frequency_limit=4000,
        filterbank_channel_count=40,
        dct_coefficient_count=13,
    )
    for bins, rate in ((257, m.x((1,), I32, bounds=(9000, 22050))), (65, m.constant(8000))):
        yield m.op(name, [m.x((2, 3, bins), bounds=(0, 9)), rate], custom=options)


@case("NumericVerify", I8)
def numeric_verify(m, name, dtype):
    for fails in (False, True):
        options = custom_options(tolerance=1000.0, log_if_failed=fails)
        yield m.op(name, [m.x((3, 5), dtype), m.x((3, 5))], m.y(), custom=options)


@case("odml.scaled_dot_product_attention", F32)
def attention(m, name, dtype):
    for queries, groups, options in ((3, 1, {"scale": 0.25}), (1, 2, {})):
        keys, values = m.x((1, 6, groups, 8)), m.x((1, 6, groups, 8))
        operands = [m.x((1, queries, 4, 8)), keys, values, m.x((1, 1, queries, 6))]
        result = m.tensor(F32, (1, queries, 4, 8))
        yield m.op(name, operands, result, custom=custom_options(**options))


@case("odml.update_kv_cache", F32)
def kv_cache(m, name, dtype):
    operands = [m.x((2,), I64, bounds=(0, 3)), m.x((1, 2, 2, 3)), m.x((1, 2, 2, 3))]
    caches = [m.tensor(F32, (1, 5, 2, 3)) for _ in range(2)]
    yield m.op(name, operands, caches, custom=custom_options(kv_cache_max=5, num_layers=1))


@case("odml.update_external_kv_cache", F32)
def external_kv_cache(m, name, dtype):
    whole, new = (1, 5, 2, 3), (1, 4, 2, 3)
    operands = [m.x(whole), m.x(whole), m.x((4,), I32, bounds=(0, 4)), m.x(new), m.x(new)]
    caches = [m.tensor(F32, whole) for _ in range(2)]
    yield m.op(name, operands, caches, custom=custom_options())


@case("MaxPoolingWithArgmax2D MaxUnpooling2D", F32)
def argmax_pooling(m, name, dtype):
    same, valid = 1, 2
    for padding, pooled in ((same, (1, 3, 4, 2)), (valid, (1, 2, 3, 2))):
        window = 2, 3, 2, 3
        results = [m.tensor(F32, pooled), m.tensor(F32, pooled)]
        options = struct.pack("<5i20x", padding, *window)
        m.op("MaxPoolingWithArgmax2D", [m.x((1, 7, 7, 2))], results, custom=options)
        restored = m.tensor(F32, (1, pooled[1] * 3, pooled[2] * 2, 2))
        yield m.op(
            "MaxUnpooling2D", results, restored, custom=struct.pack("<5i20x", valid, *window)
        )
