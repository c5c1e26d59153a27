"""The custom operators that LiteRT's own resolver registers, apart from the detector's."""

from support import F32, I8, I32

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
