"""Control-flow recovery: converts steps with stop blobs, and `If`, `While` and `Do`, to structured statements.

Staged code exits blocks by setting *exit flags*, which are stop blobs that no operator reads. Each becomes a jump if
Python has such a jump, and otherwise stays a blob.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from netbuilder.extend.program_ir import is_loop_step
from netbuilder.operators import Trait

from .counted_loops import recover_ranges
from .jump_elimination import build_branch, build_loop, build_single_iteration, iter_multilevel_jump_labels
from .operator_properties import get_do_bindings, get_scalar_constant, reuses_workspace
from .outline import NetOutline, Op, Outline, OutlinePart, StepOutline, iter_operators, iter_steps
from .statements import If, Jump, Label, Range, Statement, Step, find_reaching_definition, iter_writes

# A larger set of assigned blobs is dropped at a loop instead of being copied, which would take quadratic time.
_MAX_TRACKED_ASSIGNMENTS = 1000
_MILLISECONDS_PER_SECOND = 1000


class StructuredProgram(NamedTuple):
    """The result of control-flow recovery."""

    body: list[Statement]
    temporaries: set[str]  # blobs that may be renamed


class _BlobTest(NamedTuple):
    """A condition that is the bool `blob`, or its negation."""

    blob: str
    is_negated: bool


def recover_control_flow(outline: Outline) -> StructuredProgram:
    """Return `outline` as statements, with ranges for its counted loops."""
    ops = list(iter_operators(*outline.parts))
    exit_flags = _find_exit_flags(outline, ops)
    while True:
        converter = _StatementConverter(outline, ops, exit_flags)
        body = [statement for part in outline.parts for statement in converter.convert_part(part)]
        rejected_flags = exit_flags & {*converter.rejected_flags, *iter_multilevel_jump_labels(body)}
        if not rejected_flags:
            recover_ranges(body, converter.temporaries)
            return StructuredProgram(body, converter.temporaries)
        exit_flags -= rejected_flags


def _find_exit_flags(outline: Outline, ops: list[Op]) -> set[str]:
    """Return the temporaries that are the stop blob of exactly one sequential step, and that no operator reads."""
    steps = list(iter_steps(*outline.parts))
    step_counts = Counter(step.stop_blob for step in steps)
    stop_blobs = {step.stop_blob for step in steps if step.stop_blob and not step.is_parallel}
    exit_flags = {blob for blob in stop_blobs if step_counts[blob] == 1 and blob in outline.temporaries}
    exit_flags.difference_update(name for op in ops for name in op.inputs)
    return exit_flags


class _StatementConverter:
    """One attempt at the conversion. It is valid if none of `exit_flags` ends up in `rejected_flags`."""

    def __init__(self, outline: Outline, ops: list[Op], exit_flags: set[str]) -> None:
        self.temporaries = set(outline.temporaries)
        self.rejected_flags: set[object] = set()
        self._exit_flags = exit_flags
        self._write_counts = Counter(name for op in ops for name in op.outputs)
        self._enclosing_stop_blobs: list[str] = []  # the innermost last; "" for a loop without one
        self._assigned_blobs: set[str] = set()  # definitely assigned at the current statement
        self._is_concurrent = False  # whether other threads run beside the current statement
        self._is_shared_by_instances = False  # whether concurrent instances run it in one workspace
        # The nets of `Do` operators cannot be inlined if their workspaces are observable.
        self._keeps_nested_nets = any(op.type == "HasScope" or (op.type == "Do" and reuses_workspace(op)) for op in ops)

    def convert_part(self, part: OutlinePart) -> list[Statement]:
        if isinstance(part, NetOutline):
            return self._convert_net(part, {})
        has_workspace = part.proto.create_workspace
        outer_assigned_blobs = set(self._assigned_blobs) if has_workspace else None
        was_concurrent = self._is_concurrent
        was_shared_by_instances = self._is_shared_by_instances
        if part.reporters or part.report_net:
            self._is_concurrent = True
        if has_workspace:
            self._is_shared_by_instances = False

        body = self._add_reporters(part, self._convert_step(part))

        if outer_assigned_blobs is not None:
            self._assigned_blobs = outer_assigned_blobs
        self._is_concurrent = was_concurrent
        self._is_shared_by_instances = was_shared_by_instances
        if has_workspace:
            return [Step(part.proto.name, {"create_workspace": True}, body, part.heading)]
        if part.heading and body:
            return [Step(part.proto.name, {}, body, part.heading)]
        return body

    def _add_reporters(self, step: StepOutline, body: list[Statement]) -> list[Statement]:
        intervals: list[tuple[OutlinePart, int]] = [(part, part.proto.run_every_ms) for part in step.reporters]
        if step.report_net:
            intervals.append((step.report_net, _MILLISECONDS_PER_SECOND * step.proto.report_interval))
        if not intervals:
            return body
        reporters = [
            Step(part.proto.name, {"run_every_ms": interval_ms}, self.convert_part(part))
            for part, interval_ms in intervals
        ]
        return [Step(step.proto.name, {}, [Step("body", {}, body), *reporters])]

    def _convert_children(self, step: StepOutline) -> list[list[Statement]]:
        """Return the statements of each segment of `step`. The stop blob is tested after each segment."""
        if not step.is_parallel:
            return [self.convert_part(child) for child in step.children]
        assigned_blobs = self._assigned_blobs
        was_concurrent = self._is_concurrent
        was_shared_by_instances = self._is_shared_by_instances
        self._is_concurrent = True
        options: dict[str, Any] = {"concurrent_substeps": True}
        if step.instance_count > 1:
            # The instances would share the exit flags of Python statements, unless each has a workspace.
            self._is_shared_by_instances = True
            options["num_concurrent_instances"] = step.instance_count

        threads: list[Statement] = []
        for child in step.children:
            self._assigned_blobs = set(assigned_blobs)
            body = self.convert_part(child)
            is_single_step = len(body) == 1 and isinstance(body[0], Step)
            threads.append(body[0] if is_single_step else Step(child.proto.name, {}, body))

        self._assigned_blobs = assigned_blobs
        self._is_concurrent = was_concurrent
        self._is_shared_by_instances = was_shared_by_instances
        return [[Step(step.proto.name, options, threads)]]

    def _convert_step(self, step: StepOutline) -> list[Statement]:
        """Convert the children of `step`, with its loop and its stop blob."""
        stop_blob = step.stop_blob
        is_loop = is_loop_step(step.proto)
        if stop_blob is None and not is_loop:
            return [statement for segment in self._convert_children(step) for statement in segment]

        is_tracked = len(self._assigned_blobs) < _MAX_TRACKED_ASSIGNMENTS
        entry_assigned_blobs = set(self._assigned_blobs) if is_tracked else set()
        must_stay_step = self._must_stay_step(step)
        self._enclosing_stop_blobs.append(stop_blob or "")
        segments = self._convert_children(step)
        self._enclosing_stop_blobs.pop()
        self._assigned_blobs = entry_assigned_blobs

        if must_stay_step:
            self.rejected_flags.add(stop_blob)
            fields = ("num_iter", "should_stop_blob", "only_once")
            options = {field: getattr(step.proto, field) for field in fields if step.proto.HasField(field)}
            return [Step(step.proto.name, options, [Step("child", {}, segment) for segment in segments])]

        label = stop_blob if stop_blob in self._exit_flags else object()
        body: list[Statement] = []
        for index, segment in enumerate(segments):
            body += segment
            if stop_blob is not None:
                body += self._build_stop_test(segment, stop_blob, label, is_first=index == 0)
        if not is_loop:
            return build_single_iteration(label, body)
        return build_loop(label, body, Range(None, 0, step.proto.num_iter) if stop_blob is None else None)

    def _must_stay_step(self, step: StepOutline) -> bool:
        """Return whether no Python statement has the semantics of the loop or the stop blob of `step`."""
        stop_blob = step.stop_blob
        if self._is_shared_by_instances:
            return True
        if stop_blob is None:
            return False
        if stop_blob not in self._assigned_blobs and stop_blob not in _find_initial_writes(step):
            return True  # it may be tested while it has no value
        if not self._is_concurrent:
            return False
        own_write_count = sum(stop_blob in op.outputs for op in iter_operators(step))
        return self._write_counts[stop_blob] > own_write_count  # another thread may set it

    def _build_stop_test(
        self, segment: list[Statement], stop_blob: str, label: Label, is_first: bool
    ) -> list[Statement]:
        """Return the test of `stop_blob` after `segment`, or nothing if the blob is known to be false."""
        is_exit_flag = stop_blob in self._exit_flags
        may_be_true_on_entry = is_first and not is_exit_flag
        if not may_be_true_on_entry and stop_blob not in iter_writes(segment):
            return []
        test = _simplify_test(segment, stop_blob, known_false_blob=None if is_first else stop_blob)
        if isinstance(test, bool):
            return [Jump(label)] if test else []
        if self._is_concurrent or is_exit_flag:
            test = _BlobTest(stop_blob, is_negated=False)
        return [If(test.blob, [Jump(label)], is_negated=test.is_negated)]

    def _convert_net(self, net: NetOutline, renames: Mapping[str, str]) -> list[Statement]:
        body: list[Statement] = []
        set_flags: set[str] = set()
        inlines_nested_nets = not (self._keeps_nested_nets or self._is_shared_by_instances)
        for op in net.ops:
            if renames:
                op = _rename_blobs(op, renames)
            if op.has_trait(Trait.LITERAL) and op.outputs[0] in self._exit_flags:
                if get_scalar_constant(op):
                    set_flags.update(op.outputs)
            elif op.nets and inlines_nested_nets and op.has_trait(Trait.CONTROL_FLOW):
                assigned_blobs = set(self._assigned_blobs)
                body += self._convert_control_operator(op, renames)
                self._assigned_blobs = assigned_blobs
            else:
                body.append(op)
                if op.has_trait(Trait.UNSETS_OUTPUTS):
                    self._assigned_blobs.difference_update(op.outputs)
                else:
                    self._assigned_blobs.update(op.outputs)
        return body + self._build_exit_jump(set_flags)

    def _build_exit_jump(self, set_flags: set[str]) -> list[Statement]:
        """Return the jump after a net that has set `set_flags`, or nothing.

        Execution exits the enclosing blocks from the innermost outwards, for as long as their flags are set.
        """
        exited_flags = []
        for stop_blob in reversed(self._enclosing_stop_blobs):
            if stop_blob not in set_flags:
                break
            exited_flags.append(stop_blob)
        self.rejected_flags.update(set_flags.difference(exited_flags))
        return [Jump(exited_flags[-1])] if exited_flags else []

    def _convert_control_operator(self, op: Op, renames: Mapping[str, str]) -> list[Statement]:
        def convert_nested_net(name: str) -> list[Statement]:
            return self._convert_net(op.nets[name], renames) if name in op.nets else []

        if op.type == "Do":
            return self._inline_do(op)
        if op.type == "If":
            return build_branch(op.inputs[0], convert_nested_net("then_net"), convert_nested_net("else_net"))
        exit_test = If(op.inputs[0], [Jump(op)], is_negated=True)
        return build_loop(op, [*convert_nested_net("cond_net"), exit_test, *convert_nested_net("loop_net")])

    def _inline_do(self, op: Op) -> list[Statement]:
        """Return the statements of the net of a `Do`. Its local blobs become temporaries with unique names."""
        net = op.nets["net"]
        bindings = get_do_bindings(op)
        inner_names = {name for inner in iter_operators(net) for name in (*inner.inputs, *inner.outputs)}
        local_renames = {name: f"{name} of {op.origin}" for name in inner_names - bindings.keys()}
        self.temporaries.update(local_renames.values())
        return self._convert_net(net, local_renames | bindings)


def _rename_blobs(op: Op, renames: Mapping[str, str]) -> Op:
    inputs = tuple(renames.get(name, name) for name in op.inputs)
    outputs = tuple(renames.get(name, name) for name in op.outputs)
    return dataclasses.replace(op, inputs=inputs, outputs=outputs)


def _simplify_test(body: list[Statement], blob: str, known_false_blob: str | None) -> bool | _BlobTest:
    """Return the value of the bool `blob` after `body`, or else a test of the earliest blob that determines it.

    `known_false_blob` is false at the start of `body`.
    """
    unsimplified_test = _BlobTest(blob, is_negated=False)
    op = find_reaching_definition(body, blob)
    if op is None:
        is_still_false = blob == known_false_blob and blob not in iter_writes(body)
        return False if is_still_false else unsimplified_test
    value = get_scalar_constant(op)
    if isinstance(value, bool):
        return value
    if op.type not in ("Or", "Not", "Copy"):
        return unsimplified_test

    index = body.index(op)
    operands = [_simplify_test(body[:index], name, known_false_blob) for name in op.inputs]
    if op.type == "Or":
        if True in operands:
            return True
        operands = [operand for operand in operands if operand is not False] or [False]
    negates = op.type == "Not"
    match operands:
        case [bool(operand_value)]:
            return operand_value != negates
        case [_BlobTest(source, is_negated)] if source not in iter_writes(body[index:]):
            return _BlobTest(source, is_negated != negates)
    return unsimplified_test


def _find_initial_writes(part: OutlinePart) -> set[str]:
    """Return the blobs that are definitely assigned before a step first tests its stop blob."""
    if isinstance(part, NetOutline):
        ops = (op for op in part.ops if not op.nets and not op.has_trait(Trait.UNSETS_OUTPUTS))
        return {name for op in ops for name in op.outputs}
    if not part.children:
        return set()
    first_child = part.children[0]
    if isinstance(first_child, StepOutline) and (first_child.proto.create_workspace or is_loop_step(first_child.proto)):
        return set()
    return _find_initial_writes(first_child)
