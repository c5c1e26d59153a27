"""Building random models, running them and comparing with LiteRT."""

import zlib

import numpy as np
from model_writer import SAME, ModelWriter

import tvm_tflite_ext as ext
from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.verification.reference import Reference, difference

F32, I8, U8, I16, I32, I64 = "float32", "int8", "uint8", "int16", "int32", "int64"
ARM_TARGETS = ("raspberry-pi-4", "raspberry-pi-5", "graviton3", "raspberry-pi-armv7")
# One for each instruction set: the DSP extension, Helium, and neither.
CORTEX_M_TARGETS = ("cortex-m4", "cortex-m55", "cortex-m0plus")


class RandomModel(ModelWriter):
    """A writer that draws what a test leaves open, and remembers the range of each input.

    `x` makes an input, `c` a constant and `y` a result.
    """

    def __init__(self, seed=0, model=None):
        super().__init__(model)
        self.rng = np.random.default_rng(zlib.crc32(repr(seed).encode()))
        self.ranges = []

    def q(self, dtype, span=4.0):
        """Quantization that covers about -span to span, or None for a type that takes none."""
        if dtype not in dtypes.QUANTIZED:
            return None
        zero = 128 if dtype == U8 else 0
        if dtype != I16:
            zero += int(self.rng.integers(-30, 30))
        steps = 2 ** (8 * dtypes.item_size(dtype) - 1)
        return span * self.rng.uniform(0.7, 1.4) / steps, zero

    def values(self, shape, dtype, bounds=None):
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.startswith("complex"):
            return np.asarray(self.values(shape, F32) + 1j * self.values(shape, F32), dtype)
        if dtypes.is_float(dtype):
            low, high = bounds or (-4, 4)
            return np.asarray(self.rng.uniform(low, high, shape)).astype(dtypes.numpy_type(dtype))
        low, high = dtypes.finite_range(dtype)
        if bounds:
            low, high = bounds
        elif dtypes.item_size(dtype) > 2:
            low, high = max(low, -1000), 1000
        drawn = self.rng.integers(low, high, shape, endpoint=True)
        return np.asarray(drawn, dtypes.numpy_type(dtype))

    def x(self, shape, dtype=F32, q="auto", bounds=None):
        self.ranges.append((shape, dtype, bounds))
        return self.input(shape, dtype, self.q(dtype) if q == "auto" else q)

    def c(self, shape, dtype=F32, q="auto", bounds=None):
        values = self.values(shape, dtype, bounds)
        return self.constant(values, dtype, self.q(dtype) if q == "auto" else q)

    def y(self, dtype=F32, q="auto", span=4.0):
        return self.tensor(dtype, q=self.q(dtype, span) if q == "auto" else q)

    def scale_of(self, tensor):
        return self.graph.tensors[tensor].quantization.scale

    def dtype_of(self, tensor):
        return dtypes.type_name(self.graph.tensors[tensor].type)

    def weights(self, x, shape, axis=0, stored=None, per_channel=True, computed=False):
        """Weights and a bias that keep the sums near the input's size."""
        make = self.x if computed else self.c
        dtype = self.dtype_of(x)
        filters = shape[axis]
        stored = stored or {F32: F32, U8: U8}.get(dtype, I8)
        largest = 1.5 / np.sqrt(np.prod(shape) / filters)
        if stored == F32:
            return make(shape, bounds=(-largest, largest)), self.c([filters], bounds=(-1, 1))
        if stored == U8:
            scale = largest / 127 * self.rng.uniform(0.5, 1.5, 1)
            weights = make(shape, U8, (scale, int(self.rng.integers(100, 156)), axis))
        else:
            _, top = dtypes.finite_range(stored)
            scales = largest / top * self.rng.uniform(0.5, 1.5, filters if per_channel else 1)
            weights = make(shape, stored, (scales, 0, axis), (-top, top))
        if dtype == F32:
            return weights, self.c([filters], bounds=(-1, 1))
        bias_scales = self.scale_of(weights) * self.scale_of(x)
        return weights, self.c([filters], I64 if dtype == I16 else I32, (bias_scales, 0))

    def conv(
        self,
        x,
        channels,
        filters,
        taps=(1, 1),
        stride=(1, 1),
        dilation=(1, 1),
        padding=SAME,
        activation=0,
        groups=1,
        **weights,
    ):
        """`groups=None` makes it depthwise."""
        options = {"padding": padding, "fused_activation_function": activation}
        options["stride_h"], options["stride_w"] = stride
        options["dilation_h_factor"], options["dilation_w_factor"] = dilation
        if groups is None:
            name = "DEPTHWISE_CONV_2D"
            constants = self.weights(x, (1, *taps, filters), 3, **weights)
            options["depth_multiplier"] = filters // channels
        else:
            name = "CONV_2D"
            constants = self.weights(x, (filters, *taps, channels // groups), 0, **weights)
        return self.op(name, [x, *constants], self.y(self.dtype_of(x)), **options)

    def dense(self, x, depth, filters, activation=0, stored=None, per_channel=False, **options):
        constants = self.weights(x, (filters, depth), stored=stored, per_channel=per_channel)
        options["fused_activation_function"] = activation
        return self.op("FULLY_CONNECTED", [x, *constants], self.y(self.dtype_of(x)), **options)

    def feed(self):
        return [self.values(*spec) for spec in self.ranges]


def litert(content, input_shapes=None, kernels="reference", signature=None):
    return Reference(choose_entry(read_model(content), signature, input_shapes), kernels)


def run(executor, inputs):
    for index, array in enumerate(inputs):
        executor.set_input(index, array)
    executor.run()
    return [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]


def run_on_vm(module, inputs, **options):
    import routes

    return routes.on_vm(module, **options)(inputs)


def assert_equal(found, wanted):
    assert len(found) == len(wanted)
    problems = []
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        if theirs.dtype.kind == "c" and ours.dtype.kind == "f":
            ours = ours.view(theirs.dtype)[..., 0]
        gap = difference(ours, theirs)
        if not gap.is_equal:
            forms = f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
            problems.append(f"output {index}: {gap}, {forms}")
    assert not problems, "\n".join(problems)


def assert_like_litert(
    writer, target="native", runs=2, threads=1, kernels="reference", given=None, **options
):
    """On random inputs, unless some are `given`."""
    content = writer.content()
    reference = litert(content, kernels=kernels)
    package = ext.compile(content, target, **options)
    executor = package.executor(threads)
    for _ in range(runs):
        inputs = given or writer.feed()
        assert_equal(run(executor, inputs), reference.run(inputs))
    return package
