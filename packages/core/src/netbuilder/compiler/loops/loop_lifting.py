"""The symbolic execution of a loop. Branches become predicates, and variables become values that the loop carries."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from netbuilder.tensor_ir import Node, primitives

from ..blocks import Block, Exit
from .block_lifting import BlockLifter, Edge
from .builder import NestBuilder, add_carried
from .inductions import Steps, find_induction_steps, is_overflow_check
from .natural_loops import NaturalLoop
from .nest import Carried, Loop
from .trip_counts import TripCount, find_trip_count
from .values import get_constant
from .variables import Environment, Path, Unknown, Variable, merge_paths

_MAX_UNROLLED_ITERATIONS = 8
_MAX_UNROLLED_VALUES = 400


@dataclasses.dataclass(kw_only=True)
class Iteration:
    """One symbolic iteration of `loop`.

    Attributes:
        initial: The variables before the loop.
        steps: For each induction variable, the amount by which an iteration increases it.
        latch: The path to the next iteration.
        breaks: The edges that leave the loop, apart from the test of `trip_count`.
        value_count: How many values it has created.
        skips_iterations: Whether it starts before the iteration at which it is entered.
    """

    loop: Loop
    initial: Environment
    steps: Steps
    carried: dict[Variable, Carried] = dataclasses.field(default_factory=dict)
    trip_count: TripCount | None = None
    latch: Path | None = None
    breaks: list[Edge] = dataclasses.field(default_factory=list)
    value_count: int = 0
    skips_iterations: bool = False


class LoopLifter:
    def __init__(self, block_lifter: BlockLifter, builder: NestBuilder) -> None:
        self._blocks = block_lifter
        self._builder = builder
        self._values = builder.values
        self._steps: dict[NaturalLoop, Steps] = {}
        self._counter_origins: dict[Node, Node] = {}  # for a counter at a break, its least possible value

    def lift_iteration(self, natural_loop: NaturalLoop, initial: Environment) -> Iteration:
        """Execute the body once. The first time, a trial execution finds the induction variables."""
        if natural_loop not in self._steps:
            trial = self._execute_body(natural_loop, initial, {})
            exit_conditions = [edge.path.predicate for edge in trial.breaks]
            carried = trial.carried if trial.latch else {}
            self._steps[natural_loop] = find_induction_steps(self._values, trial.loop, carried, exit_conditions)
        steps = self._steps[natural_loop]

        # When a variable changes its type, another version of the loop takes over in some iteration. That version
        # starts from the beginning and skips iterations, so that its counter has a known range in all lanes.
        for counter, step in steps.items():
            start = initial[counter]
            if step == 1 and isinstance(start, Node) and (origin := self._find_origin(start)):
                iteration = self._execute_body(natural_loop, initial | {counter: origin}, {counter: step}, start)
                if iteration.trip_count is not None:
                    return iteration
        return self._execute_body(natural_loop, initial, steps)

    def compute_final_values(self, iteration: Iteration, iteration_count: Node) -> Environment:
        """Return the variables after `iteration_count` complete iterations."""
        final = iteration.initial | {variable: carried.final for variable, carried in iteration.carried.items()}
        return final | self._advance_inductions(iteration, iteration_count)

    # One iteration

    def _execute_body(
        self, natural_loop: NaturalLoop, initial: Environment, steps: Steps, start: Node | None = None
    ) -> Iteration:
        """With a `start`, the iterations in which the only induction variable is below it do nothing."""
        values = self._values
        earlier_value_count = len(values.depths)
        with self._builder.enter_loop() as loop:
            iteration = Iteration(loop=loop, initial=dict(initial), steps=steps, skips_iterations=start is not None)
            environment = self._create_variables(iteration, natural_loop)
            self._blocks.invalidate_updated_arrays(natural_loop)
            edges = self._blocks.lift_block(natural_loop.header, Path(values.true, environment))

            is_started = values.true
            if start is not None:
                (counter,) = self._advance_inductions(iteration, loop.index).values()
                is_started = values.apply(primitives.GREATER_EQUAL, counter, start)
            inner_edges = [edge for edge in edges if edge.target in natural_loop.blocks]
            if (len(inner_edges), len(edges)) == (1, 2) and not _has_update(natural_loop.header):
                ((target, path),) = inner_edges
                iteration.trip_count = find_trip_count(values, loop, continue_condition=path.predicate)
                if iteration.trip_count is None and loop.depth == 1:
                    self._builder.add_check(path.predicate)
                if iteration.trip_count is not None or loop.depth == 1:
                    edges = [Edge(target, Path(is_started, self._simplify_variables(path)))]

            iteration.latch, iteration.breaks = self._lift_members(natural_loop, edges)
            self._blocks.invalidate_updated_arrays(natural_loop)
        for variable, carried in iteration.carried.items():
            if iteration.latch and isinstance(next_value := iteration.latch.environment[variable], Node):
                carried.next = values.select(is_started, next_value, carried.value)
        iteration.value_count = len(values.depths) - earlier_value_count
        return iteration

    def _create_variables(self, iteration: Iteration, natural_loop: NaturalLoop) -> Environment:
        """Return the variables at the start of an iteration."""
        for variable in self._blocks.list_assigned_variables(natural_loop):
            initial = iteration.initial[variable]
            if not isinstance(initial, Node):
                iteration.initial[variable] = Unknown.MAY_BE_OLD
            elif variable not in iteration.steps:
                iteration.carried[variable] = add_carried(self._values, iteration.loop, variable.dtype, initial)
        environment = iteration.initial | {variable: item.value for variable, item in iteration.carried.items()}
        return environment | self._advance_inductions(iteration, iteration.loop.index)

    def _simplify_variables(self, path: Path) -> Environment:
        """Return the variables of `path`, given that its predicate is true."""
        self._builder.predicate = path.predicate
        return {
            variable: self._builder.simplify_under_predicate(value) if isinstance(value, Node) else value
            for variable, value in path.environment.items()
        }

    def _lift_members(self, natural_loop: NaturalLoop, header_edges: Sequence[Edge]) -> tuple[Path | None, list[Edge]]:
        """Execute the members after the header. Return the path to the next iteration, and the edges that leave."""
        paths: dict[Block | Exit, list[Path]] = defaultdict(list)  # by target
        for target, path in header_edges:
            paths[target].append(path)
        for member in natural_loop.members[1:]:
            block = member.header if isinstance(member, NaturalLoop) else member
            if block not in paths:
                continue
            entry = merge_paths(self._values, paths.pop(block))
            if isinstance(member, NaturalLoop):
                edges = self._lift_inner_loop(member, entry)
            else:
                edges = self._blocks.lift_block(member, entry)
            for target, path in edges:
                paths[target].append(path)
        latch_paths = paths.pop(natural_loop.header, None)
        breaks = [Edge(target, path) for target, target_paths in paths.items() for path in target_paths]
        return merge_paths(self._values, latch_paths) if latch_paths else None, breaks

    # Induction variables

    def _advance_inductions(self, iteration: Iteration, iteration_count: Node) -> dict[Variable, Node]:
        advanced = {}
        for variable, step in iteration.steps.items():
            if isinstance(initial := iteration.initial[variable], Node):
                distance = self._values.apply(
                    primitives.MULTIPLY, self._values.cast(iteration_count, initial.dtype), step
                )
                advanced[variable] = self._values.apply(primitives.ADD, initial, distance)
        return advanced

    def _find_origin(self, counter: Node) -> Node | None:
        if counter.primitive is not primitives.WHERE:
            return self._counter_origins.get(counter)
        if_true, if_false = map(self._find_origin, counter.inputs[1:])
        return if_true if if_true is if_false else None

    # Inner loops

    def _lift_inner_loop(self, natural_loop: NaturalLoop, entry: Path) -> list[Edge]:
        """Add the statements of an inner loop, and return the edges that leave it."""
        builder = self._builder
        values = self._values
        builder.predicate = entry.predicate
        iteration = self.lift_iteration(natural_loop, entry.environment)
        if _should_unroll(iteration):
            return self._unroll_loop(natural_loop, entry)

        loop = iteration.loop
        edges, has_break = self._add_break_results(iteration)
        if iteration.trip_count is None:
            builder.add_statement(loop)
            return edges

        loop.trip_count = iteration.trip_count.value
        builder.add_check(iteration.trip_count.is_exact)
        builder.add_statement(loop)
        predicate = values.conjoin([entry.predicate, values.invert(has_break)])
        final = self.compute_final_values(iteration, values.apply(primitives.MAXIMUM, loop.trip_count, 0))
        for target, path in self._lift_last_exit_test(natural_loop.header, Path(predicate, final)):
            if target not in natural_loop.blocks:
                edges.append(Edge(target, Path(predicate, self._simplify_variables(path))))
        return edges

    def _lift_last_exit_test(self, header: Block, path: Path) -> list[Edge]:
        """Execute `header` after the last iteration. A count that a strip has reached is far from overflowing."""
        body = self._builder.loops[-1].body
        start = len(body)
        edges = self._blocks.lift_block(header, path)
        if not header.can_raise:
            body[start:] = [statement for statement in body[start:] if not is_overflow_check(statement)]
        return edges

    def _add_break_results(self, iteration: Iteration) -> tuple[list[Edge], Node]:
        """Make the values at the breaks results of the loop. Return their edges, and whether one was taken."""
        values = self._values
        loop = iteration.loop
        if not iteration.breaks:
            return [], values.false
        merged = merge_paths(values, [edge.path for edge in iteration.breaks])
        loop.exit_condition = merged.predicate

        def add_result(value: Node, initial: Node | None) -> Node:
            carried = add_carried(values, loop, value.dtype, initial)
            carried.next = value
            return carried.final

        environment = dict(iteration.initial)
        for variable, value in merged.environment.items():
            if isinstance(value, Node):
                result = environment[variable] = value if values.depths[value] < loop.depth else add_result(value, None)
                self._record_origin(iteration, variable, value, result)
        has_break = values.true if iteration.trip_count is None else add_result(merged.predicate, values.false)

        # The edges form a chain of branches, so that their predicates cancel where they join.
        predicate = values.conjoin([loop.predicate, has_break])
        *targets, last_target = dict.fromkeys(edge.target for edge in iteration.breaks)
        edges = []
        for target in targets:
            conditions = (edge.path.predicate for edge in iteration.breaks if edge.target == target)
            is_taken = add_result(values.disjoin(conditions), values.false)
            edges.append(Edge(target, Path(values.conjoin([predicate, is_taken]), environment)))
            predicate = values.conjoin([predicate, values.invert(is_taken)])
        return [*edges, Edge(last_target, Path(predicate, environment))], has_break

    def _record_origin(self, iteration: Iteration, variable: Variable, value: Node, result: Node) -> None:
        """Record the least `result`, if `value` is a private counter of the loop at one of its breaks."""
        values = self._values
        if iteration.trip_count is None or iteration.steps.get(variable) != 1 or not self._blocks.is_counter(variable):
            return
        origin = values.to_polynomial(value) - values.to_polynomial(iteration.loop.index)
        if origin.is_constant:
            self._counter_origins[result] = values.create_constant(origin.constant)

    def _unroll_loop(self, natural_loop: NaturalLoop, entry: Path) -> list[Edge]:
        exits = []
        latch: Path | None = entry
        while latch is not None:
            latch, breaks = self._lift_members(natural_loop, self._blocks.lift_block(natural_loop.header, latch))
            exits += breaks
        return exits


def _should_unroll(iteration: Iteration) -> bool:
    if iteration.latch is None:  # it never repeats
        return True
    if iteration.trip_count is None or not iteration.trip_count.has_constant_bounds:
        return False
    if iteration.loop.inner_loops or iteration.skips_iterations:
        return False
    trip_count: int = get_constant(iteration.trip_count.value)
    return trip_count <= _MAX_UNROLLED_ITERATIONS and trip_count * iteration.value_count <= _MAX_UNROLLED_VALUES


def _has_update(block: Block) -> bool:
    return any(node.primitive is primitives.SCATTER for node in block.graph.nodes)
