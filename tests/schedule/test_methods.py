"""Which method and dot product a step gets, and that its kernel follows from nothing else."""

from dataclasses import replace

import pytest
import tvm_ffi
from instruction_sets import ROWS, picked_for, row_id
from kernel_cases import sampler_model
from kernel_steps import convolution, depthwise, kernel_of, same, scheduled, step_of
from support import RandomModel
from transformer_cases import attend

import tvm_tflite_ext as ext
from tvm_tflite_ext.emit import kernel_set
from tvm_tflite_ext.ir.primitives import MatMul, Sweep
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels import schedules
from tvm_tflite_ext.kernels.language.functions import for_c
from tvm_tflite_ext.kernels.write import write_kernel
from tvm_tflite_ext.stages import instruction_set
from tvm_tflite_ext.targets.target import resolve

ISAS = {row.isa.name: row.isa for row in ROWS}
AXIS = same(16, taps=3)
DEEP = convolution(AXIS, AXIS, 16, 16)
STRIDED = replace(DEEP, x=same(16, taps=3, stride=2))
PRODUCT = MatMul(1, 30, 32, 5, 0, 0)
# A step, and its method with vectors, without them, and on a microcontroller.
CASES = {
    "deep 3x3": (step_of(DEEP), "winograd tiled tiled"),
    "3x3 of bytes": (step_of(STRIDED, "int8"), "tiled tiled gathered"),
    "3x3 in order": (step_of(replace(DEEP, in_order=True)), "tiled"),
    "shallow 3x3": (step_of(replace(DEEP, channels=15)), "tiled"),
    "small 3x3": (step_of(replace(DEEP, y=same(2, taps=3))), "tiled"),
    "strided 3x3": (step_of(STRIDED), "tiled"),
    "64-bit sums": (step_of(DEEP, "int16"), "tiled"),
    "computed weights": (step_of(DEEP, has_constant_weights=False), "tiled"),
    "computed bytes": (step_of(DEEP, "int8", has_constant_weights=False), "tiled"),
    "depthwise": (step_of(depthwise(AXIS, AXIS, 8)), "depthwise"),
    "computed depthwise": (step_of(depthwise(AXIS, AXIS, 8), "int8", False), "depthwise"),
    "long depthwise row": (step_of(depthwise(AXIS, same(99, taps=65), 8)), "plain"),
    "long depthwise column": (step_of(depthwise(same(99, taps=65), Sweep(1, 1), 8)), "depthwise"),
    "float product": (step_of(PRODUCT), "tiled"),
    "product of bytes": (step_of(replace(PRODUCT, depth=5), "int8"), "tiled"),
    "product of shorts": (step_of(PRODUCT, "int16"), "tiled"),
}
METHODS = {
    schedules.ProductSchedule: "tiled",
    schedules.GatheredSchedule: "gathered",
    schedules.DepthwiseSchedule: "depthwise",
    schedules.Schedule: "plain",
}


def method_of(schedule):
    is_winograd = getattr(schedule, "finish", None) is schedules.Finish.WINOGRAD
    return "winograd" if is_winograd else METHODS[type(schedule)]


@pytest.mark.parametrize("name", CASES)
def test_the_method_follows_from_the_step_and_the_machine_but_not_the_rounding(name):
    step, methods = CASES[name]
    with_vectors, without, on_a_microcontroller = (methods.split() * 3)[:3]
    for row in ROWS:
        wanted = with_vectors if row.isa.has_vectors else without
        if "mclass" in row.features:
            wanted = on_a_microcontroller
        for isa in (row.isa, replace(row.isa, rounds_in_float=True)):
            assert method_of(scheduled(step, isa).schedule) == wanted, row_id(row)


@pytest.mark.parametrize(
    ("isa", "dot"),
    [
        ("AVX2", "pmaddwd"),
        ("AVX-VNNI", "vpdpbusd"),
        ("NEON dot product", "sdot"),
        ("NEON i8mm", "smmla"),
    ],
)
def test_constant_and_computed_bytes_get_the_same_dot_product(isa, dot):
    for step in (step_of(DEEP, "int8"), step_of(DEEP, "int8", False), step_of(PRODUCT, "int8")):
        assert scheduled(step, ISAS[isa]).schedule.dot.name == dot


@pytest.mark.parametrize(
    ("isa", "dtype", "side", "channels", "patch"),
    [
        ("AVX2", "float32", 16, 16, 4),
        ("AVX2", "float32", 16, 12, 0),
        ("AVX2", "float32", 32, 32, 4),
        ("AVX2", "float32", 10, 32, 2),
        ("AVX2", "int8", 32, 32, 2),
        ("AVX2", "int8", 32, 17, 0),
        ("AVX-VNNI", "int8", 32, 32, 0),
    ],
)
def test_which_patch_of_winograds_method_pays(isa, dtype, side, channels, patch):
    layer = convolution(same(side, taps=3), same(side, taps=3), channels, channels)
    assert scheduled(step_of(layer, dtype), ISAS[isa]).schedule.patch == patch


