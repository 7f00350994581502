"""Each pass on regions, alone."""

import numpy as np
import pytest
from compiler_inputs import get_blob_names, trace_cell, trace_program

from netbuilder.compiler.blocks import Block, Exit, ExitCause
from netbuilder.compiler.passes.finite_guards import merge_finite_guards
from netbuilder.compiler.passes.if_conversion import MAX_ARM_INSTRUCTION_COUNT
from netbuilder.compiler.passes.lookahead_guards import add_lookahead_guards
from netbuilder.compiler.passes.random_batching import batch_random_draws
from netbuilder.compiler.passes.store_sinking import MIN_SUNK_ELEMENT_COUNT, sink_stores
from netbuilder.compiler.passes.unreachable_blocks import eliminate_unreachable_blocks
from netbuilder.control import build_cell
from netbuilder.program_ir.cfg import LoopHeader
from netbuilder.subscribe import check_numerics
from netbuilder.tensor_ir import primitives, topological_sort


def list_header_types(region, blob):
    """Return the type of `blob` in each version of the loop header."""
    slot_index = region.cfg.blob_names.index(blob)
    headers = [block for block in region.blocks if isinstance(region.cfg.instructions[block.pc], LoopHeader)]
    return [header.entry_types[slot_index].type.parts[0] for header in headers]


def count_branches(region):
    return sum(block.condition is not None for block in region.blocks)


def get_loop_body(region):
    (body,) = [
        block for block in region.blocks if region.cfg.instructions[block.pc].loop and not block.is_last_iteration
    ]
    return body


class TestBlockVersioning:
    def test_incompatible_types_get_a_version_each(self):
        region = trace_cell("total = 0\nfor i in range(9):\n    total = total + x[i]", x=np.ones(9))
        assert [part.dtype for part in list_header_types(region, "total")] == [np.int64, np.float64]

    def test_sizes_that_differ_are_joined_into_one_version(self):
        region = trace_cell("y = x * 2\nfor i in range(5):\n    y = y[1:] + y[:-1]", x=np.ones(9))
        assert [part.shape for part in list_header_types(region, "y")] == [(None,)]

    def test_untraceable_instruction_becomes_an_exit(self):
        region = trace_cell("for i in range(2):\n    x = x * 2\n    print(x)", x=np.ones(2))
        assert ExitCause.UNSUPPORTED in {region_exit.cause for region_exit in region.iter_exits()}


class TestIfConversion:
    LOOP = "y = 0.0\nfor i in range(9):\n    if x[i] > 0:\n        {}\n    y = -y"

    def test_cheap_scalar_arm_becomes_a_selection(self):
        region = trace_cell(self.LOOP.format("y = y + 1.0"), x=np.ones(9))
        live_nodes = topological_sort(node for block in region.blocks for node in block.list_root_nodes())
        assert count_branches(region) == 1
        assert any(node.primitive is primitives.WHERE and node.dtype == np.float64 for node in live_nodes)

    @pytest.mark.parametrize(
        "arm",
        ["y = y / 3.0", "x = x + 1", "; ".join(["y = y + 1.0"] * MAX_ARM_INSTRUCTION_COUNT)],
        ids=["divide", "array", "long"],
    )
    def test_costly_arm_stays_a_branch(self, arm):
        assert count_branches(trace_cell(self.LOOP.format(arm), x=np.ones(9))) == 2


def test_unreachable_block_elimination_drops_an_orphaned_cycle():
    region = trace_cell("for i in range(9):\n    x = x * 2", x=np.ones(2))
    reachable_blocks = list(region.blocks)
    orphan = Block(pc=1, entry_types={})
    orphan.successors = [orphan, Exit(2, ExitCause.END)]
    region.blocks.insert(1, orphan)
    eliminate_unreachable_blocks(region)
    assert region.blocks == reachable_blocks


@pytest.mark.parametrize(
    ("statement", "expected_names"),
    [
        ("x = np.sqrt(x + 1) * 2", ["multiply"]),  # the last guard implies the earlier ones
        ("x = np.tanh(x + 1)", ["add"]),  # tanh of a finite value is finite
        ("x = np.exp(x + 1)", ["add", "exp"]),  # exp(-inf) is finite, so neither implies the other
    ],
)
def test_finite_guard_elimination_keeps_the_guards_that_imply_the_others(statement, expected_names):
    program = build_cell(f"for i in range(2):\n    {statement}", {"np": np, "x": np.zeros(4)}).program
    check_numerics(program)
    region = trace_program(program)
    merge_finite_guards(region)
    graph = get_loop_body(region).graph
    guarded_arrays = [
        graph.finite_guards[node] for node in topological_sort(graph.guards[-1:]) if node in graph.finite_guards
    ]
    assert [array.primitive.name for array in guarded_arrays] == expected_names
    assert not any(guard in graph.finite_guards for guard in graph.guards[:-1])


@pytest.mark.parametrize(
    ("size", "expected_names"), [(MIN_SUNK_ELEMENT_COUNT, {"y"}), (MIN_SUNK_ELEMENT_COUNT - 1, set())]
)
def test_store_sinking_selects_large_arrays_that_are_not_read_again(size, expected_names):
    region = trace_cell("for i in range(9):\n    y = x * 2\n    x = y + 1", x=np.ones(size))
    body = get_loop_body(region)
    sink_stores(region)
    assert get_blob_names(region, body.sunk_stores) == expected_names
    assert any(block.is_last_iteration for block in region.blocks) == bool(expected_names)


@pytest.mark.parametrize(
    ("statement", "is_predictable"), [("y = x[i]", True), ("y = x[ids]; ids = ids[::-1] + 0", False)]
)
def test_lookahead_guards_repeat_the_guards_that_depend_on_scalars_only(statement, is_predictable):
    region = trace_cell(f"for i in range(9):\n    {statement}", x=np.ones((9, 3)), ids=np.arange(4))
    body = get_loop_body(region)
    guard_count = len(body.graph.guards)
    counter_slots = region.cfg.instructions[body.pc].loop.counter
    assert add_lookahead_guards(region.cfg, body, counter_slots, counter_slots[:1]) == is_predictable
    assert (len(body.graph.guards) > guard_count) == is_predictable


@pytest.mark.parametrize(
    ("draw", "table_shapes"),
    [("normal()", {(64,)}), ("normal(size=3)", {(64,), (3, 64)}), ("normal(size=30)", set()), ("random()", set())],
)
def test_random_draw_batching_tabulates_short_and_costly_draws(draw, table_shapes):
    region = trace_cell(f"for i in range(9):\n    x = x / 2 + np.random.{draw}", x=np.zeros(30 if "30" in draw else 3))
    batch_random_draws(region)
    assert {node.shape for block in region.blocks for node in block.memoized_nodes} == table_shapes
