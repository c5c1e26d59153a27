import pytest
from programs import Sketch, constant
from varying_programs import M, N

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


@pytest.mark.parametrize(("widths", "is_joined"), [((2, N), True), ((N, 2), False)])
def test_parts_are_joined_only_where_they_start_at_fixed_places(widths, is_joined):
    f = Sketch()
    parts = [negated(f, f.input((width,))) for width in widths]
    whole = f.concatenate(*parts)
    assert (aliases_of(f.returns(whole)).locate(parts[1]) == (whole, 8)) == is_joined


@pytest.mark.parametrize(
    ("length", "start", "is_free"), [(N, 1, True), (1, N, False), (N + M, 0, False)]
)
def test_a_slice_is_free_only_at_a_fixed_place_and_if_it_always_fits(length, start, is_free):
    f = Sketch()
    x = f.input((N + 1,))
    part = f.view(x, (length,), (1,), start)
    assert (aliases_of(f.returns(negated(f, part))).root(part) is x) == is_free


def test_a_result_whose_size_varies_takes_the_memory_of_its_operand():
    f = Sketch()
    operand = negated(f, f.input((N, M)))
    result = negated(f, operand)
    assert aliases_of(f.returns(negated(f, result))).root(result) is operand


@pytest.mark.parametrize(("growth", "is_in_place"), [(0, True), (-1, True), (1, False)])
def test_a_carried_value_that_could_outgrow_its_place_is_made_elsewhere(growth, is_in_place):
    f = Sketch()
    before = f.input((N,))
    after = f.view(f.input(()), (N + growth,), (0,))
    assert (aliases_of(f.returns(), [Update(before, after)]).root(after) is before) == is_in_place