def test_a_transposed_convolution_multiplies_only_the_taps_that_each_phase_has():
    m = RandomModel()
    x = m.x((1, 8, 8, 16))
    weights, bias = m.weights(x, (32, 3, 3, 16))
    operands = [m.constant([1, 16, 16, 32]), weights, x, bias]
    m.output(m.op("TRANSPOSE_CONV", operands, m.y(), stride_h=2, stride_w=2))
    package = ext.compile(m.content(), "llvm -mcpu=skylake-avx512", dump_code=["schedule"])
    assert "each panel: [(0, 0), (0, 1), (1, 0), (1, 1)]" in package.code["schedule"]


def test_fast_rounding_leaves_the_matrix_product_of_a_cortex_m_alone():
    exact = picked_for("cortex-m4")
    fast = replace(exact, rounds_in_float=True)
    kernels = [for_c(kernel_of(step_of(PRODUCT), isa)) for isa in (exact, fast)]
    assert tvm_ffi.structural_equal(*kernels, map_free_vars=True)


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_a_kernel_is_written_from_its_step_and_schedule_alone(target, monkeypatch):
    """It comes out the same from a step whose buffers have only their sizes and types."""
    kinds = set()

    def write_twice(step, schedule):
        blank = {each: Buffer((each.size,), each.dtype) for each in (*step.reads, *step.results)}
        lists = {
            name: [*map(blank.get, getattr(step, name))]
            for name in ("operands", "extras", "results")
        }
        kernels = [
            write_kernel(each, schedule) for each in (step, replace(step, sources=(), **lists))
        ]
        assert tvm_ffi.structural_equal(*map(for_c, kernels), map_free_vars=True)
        kinds.add(type(schedule))
        return kernels[0]

    monkeypatch.setattr(kernel_set, "write_kernel", write_twice)
    ext.compile(sampler_model().content(), target, server=False)
    assert {schedules.ProductSchedule, schedules.DepthwiseSchedule, schedules.MapSchedule} < kinds


def test_a_deep_layers_panel_stays_within_half_of_the_second_cache():
    isa, axis = ISAS["AVX-512"], same(7, 3, 2)
    step = step_of(convolution(axis, same(28, 3, 2), 440, 440))
    panel_bytes = scheduled(step, isa).schedule.panel_filters * 9 * 440 * 4
    assert isa.l2_bytes // 4 < panel_bytes <= isa.l2_bytes // 2


def test_a_constant_that_may_not_be_chosen_is_loaded_without_a_mask():
    """Such a load would never bring its page in, and would stay slow."""
    m = RandomModel()
    x = m.x((4096,), "int32")
    is_large = m.op("GREATER", [x, m.constant(7)], m.y("bool"))
    m.output(m.op("SELECT", [is_large, m.c((4096,), "int32"), x], m.y("int32")))
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=icelake-server"
    lines = ext.compile(m.content(), target, dump_code=["asm"]).code["asm"].splitlines()
    masked = [line for line in lines if "{%k" in line]
    assert masked
    assert not [line for line in masked if "(%r" in line]


def test_a_board_with_a_larger_cache_gets_longer_bands():
    step = step_of(convolution(same(1), same(4000), 8, 16))
    machines = [instruction_set(resolve(f"raspberry-pi-{number}")) for number in (4, 5)]
    short, long = (scheduled(step, isa).schedule.tiling.band_width for isa in machines)
    assert 1.8 * short < long


def test_the_dump_names_each_choice_and_what_was_not_fused():
    m = RandomModel()
    x = m.conv(m.x((1, 1, 4, 8), "int8"), 8, 16)
    m.output(x, m.op("ABS", [x], m.y("int8")), attend(m, 5, 9))
    package = ext.compile(m.content(), "raspberry-pi-5", server=False, dump_code=["schedule"])
    for line in (
        "machine NEON dot product: 32 registers of 4 lanes, 64 and 512 KiB of cache",
        "convolution: tiled product",
        "dot product: sdot, int8 x int8 -> int32, 4 deep",
        "tile: 1 x 4 pixels by 16 filters",
        "packing: int8 in panels of 16 filters, packed when compiled",
        "not fused: the result of the convolution before it is wanted elsewhere too",
        "not fused: it has fewer than 16 keys",
    ):
        assert line in package.code["schedule"]
