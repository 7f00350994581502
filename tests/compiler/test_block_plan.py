"""Block plans: their guards, buffers, hoisting and successors, for both kinds of back end."""

import dataclasses
import re

import numpy as np
import pytest
from compiler_inputs import trace_cell
from generated import SEEDS, ArrayLoopGenerator

from netbuilder.compiler.blocks import ExitCause
from netbuilder.compiler.codegen.block_plan import AllocationBarrier, Guard, KernelCall, PlanOptions, SideExit
from netbuilder.compiler.codegen.buffer_allocation import BufferPool
from netbuilder.compiler.codegen.frame_layout import FrameLayout
from netbuilder.compiler.codegen.printer import format_block_plan
from netbuilder.compiler.codegen.region_plan import plan_region
from netbuilder.compiler.pipeline import REGION_PASSES
from netbuilder.compiler.schedule import MatmulLayout
from netbuilder.tensor_ir import Node

SWAPPED_BUFFERS = PlanOptions(reserved_words=2, select_matmul_layout=lambda node: MatmulLayout.ANY, sinks_stores=True)
FIXED_BUFFERS = dataclasses.replace(SWAPPED_BUFFERS, has_fixed_buffers=True, sinks_stores=False)
ALL_OPTIONS = pytest.mark.parametrize("options", [SWAPPED_BUFFERS, FIXED_BUFFERS], ids=["swapped", "fixed"])


def plan_cell(source, options=SWAPPED_BUFFERS, **variables):
    region = trace_cell(source, **variables)
    for run_pass in REGION_PASSES.values():
        run_pass(region)
    return plan_region(region, options)


def get_loop_body(region_plan):
    """Return the plan of the last block that jumps back to a loop header."""
    return [plan for plan in region_plan.blocks.values() if any(edge.pause for edge in plan.successors)][-1]


@ALL_OPTIONS
def test_guard_deoptimizes_to_the_start_of_its_block(options):
    body = get_loop_body(
        plan_cell("for i in range(3):\n    x[indices[i]] += 1", options, x=np.ones(5), indices=np.arange(3))
    )
    assert {guard.side_exit.exit[:2] for guard in body.guards} == {(body.block.pc, ExitCause.DEOPTIMIZE)}


def test_only_a_back_edge_can_pause():
    region_plan = plan_cell("total = 0\nfor i in range(3):\n    total += i")
    edges = [(block, edge) for block, plan in region_plan.blocks.items() for edge in plan.successors]
    for block, edge in edges:
        is_back_edge = not isinstance(edge.target, SideExit) and edge.target.pc <= block.pc
        assert (edge.pause is not None) == is_back_edge
    (back_edge,) = get_loop_body(region_plan).successors
    assert back_edge.pause.resume_block is back_edge.target
    assert back_edge.pause.exit.cause is ExitCause.PAUSE


@ALL_OPTIONS
def test_invariant_kernel_is_hoisted_only_in_a_loop(options):
    source = "y = x * x.max()\nfor i in range(3):\n    y += x.sum()"
    region_plan = plan_cell(source, options, x=np.ones(5))
    body = get_loop_body(region_plan)
    hoisted, update = body.kernel_calls
    assert list(hoisted.hoisting.scalar_offsets) == hoisted.kernel.members and update.hoisting is None
    assert hoisted.hoisting.flag_offset in region_plan.cleared_offsets
    assert [plan for plan in region_plan.blocks.values() if plan.hoisting_flag_offsets] == [body]


@pytest.mark.parametrize(("options", "expected_count"), [(SWAPPED_BUFFERS, 1), (FIXED_BUFFERS, 0)])
def test_stores_are_sunk_only_if_the_back_end_supports_it(options, expected_count):
    source = "for i in range(3):\n    doubled = 2 * x\n    x = x + np.sign(doubled)"
    body = get_loop_body(plan_cell(source, options, x=np.ones(1000)))
    assert sum(store.is_sunk for store in body.stores) == expected_count


