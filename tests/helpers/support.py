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


class RandomModel(ModelWriter):
    """A writer that draws what a test leaves open, and remembers the range of each input."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng, self.ranges = np.random.default_rng(zlib.crc32(repr(seed).encode())), []

    def q(self, dtype, span=4.0):
        """Quantization that covers about -span to span, or None for a type that takes none."""
        if dtype not in dtypes.QUANTIZED:
            return None
        zero = {I8: 0, U8: 128, I16: 0}[dtype] + (
            0 if dtype == I16 else int(self.rng.integers(-30, 30))
        )
        return span * self.rng.uniform(0.7, 1.4) / 2 ** (8 * dtypes.item_size(dtype) - 1), zero

    def values(self, shape, dtype, bounds=None):
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.startswith("complex"):
            return np.asarray(self.values(shape, F32) + 1j * self.values(shape, F32), dtype)
        if dtypes.is_float(dtype):
            return np.asarray(self.rng.uniform(*(bounds or (-4, 4)), shape)).astype(
                dtypes.numpy_type(dtype)
            )
        low, high = dtypes.finite_range(dtype)
        low, high = bounds or (
            (low, high) if dtypes.item_size(dtype) <= 2 else (max(low, -1000), 1000)
        )
        return np.asarray(
            self.rng.integers(low, high, shape, endpoint=True), dtypes.numpy_type(dtype)
        )

    def x(self, shape, dtype=F32, q="auto", bounds=None):
        self.ranges.append((shape, dtype, bounds))
        return self.input(shape, dtype, self.q(dtype) if q == "auto" else q)

    def c(self, shape, dtype=F32, q="auto", bounds=None):
        return self.constant(
            self.values(shape, dtype, bounds), dtype, self.q(dtype) if q == "auto" else q
        )

    def y(self, dtype=F32, q="auto", span=4.0):
        return self.tensor(dtype, q=self.q(dtype, span) if q == "auto" else q)

    def scale_of(self, tensor):
        return self.graph.tensors[tensor].quantization.scale

    def dtype_of(self, tensor):
        return dtypes.type_name(self.graph.tensors[tensor].type)

    def weights(self, x, shape, axis=0, stored=None, per_channel=True):
        """Weights and a bias that keep the sums near the input's size."""
        dtype, filters = self.dtype_of(x), shape[axis]
        stored, size = (
            stored or {F32: F32, U8: U8}.get(dtype, I8),
            1.5 / np.sqrt(np.prod(shape) / filters),
        )
        if stored == F32:
            return self.c(shape, bounds=(-size, size)), self.c([filters], bounds=(-1, 1))
        top = 127 if stored == U8 else dtypes.finite_range(stored)[1]
        scales = (
            size / top * self.rng.uniform(0.5, 1.5, filters if per_channel and stored != U8 else 1)
        )
        zero = int(self.rng.integers(100, 156)) if stored == U8 else 0
        weights = self.c(shape, stored, (scales, zero, axis), None if stored == U8 else (-top, top))
        if dtype == F32:
            return weights, self.c([filters], bounds=(-1, 1))
        return weights, self.c(
            [filters], I64 if dtype == I16 else I32, (self.scale_of(weights) * self.scale_of(x), 0)
        )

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
        shape, axis = (
            ((1, *taps, filters), 3)
            if groups is None
            else ((filters, *taps, channels // groups), 0)
        )
        options = {
            "stride_h": stride[0],
            "stride_w": stride[1],
            "dilation_h_factor": dilation[0],
            "dilation_w_factor": dilation[1],
        }
        options.update({"depth_multiplier": filters // channels} if groups is None else {})
        name, operands = (
            "DEPTHWISE_CONV_2D" if groups is None else "CONV_2D",
            [x, *self.weights(x, shape, axis, **weights)],
        )
        return self.op(
            name,
            operands,
            self.y(self.dtype_of(x)),
            padding=padding,
            fused_activation_function=activation,
            **options,
        )

    def dense(self, x, depth, filters, activation=0, stored=None, per_channel=False, **options):
        operands = [x, *self.weights(x, (filters, depth), stored=stored, per_channel=per_channel)]
        return self.op(
            "FULLY_CONNECTED",
            operands,
            self.y(self.dtype_of(x)),
            fused_activation_function=activation,
            **options,
        )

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
    import tvm
    from tvm import relax

    machine = relax.VirtualMachine(
        tvm.compile(module, options.pop("target", "llvm"), **options), tvm.cpu()
    )
    held = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in inputs]
    results = machine["main"](*map(tvm.runtime.tensor, held))
    return (
        [results.numpy()] if hasattr(results, "numpy") else [result.numpy() for result in results]
    )


def assert_equal(found, wanted):
    assert len(found) == len(wanted)
    problems = []
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        if theirs.dtype.kind == "c" and ours.dtype.kind == "f":
            ours = ours.view(theirs.dtype)[..., 0]
        if not (gap := difference(ours, theirs)).is_equal:
            problems.append(
                f"output {index}: {gap}, {ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
            )
    assert not problems, "\n".join(problems)


def assert_like_litert(writer, target="native", runs=2, threads=1, kernels="reference", **options):
    content = writer.content()
    reference = litert(content, kernels=kernels)
    package = ext.compile(content, target, **options)
    executor = package.executor(threads)
    for _ in range(runs):
        inputs = writer.feed()
        assert_equal(run(executor, inputs), reference.run(inputs))
    return package
