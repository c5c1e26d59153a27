"""The rules that a program keeps between passes. A broken one raises InvariantError.

A guard can make sizes agree that are written differently. So where sizes vary, a rule is broken
only if it holds in no run.
"""

from collections.abc import Callable, Iterable, Sequence

from tvm_tflite_ext.base.self_check import ensure, located
from tvm_tflite_ext.base.sizes import (
    Size,
    Symbol,
    are_fixed,
    highest,
    lowest,
    may_be_equal,
    product,
)
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.control import Branch, Loop, Scan
from tvm_tflite_ext.ir.primitives import IndexedMap, Map, Reduce, SetSize
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step, result_grid, with_bodies
from tvm_tflite_ext.ir.signatures import Tensor, signature

_FLAG = Tensor(1, "bool")
_NUMBER = Tensor(1, "int32")


def verify_program(program: Program) -> None:
    verify_states(program)
    for function in with_bodies(program.functions):
        verify_function(function)


def verify_states(program: Program) -> None:
    states = {state.key: _tensor(Buffer.constant(state.initial)) for state in program.states}
    ensure(len(states) == len(program.states), "two states have one key")
    for function in program.functions:
        for key, buffer in (*function.state_reads.items(), *function.state_writes.items()):
            ensure(key in states, f"the state {key!r} is not declared")
            _match(f"the state {key!r}", [_tensor(buffer)], [states[key]])


