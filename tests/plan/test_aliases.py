import pytest
from programs import Sketch, constant

from tvm_tflite_ext.plan.aliases import Aliases, Update


def aliases_of(function, updates=()):
    return Aliases(function.steps, function.outputs, updates)


def negated(f, x):
    return f.map(lambda element: -element, x)


@pytest.mark.parametrize(("stride", "is_free"), [(1, True), (2, False)])
def test_consecutive_elements_are_read_where_they_lie(stride, is_free):
    f = Sketch()
    x = f.input((16,))
    part = f.view(f.view(x, (12,), (1,), 2), (4,), (stride,), 3)
    aliases = aliases_of(f.returns(negated(f, part)))
    assert aliases.locate(part) == ((x, 20) if is_free else (part, 0))
    assert len(aliases.steps) == (1 if is_free else 2)


def test_parts_are_written_into_their_concatenation_or_else_copied():
    f = Sketch()
    x = f.input((2,))
    part = negated(f, x)
    whole = f.concatenate(x, part, part)
    aliases = aliases_of(f.returns(whole))
    written = [(step.operands, aliases.locate(step.results[0])) for step in aliases.steps]
    assert written == [([x], (whole, 8)), ([x], (whole, 0)), ([part], (whole, 16))]


def test_each_output_gets_memory_of_its_own():
    f = Sketch()
    x, fixed = f.input((2,)), constant([1, 2])
    y = negated(f, x)
    aliases = aliases_of(f.returns(y, y, x, fixed))
    assert [step.results[0] for step in aliases.steps] == aliases.outputs
    assert [step.operands[0] for step in aliases.steps] == [x, y, x, fixed]


@pytest.mark.parametrize(
    ("consume", "is_read_later", "is_reused"),
    [
        (negated, False, True),
        (negated, True, False),
        (lambda f, x: f.scatter(x, constant([0], "int32"), constant([1])), False, True),
        (lambda f, x: f.view(x, (4,), (-1,), 3), False, False),
        (lambda f, x: f.map(lambda a: a.astype("float64"), x), False, False),
        (lambda f, x: f.map(lambda a, b: a + b, x, f.view(x, (1,), (1,))), False, False),
    ],
)
def test_a_result_takes_the_memory_of_a_spent_operand(consume, is_read_later, is_reused):
    f = Sketch()
    operand = negated(f, f.input((4,)))
    result = consume(f, operand)
    later = [result, operand] if is_read_later else [result]
    aliases = aliases_of(f.returns(*(negated(f, buffer) for buffer in later)))
    assert (aliases.root(result) is operand) == is_reused


def test_inputs_and_outputs_are_never_overwritten():
    f = Sketch()
    first = negated(f, f.input((4,)))
    output = negated(f, first)
    last = negated(f, output)
    aliases = aliases_of(f.returns(output, negated(f, last)))
    assert all(aliases.root(buffer) is buffer for buffer in (first, output, last))


def test_swapping_two_values_takes_one_spare_and_keeping_one_takes_nothing():
    f = Sketch()
    a, b, kept = f.input((4,)), f.input((4,)), f.input((4,))
    aliases = aliases_of(f.returns(), [Update(a, b), Update(b, a), Update(kept, kept)])
    assert [update.before for update in aliases.late_updates] == [a]
    assert [step.operands for step in aliases.steps] == [[b], [a]]
