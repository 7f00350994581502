"""Lifting, and each pass on loop nests."""

import numpy as np
import pytest
from compiler_inputs import trace_cell

from netbuilder.compiler.codegen.region_plan import plan_region
from netbuilder.compiler.loops.lifting import lift_loop
from netbuilder.compiler.loops.natural_loops import find_natural_loop
from netbuilder.compiler.loops.nest import (
    Check,
    LoopRejected,
    LoopTarget,
    iter_statements,
    list_accesses,
    list_used_values,
)
from netbuilder.compiler.loops.printer import format_nest
from netbuilder.compiler.loops.versioning import LOOP_PASSES
from netbuilder.jit.rules import PLAN_OPTIONS
from netbuilder.tensor_ir import primitives, topological_sort

TARGET = LoopTarget(vector_bytes=32, thread_count=2)
BRANCHING_RECURRENCE = (
    "for i in range(1, 100):\n    if a[i] > 0:\n        b[i] = b[i - 1] + 1\n    else:\n        b[i] = c[i]"
)


def create_nest(source, after=None, loop_index=0):
    """Lift one of the loops of `source`, and run the passes up to `after`."""
    variables = {name: np.ones(100) for name in "abc"} | {name: np.ones((100, 100)) for name in "AB"}
    region = trace_cell(source, ids=np.zeros(100, np.int64), **variables)
    plan = plan_region(region, PLAN_OPTIONS)
    loops = [find_natural_loop(region.cfg, block, region.blocks) for block in region.blocks]
    nest = lift_loop(plan, sorted(filter(None, loops), key=lambda loop: loop.header.pc)[loop_index], TARGET)
    for pass_name in list(LOOP_PASSES)[: list(LOOP_PASSES).index(after) + 1] if after else []:
        LOOP_PASSES[pass_name](nest)
    return nest


def list_checks(nest):
    return [statement for statement in iter_statements(nest.body) if isinstance(statement, Check)]


def list_primitives(nest):
    return {value.primitive for value in topological_sort(list_used_values(nest.body))}


def test_lifting_turns_branches_into_predicates_and_array_statements_into_loops():
    nest = create_nest("for i in range(100):\n    if a[i] > 0:\n        b[i] = A[i, :i] @ c[:i]")
    (inner_loop,) = nest.loop.inner_loops
    (store,) = (access for access in list_accesses(nest.body) if access.is_store)
    assert store.predicate is inner_loop.predicate and store.predicate.primitive is primitives.GREATER
    assert "store @" in format_nest(nest)


def test_lifting_unrolls_short_inner_loops():
    nest = create_nest("for i in range(98):\n    for k in range(3):\n        b[i] += a[i + k]")
    assert nest.loop.inner_loops == []


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = a * 2", "comes from another iteration"),
        ("t = A[i].copy(); A[i] = A[0]; A[0] = t", "reads a copy"),
        ("b[i] = np.sort(A[i])[3]", "array operation sort"),
    ],
)
def test_lifting_rejects_arrays_that_need_a_buffer(body, reason):
    with pytest.raises(LoopRejected, match=reason):
        create_nest(f"for i in range(100):\n    {body}")


@pytest.mark.parametrize(
    ("body", "check_count"),
    [
        ("b[i] = a[i - 1] + a[2 * i // 2 % 100]", 0),
        ("for j in range(i):\n        A[i, j] = A[j, i] + a[i - j]", 0),
        ("for j in range(100):\n        if j + i < 100:\n            A[i, j] = a[i + j]", 0),
        ("b[i] = a[ids[i]]", 2),
    ],
)
def test_guard_hoisting_keeps_only_the_checks_of_data(body, check_count):
    assert len(list_checks(create_nest(f"for i in range(100):\n    {body}", "guard hoisting"))) == check_count


def test_scalar_replacement_promotes_an_accumulator_in_memory():
    nest = create_nest("for i in range(100):\n    b[3] += a[i]", "scalar replacement")
    assert [access.is_store for access in list_accesses(nest.loop.body)] == [False]
    assert [access.is_store for access in list_accesses(nest.body)] == [False, False, True]


def test_store_merging_leaves_one_unconditional_store():
    nest = create_nest(BRANCHING_RECURRENCE, "store merging")
    assert [access.predicate for access in list_accesses(nest.body) if access.is_store] == [nest.values.true]


@pytest.mark.parametrize(
    ("branch", "is_speculated"), [("a[i] > 0: b[i] = c[i]", True), ("i < 50: b[i] = c[i + 50]", False)]
)
def test_load_speculation_keeps_the_predicates_that_guard_bounds(branch, is_speculated):
    nest = create_nest(f"for i in range(100):\n    if {branch}", "load speculation")
    load = list_accesses(nest.body)[-2]
    assert (load.predicate is nest.values.true) == is_speculated