def verify_function(function: Function) -> None:
    """Its own steps, and how they call their bodies."""
    defined: set[Buffer] = set()
    in_use: set[Symbol] = set()

    def define(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            ensure(buffer not in defined, "a buffer is defined twice")
            ensure(buffer.data is None, "a constant is written")
            defined.add(buffer)

    def use(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer.data is None:
                ensure(buffer in defined, "a buffer is read before it is written")
            else:
                ensure(buffer.data.nbytes == buffer.bytes, "a constant's data has another size")

    with located(f"function {function.name!r}"):
        define(function.arguments)
        for number, step in enumerate(function.steps):
            with located(f"step {number} ({step.primitive.label} of {list(step.sources)})"):
                use(step.reads)
                define(step.results)
                _verify_step(step)
                if isinstance(step.primitive, SetSize):
                    # Passes move a step later, where its symbols must still have the same values.
                    symbol = step.primitive.symbol
                    ensure(symbol not in in_use, f"the symbol {symbol} is set after it is used")
                in_use.update(step.primitive.symbols)
        use(function.results)


def _tensor(buffer: Buffer) -> Tensor:
    return Tensor(buffer.size, buffer.dtype)


def _tensors(buffers: Iterable[Buffer]) -> list[Tensor]:
    return [_tensor(buffer) for buffer in buffers]


def _may_replace(a: Size, b: Size) -> bool:
    """A value whose size varies can change it on its way into or out of a body."""
    return a == b or not are_fixed([a, b])


def _match(
    what: str,
    found: Sequence[Tensor],
    wanted: Sequence[Tensor],
    agree: Callable[[Size, Size], bool] = may_be_equal,
) -> None:
    pairs = zip(found, wanted, strict=False)
    are_alike = all(a.dtype == b.dtype and agree(a.size, b.size) for a, b in pairs)
    if len(found) != len(wanted) or not are_alike:
        found_text, wanted_text = (", ".join(map(str, each)) for each in (found, wanted))
        ensure(False, f"{what} must be ({wanted_text}), not ({found_text})")


def _verify_step(step: Step) -> None:
    primitive = step.primitive
    operands, results = _tensors(step.operands), _tensors(step.results)
    ensure(step.epilogue or not step.extras, "it has extras but no epilogue")
    if step.epilogue:
        ensure(step.epilogue.shape == result_grid(primitive), "the epilogue is not on its grid")
    if step.prologue:
        is_on_grid = isinstance(primitive, Reduce) and step.prologue.shape == primitive.shape
        ensure(is_on_grid, "the prologue is not on a reduction's grid")
        operands = [_map_result(step.prologue, operands)]

    if isinstance(primitive, Branch | Loop | Scan):
        _verify_control(step, operands, results)
        return
    ensure(not step.bodies, "only control flow has bodies")
    if step.is_guard:
        own = [_NUMBER] if isinstance(primitive, SetSize) else []
        status = [_NUMBER] if len(operands) > len(own) else []
        _match("the operands", operands, own + status)
        _match("the results", results, [])
        return
    if isinstance(primitive, Map):
        result = _map_result(primitive, operands)
    elif isinstance(primitive, IndexedMap):
        result = _indexed_result(primitive, operands)
    elif isinstance(primitive, Attention):
        result = _attention_result(primitive, operands)
    else:
        expected = signature(primitive, operands)
        if expected is None:
            return
        _match("the operands", operands, expected.operands)
        result = expected.result
    if step.epilogue:
        first, grid = step.epilogue.accesses[0], step.epilogue.shape
        ensure(first == Access(dense_strides(grid)), "the epilogue reorders the kernel's result")
        result = _map_result(step.epilogue, [result, *_tensors(step.extras)])
    _match("the results", results, [result])


def _map_result(function: Map, operands: Sequence[Tensor]) -> Tensor:
    ensure(len(function.accesses) == len(operands), "a map needs one access for each operand")
    size = product(function.shape)
    for access, operand in zip(function.accesses, operands, strict=True):
        ensure(len(access.strides) == len(function.shape), "an access needs a stride for each axis")
        for stride, extent in zip(access.strides, function.shape, strict=True):
            fits = not isinstance(stride, tuple) or len(stride) == extent
            ensure(fits, "a table needs an offset for each position")
        if size:
            low, high = access.reach(function.shape)
            is_inside = highest(low) >= 0 and highest(operand.size - high) > 0
            ensure(is_inside, f"an access reads {low} to {high} of {operand.size} elements")
    for position, dtype in function.formula.input_types.items():
        ensure(position < len(operands), f"the formula's input {position} has no operand")
        found = operands[position].dtype
        ensure(found == dtype, f"the formula's input {position} is {dtype}, its operand {found}")
    return Tensor(size, function.formula.dtype)


def _indexed_result(indexed: IndexedMap, operands: Sequence[Tensor]) -> Tensor:
    reached = list(operands)
    for jump in indexed.jumps:
        ensure(operands[jump.indices].dtype == "int32", "an index must be int32")
        ensure(lowest(jump.extent) > 0, "an index may have nothing to pick")
        size, dtype = reached[jump.operand]
        reached[jump.operand] = Tensor(size - (jump.extent - 1) * jump.stride, dtype)
    return _map_result(indexed.function, reached)


def _attention_result(attention: Attention, operands: Sequence[Tensor]) -> Tensor:
    given = attention.split(operands)
    products = Tensor(product(attention.scores.shape), "float32")
    computed = [
        _map_result(attention.query, given.query),
        _map_result(attention.key, given.key),
        _map_result(attention.value, given.value),
        _map_result(attention.scores, [products, *given.masks]),
    ]
    ensure(all(each.dtype == "float32" for each in computed), "attention must be in float32")
    if attention.reach:
        ensure(_map_result(attention.reach, given.reach).dtype == "int32", "a reach must be int32")
    result = Tensor(product(attention.result_shape), "float32")
    copy = Map.copy(attention.result_shape, "float32")
    return _map_result(Map(copy.shape, copy.formula, (attention.result,)), [result])


def _verify_control(step: Step, operands: list[Tensor], results: list[Tensor]) -> None:
    primitive = step.primitive
    ensure(len(step.bodies) == (1 if isinstance(primitive, Scan) else 2), "a body is missing")
    if isinstance(primitive, Branch):
        _match("the condition", operands[:1], [_FLAG])
        for body in step.bodies:
            _verify_body(body, operands[1:], results)
    elif isinstance(primitive, Scan):
        _match("the carried results", results[1:], operands[1:], _may_replace)
        inputs, outputs = (_sliced(each, primitive.length) for each in (operands, results))
        _verify_body(step.bodies[0], inputs, outputs)
    else:
        condition, body = step.bodies
        _match("the results", results, operands, _may_replace)
        states = len(condition.outputs) - 1
        _verify_body(condition, results, [_FLAG, *results[len(results) - states :]])
        _verify_body(body, results, results)


def _sliced(tensors: Sequence[Tensor], length: int) -> list[Tensor]:
    """The same, with one of `length` slices in place of the first."""
    is_even = tensors and may_be_equal(tensors[0].size % length, 0)
    ensure(is_even, f"a sequence needs {length} equal slices")
    return [Tensor(tensors[0].size // length, tensors[0].dtype), *tensors[1:]]


def _verify_body(body: Function, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    ensure(not body.state_reads and not body.state_writes, "only an entry has states")
    _match(f"the inputs of {body.name!r}", _tensors(body.inputs), inputs, _may_replace)
    _match(f"the outputs of {body.name!r}", _tensors(body.outputs), outputs, _may_replace)
