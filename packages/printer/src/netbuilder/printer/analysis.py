"""`analyze`: a path-sensitive definite-assignment analysis, and the detection of write races."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from typing import Any

from netbuilder.errors import BuildError, translate_recursion_error
from netbuilder.extend.building import Blob, get_blob_name
from netbuilder.extend.program_ir import is_loop_step
from netbuilder.operators import Trait

from .decision_diagrams import FALSE, TRUE, Condition, DecisionDiagram
from .operator_properties import get_do_bindings, get_scalar_constant, reuses_workspace
from .outline import NetOutline, Op, OutlinePart, StepOutline, build_outline, iter_operators

_EXTERNAL_BLOB_PREFIX = "distributed_ctx_init"  # in plans from Caffe2, such blobs are defined outside the program


@translate_recursion_error()
def analyze(obj: Any, fed: Iterable[Blob] = ()) -> None:
    """Raise `BuildError` for the first error in the program `obj`, without running it. `fed` are its input blobs.

    Reads of blobs that are undefined on some path are reported before races. Each loop is assumed to run at least once.
    """
    outline = build_outline(obj)
    analyzer = _Analyzer(DecisionDiagram(), TRUE)
    analyzer.is_defined.update(dict.fromkeys([*outline.captured, *map(get_blob_name, fed)], TRUE))
    for part in outline.parts:
        analyzer.visit_part(part)
    if analyzer.race_messages:
        raise BuildError(analyzer.race_messages[0])


class _Analyzer:
    """An abstract interpreter whose values are the conditions under which blobs are defined, and are true."""

    def __init__(self, diagram: DecisionDiagram, path_condition: Condition) -> None:
        self.race_messages: list[str] = []
        self.is_defined: ChainMap[str, Condition] = ChainMap()  # one map for each workspace or thread
        self._diagram = diagram
        self._path_condition = path_condition  # under which the current operator runs
        self._is_true: dict[str, Condition] = {}
        self._unsynchronized_writes: set[str] = set()  # of the current thread

    def visit_part(self, part: OutlinePart) -> None:
        if isinstance(part, NetOutline):
            for op in part.ops:
                self._visit_operator(op)
        elif part.proto.create_workspace:
            self._visit_child_workspace(part)
        else:
            self._visit_step(part)

    def _visit_child_workspace(self, step: StepOutline) -> None:
        outer_definitions = self.is_defined
        self.is_defined = outer_definitions.new_child()
        self._visit_step(step)
        inner_definitions = self.is_defined.maps[0]
        self.is_defined = outer_definitions
        for name, condition in inner_definitions.items():
            if name in outer_definitions:
                outer_definitions[name] = condition
            else:
                self._unsynchronized_writes.discard(name)  # it is private to the child workspace

    def _visit_step(self, step: StepOutline) -> None:
        entry_condition = self._path_condition
        is_loop = is_loop_step(step.proto)
        if is_loop:
            self._invalidate_values(step)
        if step.is_parallel:
            self._visit_threads(step.children, step.instance_count)
            self._apply_stop_test(step.stop_blob)
        else:
            for child in step.children:
                self.visit_part(child)
                self._apply_stop_test(step.stop_blob)
        if step.stop_blob is not None and step.stop_blob not in self.is_defined:
            raise _make_error(f"Blob undefined: {step.stop_blob}", f"step {step.proto.name!r}")
        self._path_condition = entry_condition
        if is_loop:
            self._exit_loop(step)
        for reporter in step.reporters:
            self.visit_part(reporter)
        if step.report_net:
            self.visit_part(step.report_net)

    def _apply_stop_test(self, stop_blob: str | None) -> None:
        """Restrict the path condition to the paths on which the step continues."""
        if stop_blob is not None and stop_blob in self.is_defined:
            is_stopped = self._diagram.build_and(self.is_defined[stop_blob], self._get_truth(stop_blob))
            self._path_condition = self._diagram.build_and(self._path_condition, self._diagram.build_not(is_stopped))

    def _invalidate_values(self, *parts: OutlinePart) -> None:
        """Mark the truth values of the blobs that `parts` write as unknown."""
        for op in iter_operators(*parts):
            for name in op.outputs:
                self._is_true.pop(name, None)

    def _exit_loop(self, *parts: OutlinePart) -> None:
        """Assume that some iteration of the loop `parts` has defined each blob that it writes."""
        self._invalidate_values(*parts)
        for name in {name for op in iter_operators(*parts) for name in op.outputs}:
            if name in self.is_defined:
                self.is_defined[name] = self._diagram.build_or(self._path_condition, self.is_defined[name])

    def _visit_threads(self, threads: Sequence[OutlinePart], instance_count: int) -> None:
        outer_definitions = self.is_defined
        outer_writes = self._unsynchronized_writes
        new_definitions: dict[str, Condition] = {}
        writer_counts: Counter[str] = Counter()
        for thread in threads:
            if len(threads) > 1:
                self._invalidate_values(*threads)
            self.is_defined = outer_definitions.new_child()
            self._unsynchronized_writes = set()
            self.visit_part(thread)
            writer_counts.update(dict.fromkeys(self._unsynchronized_writes, instance_count))
            new_definitions.update(self.is_defined.maps[0])

        racing_names = sorted(name for name, count in writer_counts.items() if count > 1)
        self._report_race("created", [name for name in racing_names if name not in outer_definitions])
        self._report_race("written", [name for name in racing_names if name in outer_definitions])
        self.is_defined = outer_definitions
        self.is_defined.update(new_definitions)
        self._unsynchronized_writes = outer_writes | set(writer_counts)

    def _report_race(self, verb: str, names: Sequence[str]) -> None:
        if names:
            self.race_messages.append(f"Error: Blobs {verb} by multiple parallel steps: {', '.join(names)}")

    def _visit_operator(self, op: Op) -> None:
        if op.type == "If":
            self._visit_if(op)
        elif op.type == "While":
            self._visit_while(op)
        elif op.type == "Do":
            self._visit_do(op)
        else:
            accepts_undefined_inputs = op.definition and op.definition.takes == "unset"
            if not accepts_undefined_inputs:
                self._check_reads(op.inputs, op)
            self._record_writes(op)

    def _visit_if(self, op: Op) -> None:
        self._check_reads(op.inputs[:1], op)
        entry_condition = self._path_condition
        test = self._get_truth(op.inputs[0])
        for net_name, branch_condition in (("then_net", test), ("else_net", self._diagram.build_not(test))):
            self._path_condition = self._diagram.build_and(entry_condition, branch_condition)
            if net_name in op.nets:
                self.visit_part(op.nets[net_name])
        self._path_condition = entry_condition

    def _visit_while(self, op: Op) -> None:
        nets = [op.nets[name] for name in ("cond_net", "loop_net") if name in op.nets]
        self._invalidate_values(*nets)
        for net in nets:
            self.visit_part(net)
        self._check_reads(op.inputs[:1], op)
        self._exit_loop(*nets)

    def _visit_do(self, op: Op) -> None:
        self._check_reads(op.inputs[-1:], op)
        net = op.nets["net"]
        bindings = get_do_bindings(op)
        inner_analyzer = _Analyzer(self._diagram, self._path_condition)
        for inner_name, outer_name in bindings.items():
            if outer_name in self.is_defined:
                inner_analyzer.is_defined[inner_name] = self.is_defined[outer_name]
        if reuses_workspace(op):
            inner_analyzer.is_defined.update({name: TRUE for inner in iter_operators(net) for name in inner.inputs})
        inner_analyzer.visit_part(net)
        for inner_name in inner_analyzer._unsynchronized_writes.intersection(bindings):
            outer_name = bindings[inner_name]
            self.is_defined[outer_name] = inner_analyzer.is_defined[inner_name]
            self._unsynchronized_writes.add(outer_name)
            self._is_true.pop(outer_name, None)

    def _check_reads(self, names: Sequence[str], op: Op) -> None:
        for name in names:
            if name.startswith(_EXTERNAL_BLOB_PREFIX):
                continue
            if name not in self.is_defined:
                raise _make_error(f"Blob undefined: {name}", op.proto.debug_info)
            reads_undefined = self._diagram.build_select(self.is_defined[name], FALSE, self._path_condition)
            if reads_undefined != FALSE:
                raise _make_error(f"Blob undefined on some paths: {name} is set only in a branch", op.proto.debug_info)

    def _record_writes(self, op: Op) -> None:
        result_truth = self._evaluate_truth(op)
        defines_outputs = FALSE if op.has_trait(Trait.UNSETS_OUTPUTS) else TRUE
        for name in op.outputs:
            was_defined = self.is_defined.get(name, FALSE)
            self.is_defined[name] = self._diagram.build_select(self._path_condition, defines_outputs, was_defined)
            if result_truth is None:
                self._is_true.pop(name, None)
            else:
                previous_truth = result_truth if was_defined == FALSE else self._get_truth(name)
                self._is_true[name] = self._diagram.build_select(self._path_condition, result_truth, previous_truth)
        if not _has_synchronized_writes(op):
            self._unsynchronized_writes.update(op.outputs)

    def _get_truth(self, name: str) -> Condition:
        """Return the condition under which the bool blob `name` is true. An unknown one gets a new variable."""
        if name not in self._is_true:
            self._is_true[name] = self._diagram.create_variable()
        return self._is_true[name]

    def _evaluate_truth(self, op: Op) -> Condition | None:
        """Return the condition under which the result of a logical operator is true, or None for another operator."""
        if op.type == "And":
            return self._diagram.build_and(*map(self._get_truth, op.inputs))
        if op.type == "Or":
            return self._diagram.build_or(*map(self._get_truth, op.inputs))
        if op.type == "Not" or (op.type == "PyTruth" and op.arguments.get("negate")):
            return self._diagram.build_not(self._get_truth(op.inputs[0]))
        if op.type == "PyTruth" or op.has_trait(Trait.IDENTITY):
            return self._get_truth(op.inputs[0])
        value = get_scalar_constant(op)
        if isinstance(value, bool):
            return TRUE if value else FALSE
        return None


def _has_synchronized_writes(op: Op) -> bool:
    # A random operator is atomic only to protect its stream, so its outputs still race.
    is_atomic = op.definition and op.definition.atomic and not op.has_trait(Trait.USES_RANDOM_STREAM)
    return is_atomic or op.has_trait(Trait.ENQUEUES)


def _make_error(message: str, source_location: str) -> BuildError:
    error = BuildError(message)
    if source_location:
        error.add_note(f"  at {source_location}")
    return error