def test_scalar_replacement_forwards_a_store_to_the_next_iteration():
    nest = create_nest(BRANCHING_RECURRENCE, "scalar replacement")
    assert [access.is_store for access in list_accesses(nest.loop.body) if access.array.is_written] == [True]


def test_scalar_replacement_forwards_a_conditional_store():
    source = "for i in range(99):\n    if a[i] > a[i + 1]:\n        a[i], a[i + 1] = a[i + 1], a[i]"
    nest = create_nest(source, "scalar replacement")
    assert [access.is_store for access in list_accesses(nest.loop.body)] == [False, True, True]


def test_final_value_sinking_keeps_only_the_operand_of_several_variables():
    source = "for i in range(100):\n    p = a[i] + 1; q = p * p; r = q - p; b[i] = r"
    counts = [
        len(create_nest(source, after).loop.carried) for after in ("dead-value elimination", "final-value sinking")
    ]
    assert counts == [8, 3]  # `i`, `a[i]`, and whether an iteration has run


def test_dead_value_elimination_removes_the_counters():
    source = "for i in range(100):\n    for j in range(100):\n        A[i, j] = 1"
    counts = [
        len(create_nest(source, after).loop.carried) for after in ("scalar replacement", "dead-value elimination")
    ]
    assert counts[0] > counts[1] == 4  # the value and the tag of `i` and of `j`


@pytest.mark.parametrize(
    ("body", "can_vectorize", "is_independent"),
    [
        ("a[i] += b[i + 1]", True, True),
        ("a[2 * i] = a[2 * i + 1]", True, True),
        ("s += a[i]; t = max(t, b[i])", True, True),
        ("A[i, :] = A[i, :] * A[i, 0]", True, True),
        ("a[i] = a[i + 1]", True, False),
        ("a[i + 2] = a[i]", False, False),
        ("a[ids[i]] += 1", False, False),
        ("s = s * 2 + a[i]", False, False),
        ("s += a[i]; b[i] = s", False, False),
        ("t = max(b[i], t)", False, False),  # NaN restarts it
        ("s = max(s + a[i], 2 * a[i]); b[i] = s", True, False),
        ("b[i] = a[i] - s; s = a[i]", True, False),
        ("b[i] = s; s = a[i]", False, False),  # it is stored before its lanes are loaded
        ("s = max(min(s, a[i]), c[i]); b[i] = s", False, False),
    ],
)
def test_dependence_analysis(body, can_vectorize, is_independent):
    loop = create_nest(f"s = t = a[0]\nfor i in range(40):\n    {body}", "dependence analysis").loop
    assert (loop.can_vectorize, loop.is_independent) == (can_vectorize, is_independent)


@pytest.mark.parametrize(("element", "vectorized_depth"), [("A[i, j]", 2), ("A[j, i]", 1)])
def test_loop_scheduling_vectorizes_along_adjacent_elements(element, vectorized_depth):
    nest = create_nest(f"for i in range(100):\n    for j in range(100):\n        {element} *= 2", "loop scheduling")
    assert nest.is_parallel
    assert [loop.depth for loop in nest.loops if loop.lanes > 1] == [vectorized_depth]


def test_privatization_gives_each_variable_a_combiner_or_a_key():
    source = "s = a[0]\nfor i in range(100):\n    s -= a[i]\n    if b[i] > 0:\n        last = i"
    variables = create_nest(source, "privatization").loop.carried
    assert {carried.combiner for carried in variables if not carried.key} == {primitives.ADD, primitives.MAXIMUM}
    assert len({carried.key for carried in variables if carried.key}) == 2  # for `i`, and for `last`


def test_strength_reduction_removes_overflow_tests_and_remainders():
    source = "for i in range(100):\n    for j in range(100):\n        A[i, j] = a[(j + 1) % 100] + 3 * int(b[j])"
    costly_primitives = {primitives.FMOD, primitives.MULTIPLY_OVERFLOWS}
    assert costly_primitives <= list_primitives(create_nest(source, "privatization"))
    assert not costly_primitives & list_primitives(create_nest(source, "strength reduction"))


def test_address_lowering_finds_the_stride_between_lanes():
    nest = create_nest("for i in range(100):\n    b[i] = np.exp(a[99 - i]) + A[i, 0] + c[ids[i]]", "address lowering")
    assert [access.lane_stride for access in list_accesses(nest.body)] in ([1, -1, 100, None, 1], [-1, 100, 1, None, 1])


def test_strip_bounds_meter_a_while_loop_and_save_what_it_writes():
    source = "for i in range(100):\n    x = a[i]\n    while x > 0.1:\n        x /= 2\n    b[i] = x"
    nest = create_nest(source, "strip bounds")
    assert [loop.is_metered for loop in nest.loops] == [False, True]
    assert [footprint.array for footprint in nest.footprints] == nest.written_arrays
