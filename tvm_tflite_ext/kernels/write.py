"""Which loop nest writes the kernel of a step."""

from collections.abc import Callable
from typing import Any

from tvm_tflite_ext.ir import primitives
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels import schedules
from tvm_tflite_ext.kernels.families import counting, movement, plain, pooling, reduction, softmax
from tvm_tflite_ext.kernels.families.attention.few_queries import FewQueries
from tvm_tflite_ext.kernels.families.attention.many_queries import ManyQueries
from tvm_tflite_ext.kernels.families.attention.short_queries import ShortQueries
from tvm_tflite_ext.kernels.families.depthwise import DepthwiseNest
from tvm_tflite_ext.kernels.families.elementwise import elementwise
from tvm_tflite_ext.kernels.families.lookup import packed_gather
from tvm_tflite_ext.kernels.families.ordered import ORDERED
from tvm_tflite_ext.kernels.families.product.assembly import gathered_product, tiled_product
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.assembly import aligned_frame
from tvm_tflite_ext.kernels.language.code import Code, Kernel

# Each takes the step, its primitive and its own type of schedule.
_BY_SCHEDULE: dict[type, Callable[[Code, Step, Any, Any], None]] = {
    schedules.ProductSchedule: tiled_product,
    schedules.GatheredSchedule: gathered_product,
    schedules.DepthwiseSchedule: lambda *job: DepthwiseNest(*job).emit(),
    schedules.FewQueriesSchedule: lambda *job: FewQueries(*job).emit(),
    schedules.ManyQueriesSchedule: lambda *job: ManyQueries(*job).emit(),
    schedules.ShortQueriesSchedule: lambda *job: ShortQueries(*job).emit(),
    schedules.MapSchedule: elementwise,
    schedules.LookupSchedule: packed_gather,
}
# For a schedule that names only an instruction set. Each takes its own type of primitive.
_BY_PRIMITIVE: dict[type, Callable[[Code, Isa, Step, Any], None]] = {
    primitives.Reduce: reduction.reduce,
    primitives.Pool: pooling.pool,
    primitives.Softmax: softmax.softmax,
    primitives.Concatenate: movement.concatenate,
    primitives.Pad: movement.pad,
    primitives.Gather: movement.gather,
    primitives.Positions: counting.positions,
    primitives.Sizes: counting.sizes,
    primitives.Convolution: plain.plain_filter,
    primitives.Depthwise: plain.plain_filter,
    primitives.ScaledProduct: plain.plain_scaled_product,
    **ORDERED,
}


def write_kernel(step: Step, schedule: schedules.Schedule) -> Kernel:
    code, isa = Code(), schedule.isa
    may_spill = isa.turns or isinstance(schedule, schedules.ProductSchedule)
    if may_spill and isa.spill_alignment:
        code.inline(aligned_frame(isa.spill_alignment))
    if type(schedule) in _BY_SCHEDULE:
        _BY_SCHEDULE[type(schedule)](code, step, step.primitive, schedule)
    else:
        _BY_PRIMITIVE[type(step.primitive)](code, isa, step, step.primitive)
    return code.finish()
