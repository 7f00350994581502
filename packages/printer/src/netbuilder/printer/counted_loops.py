"""Recognizing counted loops, and recovering their ranges."""

from collections import Counter

from .operator_properties import get_scalar_constant, is_pure
from .outline import Op
from .statements import (
    Block,
    If,
    Jump,
    Range,
    Statement,
    count_jumps,
    find_constant_value,
    find_reaching_definition,
    get_reads,
    iter_accesses,
    iter_reads,
    iter_writes,
    list_bodies,
)


def recover_ranges(program_body: list[Statement], temporaries: set[str]) -> None:
    """Convert the loops of staged `for` statements and of `ops.loop(n)` to counted loops, in place."""
    read_counts = Counter(iter_reads(program_body))
    for body in list_bodies(program_body):
        loops = [loop for loop in body if isinstance(loop, Block) and loop.is_loop and loop.range is None]
        for loop in loops:
            exit_test = _find_exit_test(loop)
            if exit_test is None:
                continue
            header = [op for op in loop.body[: loop.body.index(exit_test)] if isinstance(op, Op)]
            if not _recover_staged_range(body, loop, header, read_counts, temporaries):
                _recover_builder_range(body, loop, header, exit_test.condition)


def _find_exit_test(loop: Block) -> If | None:
    """Return the `if condition: break` that follows the leading operators of `loop`, or None."""
    test = next((statement for statement in loop.body if not isinstance(statement, Op)), None)
    if isinstance(test, If) and test.then_body == [Jump(loop.label)] and not (test.else_body or test.is_negated):
        return test
    return None


def _find_range_item(loop: Block, counter: str) -> Op | None:
    for statement in loop.body:
        if isinstance(statement, Op) and statement.type == "PyRangeItem" and statement.inputs[0] == counter:
            return statement
    return None


def _recover_staged_range(
    body: list[Statement], loop: Block, header: list[Op], read_counts: Counter[str], temporaries: set[str]
) -> bool:
    """Convert `loop`, a statement of `body`, and return True if it has this form:

    counter = 0
    length = PyRangeLength(start, stop, step)
    while True:
        if CountPass(counter, length): break
        target = PyRangeItem(counter, ...)
    """
    if [op.type for op in header] != ["CountPass"]:
        return False
    (count_op,) = header
    counter, length = count_op.inputs
    preceding = body[: body.index(loop)]
    length_op = find_reaching_definition(preceding, length)
    init_op = find_reaching_definition(preceding, counter)
    item_op = _find_range_item(loop, counter)
    if not (length_op and init_op and item_op):
        return False
    if length_op.type != "PyRangeLength" or get_scalar_constant(init_op) != 0:
        return False

    target = item_op.outputs[0]
    before_item = loop.body[: loop.body.index(item_op)]
    since_length = [*preceding[preceding.index(length_op) :], *before_item]
    has_constant_bounds = set(length_op.inputs).isdisjoint(iter_writes(since_length))
    uses_temporaries = temporaries.issuperset([counter, length, count_op.outputs[0]])
    has_no_other_reads = read_counts[counter] == 2 and read_counts[length] == 1
    reads_previous_target = any(target in get_reads(statement) for statement in before_item)
    if not (has_constant_bounds and uses_temporaries and has_no_other_reads) or reads_previous_target:
        return False

    start, stop, step = length_op.inputs
    loop.range = Range(target, start, stop, step, [length_op, init_op, count_op, item_op])
    after_exit_test = loop.body[len(header) + 1 :]
    loop.body[:] = [statement for statement in after_exit_test if statement is not item_op]
    body[:] = [statement for statement in body if statement not in (length_op, init_op)]
    return True


def _recover_builder_range(body: list[Statement], loop: Block, header: list[Op], stop_blob: str) -> None:
    """Convert `loop`, a statement of `body`, if it has this form:

    counter = 0
    while True:
        if GE(counter, bound): break
        ...
        counter = Add(counter, 1)
    """
    compare_op = find_reaching_definition(header, stop_blob)
    increment_op = loop.body[-1]
    if not (compare_op and compare_op.type == "GE" and all(map(is_pure, header))):
        return
    counter, bound = compare_op.inputs
    if not (isinstance(increment_op, Op) and increment_op.type == "Add"):
        return
    if increment_op.outputs != (counter,) or increment_op.inputs[0] != counter:
        return
    loop_index = body.index(loop)
    preceding = body[:loop_index]
    write_counts = Counter(iter_writes(loop.body))
    increment = find_constant_value([*preceding, *loop.body[:-1]], increment_op.inputs[1])
    if increment != 1 or write_counts[counter] != 1 or find_constant_value(preceding, counter) != 0:
        return

    cast_op = find_reaching_definition(header[: header.index(compare_op)], bound)
    if cast_op and cast_op.type == "Cast" and write_counts[bound] == 1:
        bound = cast_op.inputs[0]
    constant_bound = find_constant_value([*preceding, *header], bound)
    # The bound must be loop-invariant: the loop may write it only as a constant in its header.
    is_header_constant = constant_bound is not None and find_reaching_definition(header, bound) is not None
    if write_counts[bound] > int(is_header_constant):
        return

    loop.range = Range(None, 0, bound if constant_bound is None else int(constant_bound), ops=[*header, increment_op])
    _move_header(body, loop, header)


def _move_header(body: list[Statement], loop: Block, header: list[Op]) -> None:
    """Remove the exit test of a counted loop, and run `header` once more at its end, as the test did."""
    after_exit_test = loop.body[len(header) + 1 :]
    header_outputs = {name for op in header for name in op.outputs}
    has_break = count_jumps(after_exit_test, loop.label) > 0
    needs_header = has_break or not header_outputs.isdisjoint(iter_accesses(after_exit_test))
    loop.body[:] = [*header, *after_exit_test] if needs_header else after_exit_test
    if has_break:
        loop.else_body = [*header]
    else:
        next_index = body.index(loop) + 1
        body[next_index:next_index] = header
