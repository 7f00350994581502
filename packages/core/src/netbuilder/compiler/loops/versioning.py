"""Loop versioning: builds a nest for each loop of a region that gains from one. It lists the passes on nests."""

from collections.abc import Callable

from ..blocks import Block
from ..codegen.region_plan import RegionPlan
from ..observers import notify_observers
from .lifting import lift_loop
from .natural_loops import NaturalLoop, find_natural_loop
from .nest import LoopNest, LoopRejected, LoopTarget
from .passes.address_lowering import lower_addresses
from .passes.dead_values import eliminate_dead_values
from .passes.dependence_analysis import analyze_dependences
from .passes.final_values import sink_final_values
from .passes.guard_hoisting import hoist_guards
from .passes.load_speculation import speculate_loads
from .passes.loop_scheduling import schedule_loops
from .passes.privatization import privatize_variables
from .passes.scalar_replacement import replace_elements_with_scalars
from .passes.store_merging import merge_branch_stores
from .passes.strength_reduction import reduce_strength
from .passes.strip_bounds import bound_strips
from .values import list_conjuncts

# These bound the compile time.
_MAX_BLOCKS = 48
_MAX_NODES = 2500
_WORK_MARGIN = 8  # for the error of the estimate

LIFTING_PASS_NAME = "loop lifting"

LOOP_PASSES: dict[str, Callable[[LoopNest], None]] = {
    "guard hoisting": hoist_guards,
    "store merging": merge_branch_stores,
    "load speculation": speculate_loads,
    "scalar replacement": replace_elements_with_scalars,
    "dead-value elimination": eliminate_dead_values,
    "final-value sinking": sink_final_values,
    "dependence analysis": analyze_dependences,
    "loop scheduling": schedule_loops,
    "privatization": privatize_variables,
    "strength reduction": reduce_strength,
    "address lowering": lower_addresses,
    "strip bounds": bound_strips,
}


def version_loops(plan: RegionPlan, target: LoopTarget) -> dict[Block, LoopNest]:
    """Return the nests of a region, by the headers of their loops."""
    nests = {}
    covered_blocks: set[Block] = set()  # a nest runs nearly all of their iterations
    for header in sorted(plan.entry_blocks, key=lambda block: block.pc):
        try:
            natural_loop = None if header in covered_blocks else find_natural_loop(plan.cfg, header, plan.blocks)
            if natural_loop is not None:
                nests[header] = _build_nest(plan, natural_loop, target)
                if _is_expected_to_run(nests[header]):
                    covered_blocks.update(natural_loop.blocks)
        except LoopRejected as rejection:
            notify_observers("loop versioning", f"the loop at pc {header.pc} has no nest, because {rejection}")
    return nests


def _is_expected_to_run(nest: LoopNest) -> bool:
    """Return whether `nest` makes the nests of its inner loops unnecessary, which saves their compile time."""
    has_small_iterations = _WORK_MARGIN * nest.min_size * nest.iteration_work < nest.max_work
    return has_small_iterations and not nest.loop.preconditions


def _build_nest(plan: RegionPlan, natural_loop: NaturalLoop, target: LoopTarget) -> LoopNest:
    block_count = len(natural_loop.blocks)
    if block_count > _MAX_BLOCKS or sum(len(block.graph.nodes) for block in natural_loop.blocks) > _MAX_NODES:
        raise LoopRejected("it is too long")
    spans = (plan.cfg.instructions[block.pc].loop for block in natural_loop.blocks)
    if any(span and span.iteration_counter is not None for span in spans):
        raise LoopRejected("it is observed, and a replay must be able to stop at each of its iterations")
    nest = lift_loop(plan, natural_loop, target)
    notify_observers(LIFTING_PASS_NAME, nest)
    for pass_name, run_pass in LOOP_PASSES.items():
        run_pass(nest)
        notify_observers(pass_name, nest)
    is_batched = any(block.memoized_nodes for block in natural_loop.blocks)
    if is_batched and all(loop.lanes == 1 for loop in nest.loops):
        raise LoopRejected("it has no vectors, whereas its blocks compute batches of iterations")
    nest.preconditions = list_conjuncts(nest.values.conjoin(nest.preconditions))
    if nest.values.false in nest.preconditions:
        raise LoopRejected("a guard fails in each iteration")
    if nest.trailing_count and nest.can_abort:  # an error in the iteration after a strip would find the array lost
        raise LoopRejected("it assigns an array that must be kept if a check on the data fails")
    notify_observers("loop versioning", nest)
    return nest
