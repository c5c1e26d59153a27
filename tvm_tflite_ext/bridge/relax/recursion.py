"""A WHILE for TVM's VM, which can only loop by recursion.

A call for each turn would overflow its stack after some 2,000 turns. So turns are taken in rounds
of 1, 2, 4 and so on, and each round by halves. The static executor has a plain loop instead.
"""

from collections.abc import Callable

from tvm import relax

from tvm_tflite_ext.bridge.tvm_types import Blocks, Expr, Variable

# Takes the function itself, a level, and the loop's flag followed by its values. Gives the latter.
_Recursion = Callable[[Variable, Expr, list[Expr]], Expr]


def while_loop(
    blocks: Blocks, test: Variable, step: Variable, values: list[Variable], state_count: int
) -> Expr:
    """The tuple of values after the loop. The last of them are states, which `test` gives too."""
    zero, one = relax.const(0, "int32"), relax.const(1, "int32")
    count = len(values)

    def tested(before: list[Expr]) -> list[Expr]:
        flag, *states = _fields(relax.Call(test, before), 1 + state_count)
        return [flag, *before[: count - state_count], *states]

    def take_turns(itself: Variable, level: Expr, flagged: list[Expr]) -> Expr:
        """Run at most 2**level turns of the loop."""
        one_turn = tested(_fields(relax.Call(step, flagged[1:]), count))
        lower = relax.op.subtract(level, one)
        first_half = _fields(relax.Call(itself, [lower, *flagged]), count + 1)
        both_halves = relax.Call(itself, [lower, *first_half])
        return relax.If(relax.op.greater(level, zero), both_halves, relax.Tuple(one_turn))

    def take_rounds(itself: Variable, level: Expr, flagged: list[Expr]) -> Expr:
        after_round = _fields(relax.Call(turns, [level, *flagged]), count + 1)
        return relax.Call(itself, [relax.op.add(level, one), *after_round])

    loop_name = f"{test.name_hint}_{step.name_hint}"
    turns = _define(blocks, f"turns_{loop_name}", values, take_turns)
    rounds = _define(blocks, f"rounds_{loop_name}", values, take_rounds)
    finished = relax.Call(rounds, [zero, *tested(values)])
    return relax.Tuple(_fields(finished, count + 1)[1:])


def _fields(expr: Expr, count: int) -> list[Expr]:
    return [relax.TupleGetItem(expr, position) for position in range(count)]


def _define(blocks: Blocks, name: str, like: list[Variable], recurse: _Recursion) -> Variable:
    """A function that does nothing once the flag is false."""
    level = relax.Var("level", relax.TensorType((), "int32"))
    flag = relax.Var("flag", relax.TensorType((), "bool"))
    flagged = [flag, *(relax.Var("value", value.ty) for value in like)]
    result_type = relax.TupleType([variable.ty for variable in flagged])

    # It calls itself, so it is declared first. The attribute keeps apart two that look alike.
    declared = relax.Function([level, *flagged], relax.Tuple(flagged), result_type)
    itself = blocks.add_func(declared.with_attr("declares", name), name)
    body = relax.If(flag, recurse(itself, level, flagged), relax.Tuple(flagged))
    function = relax.Function([level, *flagged], body, result_type)
    # `blocks` is inside a dataflow block, where there can be no `If`.
    blocks.update_func(itself, relax.BlockBuilder().normalize(function))
    return itself
