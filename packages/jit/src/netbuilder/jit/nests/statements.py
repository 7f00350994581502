"""Renders the statements of a loop nest. In a vectorized loop, a mask tells which lanes run each statement."""

import math
from collections.abc import Mapping, Sequence

from netbuilder.extend.loops import Access, Carried, Check, Loop, Statement, list_accesses, list_used_values
from netbuilder.extend.tensor_ir import BOOL, INT64, Node

from ..llvm.builder import Variable
from ..llvm.loops import emit_loop
from ..llvm.masks import create_mask, make_lane_numbers
from ..llvm.values import Int, Value, make_constant, to_value
from .accesses import emit_access, emit_any
from .evaluation import NestScope, find_boundary
from .partial_results import combine_lanes, get_private_initial
from .scans import emit_scan


class StatementWriter:
    """Jumps to `abort_label` if a check fails, or if the metered loops have used up `budget`."""

    def __init__(self, scope: NestScope, abort_label: str, budget: Variable) -> None:
        self._scope = scope
        self._builder = scope.builder
        self._ops = scope.ops
        self._abort_label = abort_label
        self._failure_label = abort_label  # for a check
        self._budget = budget
        self._stop_index: Variable | None = None  # set if the outermost loop stops at a failure
        self._lanes = 1
        self._mask: Value | None = None  # at least one of its lanes is true. None stands for all lanes.
        self._last_lane = to_value(0)  # of those that are within the range of the vectorized loop

    def emit_statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Check):
                self._emit_check(statement)
            elif isinstance(statement, Access):
                self._emit_access(statement)
            else:
                self._emit_inner_loop(statement)

    def emit_range(
        self, loop: Loop, start: Value, stop: Value, initials: Mapping[Carried, Value]
    ) -> dict[Carried, Value]:
        """Run the iterations of `loop` from `start` to `stop`, and return its variables."""
        if loop.lanes > 1:
            return self._emit_vector_loop(loop, start, stop, initials)
        return self._emit_serial_loop(loop, start, stop, initials)

    def emit_until_failure(
        self, loop: Loop, count: Value, initials: Mapping[Carried, Value]
    ) -> tuple[dict[Carried, Value], Value]:
        """Run up to `count` iterations, and stop before one whose check fails. Also return how many have run."""
        self._stop_index = self._builder.create_variable(to_value(0))
        finals = self.emit_range(loop, to_value(0), count, initials)
        return finals, self._stop_index.load()

    def _compute_mask(self, predicate: Node) -> Value | None:
        """Return the active lanes in which `predicate` is true, or None for all lanes."""
        if predicate is self._scope.nest.values.true:
            return self._mask
        return self._intersect_masks(self._mask, self._scope.evaluate(predicate))

    def _intersect_masks(self, mask: Value | None, condition: Value) -> Value:
        if mask is None:
            return condition
        lanes = max(mask.lanes, condition.lanes)
        return self._ops.bitwise_and(self._builder.splat(mask, lanes), self._builder.splat(condition, lanes))

    def _emit_check(self, check: Check) -> None:
        failures = self._ops.invert(self._scope.evaluate(check.condition))
        has_failed = emit_any(self._builder, self._intersect_masks(self._compute_mask(check.predicate), failures))
        self._builder.jump_unless(self._ops.invert(has_failed).name, self._failure_label)

    def _emit_access(self, access: Access) -> None:
        assert access.offset is not None
        is_uniform = access.lane_stride is None and self._scope.evaluate(access.offset).lanes == 1
        is_unconditional = is_uniform and access.predicate is self._scope.nest.values.true
        emit_access(
            self._scope, access, self._lanes, None if is_unconditional else self._compute_mask(access.predicate)
        )

    def _emit_inner_loop(self, loop: Loop) -> None:
        scope = self._scope
        prepare_loop(scope, loop)
        stop = scope.evaluate(loop.trip_count) if loop.trip_count else to_value(0)
        finals = self.emit_range(loop, to_value(0), stop, evaluate_initials(scope, loop))
        for carried, value in finals.items():
            scope.define(carried.final, value)

    def _emit_iteration(
        self, loop: Loop, variables: Mapping[Carried, Variable], kept_lanes: set[Carried]
    ) -> Value | None:
        """Emit the body, and return its exit condition. The inactive lanes of `kept_lanes` keep their values."""
        scope = self._scope
        if loop.is_metered:
            budget = self._ops.subtract(self._budget.load(), math.ceil(loop.iteration_cost))
            self._budget.store(budget)
            self._builder.jump_unless(self._ops.greater(budget, 0).name, self._abort_label)
        currents = {carried: variable.load() for carried, variable in variables.items()}
        scans = loop.scans if loop.lanes > 1 else []
        initials = {scan.carried: currents.pop(scan.carried) for scan in scans}
        for carried, current in currents.items():
            scope.define(carried.value, current)
        scanned = {}
        for statement in [None, *loop.body]:
            self.emit_statements([statement] if statement else [])
            for scan in (scan for scan in scans if scan.last_load is statement):
                scanned[scan.carried] = emit_scan(scope, scan, initials[scan.carried], self._mask)
        for carried, vector in scanned.items():
            last_value = Value(self._builder.assign(f"extractelement {vector}, {self._last_lane}"), vector.dtype)
            variables[carried].store(self._builder.splat(last_value, vector.lanes))
        for carried, current in currents.items():
            value = self._builder.splat(scope.evaluate(carried.next), current.lanes)
            if self._mask is not None and carried in kept_lanes:
                value = self._ops.select(self._mask, value, current)
            variables[carried].store(value)
        return scope.evaluate(loop.exit_condition) if loop.exit_condition else None

    def _emit_serial_loop(
        self, loop: Loop, start: Value, stop: Value, initials: Mapping[Carried, Value]
    ) -> dict[Carried, Value]:
        """Emit a loop whose index is a scalar. If its lanes *diverge*, it runs until the last of them has left it."""
        builder = self._builder
        ops = self._ops
        varying = self._scope.nest.varying if self._lanes > 1 else set()
        is_divergent = loop.trip_count in varying or loop.exit_condition in varying
        variables = {
            carried: builder.create_variable(builder.splat(initial, self._lanes if carried.value in varying else 1))
            for carried, initial in initials.items()
        }
        entry_mask = self._compute_mask(loop.predicate)
        all_lanes = make_constant(True, BOOL, self._lanes)
        active_lanes = builder.create_variable(self._intersect_masks(entry_mask, all_lanes)) if is_divergent else None
        index_variable = builder.create_variable(start)
        header_label = builder.create_name("header")
        end_label = builder.create_name("end.loop")
        if entry_mask is self._mask or entry_mask is None:
            builder.jump(header_label)
        else:
            builder.branch(emit_any(builder, entry_mask).name, header_label, end_label)

        builder.emit_label(header_label)
        outer_mask = self._mask
        index = index_variable.load()
        if self._stop_index and loop.depth == 1:
            self._stop_index.store(index)
            self._failure_label = end_label
        is_in_range = ops.less(builder.splat(index, stop.lanes), stop) if loop.trip_count else make_constant(True, BOOL)
        if active_lanes:
            self._mask = is_in_range = self._intersect_masks(active_lanes.load(), is_in_range)
        elif entry_mask is not None and entry_mask.lanes > 1:
            self._mask = entry_mask
        builder.jump_unless(emit_any(builder, is_in_range).name, end_label)
        with self._scope.enter_branch():
            self._scope.define(loop.index, index)
            results = {carried for carried in variables if carried.has_final and is_divergent}
            should_exit = self._emit_iteration(loop, variables, results)
        index_variable.store(ops.add(index, 1))
        if should_exit and active_lanes:
            active_lanes.store(self._intersect_masks(self._mask, ops.invert(should_exit)))
        elif should_exit:
            builder.jump_unless(ops.invert(should_exit).name, end_label)
        builder.jump(header_label)

        builder.emit_label(end_label)
        self._mask = outer_mask
        return {carried: variable.load() for carried, variable in variables.items()}

    def _emit_vector_loop(
        self, loop: Loop, start: Value, stop: Value, initials: Mapping[Carried, Value]
    ) -> dict[Carried, Value]:
        """Emit a loop over vectors of iterations. Only an innermost one has a separate copy for the last vector."""
        builder = self._builder
        ops = self._ops
        lanes = loop.lanes
        variables = {
            carried: builder.create_variable(builder.splat(get_private_initial(carried, initial), lanes))
            for carried, initial in initials.items()
        }
        entry_condition = self._compute_mask(loop.predicate)
        stop = ops.maximum(stop, start)
        if entry_condition is not None:
            stop = ops.select(entry_condition, stop, start)

        end_label = builder.create_name("end.vectors")
        stop_index = self._stop_index if loop.depth == 1 else None
        if stop_index:
            self._failure_label = end_label

        masked_start = start
        if not loop.inner_loops:
            masked_start = ops.add(start, ops.bitwise_and(ops.subtract(stop, start), make_constant(-lanes, INT64)))
            for first_index in emit_loop(builder, start.name, masked_start.name, lanes):
                self._emit_vector(loop, to_value(first_index), variables, lanes)
        for first_index in emit_loop(builder, masked_start.name, stop.name, lanes):
            active_count = ops.minimum(ops.subtract(stop, to_value(first_index)), lanes)
            self._emit_vector(loop, to_value(first_index), variables, active_count.name)
        if stop_index:
            stop_index.store(stop)
        builder.jump(end_label)

        builder.emit_label(end_label)
        stop = stop_index.load() if stop_index else stop
        vectors = {carried: variable.load() for carried, variable in variables.items()}
        return combine_lanes(self._scope, loop, vectors, initials, start, stop)

    def _emit_vector(
        self, loop: Loop, first_index: Value, variables: Mapping[Carried, Variable], active_count: Int
    ) -> None:
        assert loop.first_index is not None
        if self._stop_index and loop.depth == 1:
            self._stop_index.store(first_index)
        self._lanes = loop.lanes
        self._mask = None if active_count == loop.lanes else create_mask(self._ops, active_count, loop.lanes)
        self._last_lane = to_value(self._builder.add(active_count, -1))
        with self._scope.enter_branch():
            self._scope.define(loop.first_index, first_index)
            indices = self._ops.add(self._builder.splat(first_index, loop.lanes), make_lane_numbers(INT64, loop.lanes))
            self._scope.define(loop.index, indices)
            self._emit_iteration(loop, variables, set(variables))
        self._lanes, self._mask = 1, None


def list_invariant_values(scope: NestScope, loop: Loop) -> list[Node]:
    """Return the values from outside `loop` that its iterations use."""
    roots = [*list_used_values(loop.body), *(carried.next for carried in loop.carried)]
    depths = scope.nest.values.depths
    return find_boundary([*roots, *filter(None, [loop.exit_condition])], lambda node: depths[node] < loop.depth)


def prepare_loop(scope: NestScope, loop: Loop) -> None:
    """Emit the values and the pointers that do not change in `loop`."""
    for node in list_invariant_values(scope, loop):
        scope.evaluate(node)
    for access in list_accesses(loop.body):
        scope.get_pointer(access.array)


def evaluate_initials(scope: NestScope, loop: Loop) -> dict[Carried, Value]:
    return {
        carried: scope.evaluate(carried.initial) if carried.initial else make_constant(0, carried.value.dtype)
        for carried in loop.carried
    }