@pytest.mark.parametrize(("options", "is_direct"), [(SWAPPED_BUFFERS, False), (FIXED_BUFFERS, True)])
def test_result_is_computed_in_the_buffer_of_its_blob_if_buffers_are_fixed(options, is_direct):
    (plan,) = plan_cell("y = x * 2", options, x=np.ones(5)).blocks.values()
    (part,) = plan.stored_parts
    assert (plan.buffers[part.source] == part.destination.offset) == is_direct


def test_computed_size_has_a_barrier_before_its_kernel_if_buffers_are_fixed():
    (plan,) = plan_cell("y = x[x > 0] * 2", FIXED_BUFFERS, x=np.ones(5)).blocks.values()
    known_sizes = set()
    required_sizes = set()
    for step in plan.steps:
        if isinstance(step, AllocationBarrier):
            known_sizes.add(step.node)
        elif isinstance(step, KernelCall):
            required_sizes.update(dim for node in step.kernel.stored for dim in node.shape if isinstance(dim, Node))
            assert required_sizes <= known_sizes
    assert required_sizes


def test_write_backs_list_only_mutated_blobs():
    region_plan = plan_cell("y = x * 2", x=np.ones(5))
    write_backs = region_plan.list_write_backs(len(region_plan.cfg.instructions))
    assert [region_plan.cfg.blob_names[item.slot] for item in write_backs if not item.is_dead] == ["y"]


class TestBufferPool:
    def test_released_buffer_is_reused_only_for_its_size(self):
        pool = BufferPool(FrameLayout(0))
        buffer = pool.acquire(40)
        pool.release(buffer)
        assert pool.acquire(48) != buffer
        assert pool.acquire(40) == buffer
        assert pool.acquire(40) != buffer

    @pytest.mark.parametrize(("byte_count", "is_delayed"), [(40, True), (2 << 20, False), (None, False)])
    def test_reuse_of_a_small_buffer_is_delayed(self, byte_count, is_delayed):
        pool = BufferPool(FrameLayout(0), reuse_delay=1)
        buffer = pool.acquire(byte_count)
        pool.release(buffer)
        assert (pool.acquire(byte_count) != buffer) == is_delayed


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_no_buffer_is_overwritten_while_its_array_is_live(seed):
    generator = ArrayLoopGenerator(seed)
    region = trace_cell(generator.generate_program(), **generator.inputs)
    for options in (SWAPPED_BUFFERS, FIXED_BUFFERS):
        for plan in plan_region(region, options).blocks.values():
            assert_buffers_hold_live_arrays(plan)


def assert_buffers_hold_live_arrays(plan):
    inputs = {offset: node for node, offset in plan.inputs if node.shape}
    occupants = dict(inputs)
    for step in plan.steps:
        if isinstance(step, Guard):
            assert all(occupants[buffer] is node for buffer, node in inputs.items())
            continue
        for node in getattr(step, "reads", ()):
            assert node not in plan.buffers or occupants[plan.buffers[node]] is node
        if isinstance(step, KernelCall):
            occupants.update({plan.buffers[node]: node for node in step.kernel.stored})
    for destination, source in plan.stored_parts:
        assert not destination.node.shape or occupants[plan.buffers[source]] is source


def test_printer():
    source = "for i in range(3):\n    y[i] = x.sum()"
    text = format_block_plan(get_loop_body(plan_cell(source, x=np.ones(5), y=np.ones(3))))
    expected_lines = [
        r"block \d+:",
        r"  v\d+: float64\[5\] = input @\d+",
        r"  guard v\d+ else exit \d+ \(deoptimize\)",
        r"  hoisted kernel for i0 < 5:",
        r"    store v\d+\[v\d+\] = v\d+",
        r"  store slot \d+: v\d+ to @\d+",
        r"  goto \d+ or pause",
    ]
    for pattern in expected_lines:
        assert re.search(f"^{pattern}$", text, re.MULTILINE), text
