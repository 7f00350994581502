"""The compiler's passes, in order.

`build_region` traces a control-flow graph into blocks and runs `REGION_PASSES`. A back end then calls
`codegen.region_plan.plan_region`, which runs `SCHEDULE_PASSES` on each block under that back end's options, and lowers
the result to a block plan. Each pass changes its argument in place.
"""

from collections.abc import Callable, Sequence

from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.tensor_ir import Graph, Node

from .abstract_values import TypeEnvironment
from .observers import notify_observers
from .passes.allocation_guards import insert_allocation_guards
from .passes.block_versioning import trace_block_versions
from .passes.buffer_assignment import assign_buffers
from .passes.copy_insertion import insert_output_copies
from .passes.dead_code import eliminate_dead_code
from .passes.dense_updates import find_dense_updates
from .passes.finite_guards import merge_finite_guards
from .passes.fusion import fuse_kernels
from .passes.hoisting import hoist_loop_invariants
from .passes.matvec_batching import batch_matrix_vector_products
from .passes.partial_dead_code import mark_partially_dead_code
from .passes.random_batching import batch_random_draws
from .passes.realization import select_realized_nodes
from .passes.row_fusion import fuse_rows
from .passes.scale_sinking import sink_matmul_scales
from .passes.slice_fusion import fuse_slice_assignments
from .passes.store_deferral import defer_stores
from .passes.store_sinking import sink_stores
from .passes.unreachable_blocks import eliminate_unreachable_blocks
from .passes.winograd import rewrite_convolutions
from .placement import Placement
from .regions import Region
from .schedule import Schedule, ScheduleOptions

TRACING_PASS_NAME = "basic-block versioning"  # includes if-conversion, which needs the types of a trace

REGION_PASSES: dict[str, Callable[[Region], None]] = {
    "unreachable-block elimination": eliminate_unreachable_blocks,
    "redundant finite-guard elimination": merge_finite_guards,
    "scale sinking": sink_matmul_scales,
    "matrix-vector batching": batch_matrix_vector_products,
    "random-draw batching": batch_random_draws,
    "Winograd rewriting": rewrite_convolutions,
    "store sinking": sink_stores,
    "store deferral": defer_stores,
}

SCHEDULE_PASSES: dict[str, Callable[[Schedule], None]] = {
    "allocation-guard insertion": insert_allocation_guards,
    "copy insertion": insert_output_copies,
    "dead-code elimination": eliminate_dead_code,
    "dense-update detection": find_dense_updates,
    "realization": select_realized_nodes,
    "loop-invariant code motion": hoist_loop_invariants,
    "kernel fusion": fuse_kernels,
    "slice fusion": fuse_slice_assignments,
    "buffer assignment": assign_buffers,
    "partial dead-code elimination": mark_partially_dead_code,
    "row fusion": fuse_rows,
}


def build_region(
    cfg: ControlFlowGraph,
    span: range,
    pc: int,
    entry_types: TypeEnvironment,
    placement: Placement,
    demanded_slots: frozenset[int] | None = None,
) -> Region:
    """Return the region of the instructions in `span` that are reachable from `pc` with blobs of `entry_types`."""
    region = trace_block_versions(cfg, span, pc, entry_types, placement)
    region.demanded_slots = demanded_slots
    notify_observers(TRACING_PASS_NAME, region)
    for pass_name, run_pass in REGION_PASSES.items():
        run_pass(region)
        notify_observers(pass_name, region)
    return region


def schedule_graph(graph: Graph, outputs: Sequence[Node], options: ScheduleOptions) -> Schedule:
    """Return the kernels and buffers that compute `outputs` and test the guards of `graph`."""
    schedule = Schedule.from_graph(graph, outputs, options)
    for pass_name, run_pass in SCHEDULE_PASSES.items():
        run_pass(schedule)
        notify_observers(pass_name, schedule)
    return schedule
