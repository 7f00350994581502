"""The translation of a control-flow graph into nested `If` and `Loop` nodes, by abstract interpretation."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.errors import append_source_location
from netbuilder.extend.operators import evaluate_condition
from netbuilder.extend.program_ir import (
    Apply,
    ConditionalBranch,
    ControlFlowGraph,
    Fork,
    LoopHeader,
    compute_liveness,
    demangle_name,
    encode_slot_mask,
)
from netbuilder.extend.tensor_ir import BOOL, INT64, Untraceable, get_active_graph, primitives
from netbuilder.extend.tracing import Tracer, to_tracer
from netbuilder.extend.values import get_value_type

from .builder import GraphBuilder, make_value_info
from .calls import PathFailure, is_needed, translate_call
from .diagnostics import Diagnostics
from .errors import ExportError
from .states import FAILED_STATE, State, TypedSlot, Version, collect_typed_slots
from .subgraphs import CarriedValue, SubgraphSignature, join_carried_values

_MAX_VERSIONS_PER_PC = 64
_MAX_BRANCH_DEPTH = 12  # protobuf parses about 30 levels of graphs, so deeper branches are emitted in sequence
_MAX_LOOP_DEPTH = 32  # deeper loop nests are rejected without tracing
NESTING_MESSAGE = "the program's loops and steps are nested too deeply for an ONNX model"


class _Poison:
    """The result of an operator that cannot be exported."""


_POISON = _Poison()


class _LoopBody(NamedTuple):
    """One traced iteration of a loop."""

    builder: GraphBuilder
    input_names: list[str]  # of the values that are carried into the iteration
    end_state: State
    carried_values: dict[TypedSlot, CarriedValue]  # those of the inputs, followed by those that only exits have


class Translator:
    """Interprets a CFG on concrete values and tracers, and emits the computations that depend on the inputs."""

    def __init__(self, cfg: ControlFlowGraph, output_slots: Sequence[int]) -> None:
        loops = (instruction.loop for instruction in cfg.instructions if isinstance(instruction, LoopHeader))
        if any(loop and len(loop.list_enclosing_loops()) > _MAX_LOOP_DEPTH for loop in loops):
            raise ExportError(NESTING_MESSAGE)
        self.live_masks = compute_liveness(cfg, encode_slot_mask(output_slots), is_needed)
        self.diagnostics = Diagnostics()
        self.last_failure = "it never ends"  # why the most recently abandoned path has no result
        self._cfg = cfg
        self._output_slots = output_slots
        self._constants = dict(cfg.constants)
        self._versions: dict[tuple[int, frozenset[TypedSlot]], Version] = {}
        self._version_counts: Counter[int] = Counter()
        self._typed_slot_cache: dict[int, tuple[Any, TypedSlot]] = {}  # for each slot, its last value and its type
        reachable = [cfg.instructions[pc] for pc in cfg.list_reachable_pcs()]
        predecessor_counts = Counter(target for instruction in reachable for target in instruction.targets)
        self._join_pcs = sorted(pc for pc, count in predecessor_counts.items() if count > 1)
        for instruction in reachable:
            if isinstance(instruction, Fork):
                self.diagnostics.report_unsupported("A concurrent step or a reporter", "it starts threads")
            if not isinstance(instruction, Apply) or instruction.call.operator.traceable:
                continue
            if self._is_needed(instruction):
                self._report_call(instruction, "it has effects or state outside the model")

    def _is_needed(self, instruction: Apply) -> bool:
        return is_needed(instruction, self.live_masks[instruction.targets[0]])

    def _report_call(self, instruction: Apply, reason: str) -> None:
        self.diagnostics.report_unsupported(instruction.call.title, reason, instruction.call.source_location)

    def translate_program(self, initial_values: Mapping[int, Any], builder: GraphBuilder) -> State:
        """Translate the whole CFG from the `initial_values` of its slots, and return the state at its exit."""
        # Slots that are never written are constants, which states do not contain.
        mutable_slots = {slot for instruction in self._cfg.instructions for slot in instruction.writes}
        mutable_slots.update(self._output_slots)
        self._constants |= {slot: value for slot, value in initial_values.items() if slot not in mutable_slots}
        return self._translate_span(self._create_state(0, initial_values), range(len(self._cfg.instructions)), builder)

    def _create_state(self, pc: int, slot_values: Mapping[int, Any]) -> State:
        values = {
            self._get_typed_slot(slot, value): value
            for slot, value in slot_values.items()
            if self.live_masks[pc] >> slot & 1 and value is not None and slot not in self._constants
        }
        version = self._get_version(pc, frozenset(values))
        return State(frozenset([version]), np.int64(version.id), values)

    def _get_typed_slot(self, slot: int, value: Any) -> TypedSlot:
        cache = self._typed_slot_cache
        if slot not in cache or cache[slot][0] is not value:
            cache[slot] = value, TypedSlot(slot, get_value_type(value).layout)
        return cache[slot][1]

    def _get_version(self, pc: int, typed_slots: frozenset[TypedSlot]) -> Version:
        key = (pc, typed_slots)
        if key not in self._versions:
            self._versions[key] = Version(pc, len(self._versions), typed_slots)
            self._version_counts[pc] += 1
            if self._version_counts[pc] > _MAX_VERSIONS_PER_PC:
                raise ExportError(
                    f"the types of {self._format_polymorphic_blobs(pc)} keep changing, in more than "
                    f"{_MAX_VERSIONS_PER_PC} combinations; give each blob one type"
                )
        return self._versions[key]

    def _format_polymorphic_blobs(self, pc: int) -> str:
        slot_sets = [version.typed_slots for version in self._versions.values() if version.pc == pc]
        slots = {slot for slot, _ in frozenset.union(*slot_sets) - frozenset.intersection(*slot_sets)}
        return ", ".join(sorted(repr(demangle_name(self._cfg.blob_names[slot])) for slot in slots))

    def _translate_span(self, state: State, span: range, builder: GraphBuilder, may_branch: bool = True) -> State:
        """Advance until every version has left `span`. Without `may_branch`, stop where an `If` would be needed."""
        while pending := [version for version in state.versions if version.pc in span]:
            earliest = min(pending)
            pc = earliest.pc
            is_loop = isinstance(self._cfg.instructions[pc], LoopHeader)
            next_versions = {version for version in pending if version.pc == pc} if is_loop else {earliest}
            if next_versions != state.versions:
                if not may_branch:
                    break
                state = self._emit_if(state, next_versions, range(pc, span.stop), builder)
            elif is_loop:
                state = self._emit_loop(state, pc, builder)
            else:
                state = self._translate_instruction(state, pc, builder)
        return state

    def _translate_instruction(self, state: State, pc: int, builder: GraphBuilder) -> State:
        instruction = self._cfg.instructions[pc]
        slot_values = {typed_slot.slot: value for typed_slot, value in state.values.items()}
        inputs = [slot_values.get(slot, self._constants.get(slot)) for slot in instruction.reads]
        try:
            if isinstance(instruction, ConditionalBranch):
                return self._translate_branch(instruction, inputs[0], slot_values, builder)
            if isinstance(instruction, Apply) and self._is_needed(instruction):
                results = self._translate_apply(instruction, inputs, builder)
                slot_values.update(zip(instruction.writes, results, strict=True))
        except PathFailure as failure:
            self.last_failure = str(failure)
            return FAILED_STATE
        return self._create_state(instruction.targets[0], slot_values)

    def _translate_apply(self, instruction: Apply, inputs: list[Any], builder: GraphBuilder) -> Sequence[Any]:
        """Return the results of an operator. The state of its random stream, if any, is the last input and result."""
        call = instruction.call
        try:
            if call.operator.traceable and not any(value is _POISON for value in inputs):
                results = translate_call(instruction, inputs, self.live_masks[instruction.targets[0]], builder)
                if call.stream and to_tracer(results[-1]).node is not to_tracer(inputs[-1]).node:
                    self._report_call(instruction, "it draws random numbers, and a model keeps no state")
                return results
        except Untraceable as error:
            self._report_call(instruction, str(error))
        poisoned_results: list[Any] = [_POISON] * len(instruction.writes)
        if call.stream:
            poisoned_results[-1] = inputs[-1]
        return poisoned_results

    def _translate_branch(
        self, branch: ConditionalBranch, value: Any, slot_values: Mapping[int, Any], builder: GraphBuilder
    ) -> State:
        """Return a state with the versions of both successors, or of one if the condition `value` is constant."""
        graph = get_active_graph()
        if value is _POISON:  # both successors are translated, to find further errors
            value = Tracer(graph.add_input(BOOL, ()))
            builder.bind_input(value.node, builder.emit_constant(False, BOOL))
        graph.guards.clear()
        try:
            condition = to_tracer(False if value is None and branch.unset_is_false else evaluate_condition(value))
        except TypeError as error:
            raise PathFailure(append_source_location(branch.source_location, str(error))) from None
        for guard in list(graph.guards):
            builder.emit_guard(guard, f"check of the condition at {branch.source_location}")
        if condition.node.primitive is primitives.CONSTANT:
            return self._create_state(branch.targets[bool(condition.node.params.value)], slot_values)

        false_state, true_state = (self._create_state(target, slot_values) for target in branch.targets)
        if false_state.versions == true_state.versions:
            return true_state
        selector = np.where(condition, true_state.selector, false_state.selector)
        return State(false_state.versions | true_state.versions, selector, {**false_state.values, **true_state.values})

    def _emit_if(self, state: State, then_versions: set[Version], span: range, builder: GraphBuilder) -> State:
        """Emit an `If` that advances `then_versions` to the next of the other versions, and those to where they end."""
        condition = state.build_version_test(then_versions)
        else_versions = state.versions - then_versions
        builder.emit_compact(to_tracer(state.selector).node)
        may_nest = builder.depth < _MAX_BRANCH_DEPTH

        then_builder = builder.create_child()
        then_span = range(span.start, self._find_then_stop(else_versions, span))
        then_state = self._translate_span(state.restrict_versions(then_versions), then_span, then_builder, may_nest)
        if not then_state.versions:
            builder.emit_guard((~Tracer(condition)).node, self.last_failure)
            return state.restrict_versions(else_versions)

        else_builder = builder.create_child()
        join_pc = min((version.pc for version in then_state.versions if version.pc in span), default=span.stop)
        else_span = range(span.start, join_pc)
        else_state = self._translate_span(state.restrict_versions(else_versions), else_span, else_builder, may_nest)
        if not else_state.versions:
            builder.emit_guard(condition, self.last_failure)

        carried_values = join_carried_values([then_state, else_state], builder)
        signature = SubgraphSignature(then_state.versions | else_state.versions, carried_values)
        branches = [
            (then_builder, signature.emit_values(then_state, then_builder)),
            (else_builder, signature.emit_values(else_state, else_builder)),
        ]
        has_guards = bool(then_builder.guard_token or else_builder.guard_token)
        graphs = []
        for branch_builder, values in branches:
            outputs = list(zip(values, signature.nodes, strict=True))
            if has_guards:  # the guard token is an extra output
                outputs.append((branch_builder.emit_guard_token(), to_tracer(True).node))
            graphs.append(branch_builder.build_subgraph([], outputs))
        test = builder.add_guard_dependency(builder.emit_full(condition))
        results = builder.emit_multi_output("If", [test], len(outputs), then_branch=graphs[0], else_branch=graphs[1])
        if has_guards:
            builder.guard_token = results.pop()
        return signature.bind_values(results, builder)

    def _find_then_stop(self, else_versions: Collection[Version], span: range) -> int:
        """Return the pc at which the versions at the start of `span` may merge with one of `else_versions`."""
        stops = [version.pc for version in else_versions if version.pc in span]
        if span.start in stops:  # the same code for other types, which may become equal at the next join point
            stops = [pc for pc in (*stops, *self._join_pcs) if pc > span.start]
        return min([*stops, span.stop])

    def _trace_loop_body(self, state: State, header_pc: int, builder: GraphBuilder) -> _LoopBody:
        """Trace an iteration repeatedly, until the versions and the sizes at the loop header reach a fixed point."""
        header = self._cfg.instructions[header_pc]
        assert header.loop
        body_span = range(header_pc + 1, header.loop.end_pc)
        written_slots = {slot for pc in (header_pc, *body_span) for slot in self._cfg.instructions[pc].writes}
        versions = state.versions
        carried_values = join_carried_values([state], builder)
        for typed_slot, carried in carried_values.items():
            if typed_slot.slot in written_slots and typed_slot.layout.is_traceable:
                carried_values[typed_slot] = carried._replace(invariant=None)

        while True:
            body_builder = builder.create_child()
            signature = SubgraphSignature(versions, carried_values)
            input_names = [builder.context.allocate_name("carried") for _ in signature.nodes]
            entry_state = signature.bind_values(input_names, body_builder).move_to_pc(header.targets[0])
            end_state = self._translate_span(entry_state, body_span, body_builder)
            back_edge_versions = {version for version in end_state.versions if version.pc == header_pc}
            widened = join_carried_values([end_state], builder, carried_values)
            is_unchanged = all(widened[typed_slot] is carried for typed_slot, carried in carried_values.items())
            if is_unchanged and back_edge_versions <= versions:
                return _LoopBody(body_builder, input_names, end_state, widened)
            versions |= back_edge_versions
            header_slots = collect_typed_slots(versions)
            carried_values = {key: carried for key, carried in widened.items() if key in header_slots}

    def _emit_loop(self, state: State, header_pc: int, builder: GraphBuilder) -> State:
        body = self._trace_loop_body(state, header_pc, builder)
        back_edge_versions = {version for version in body.end_state.versions if version.pc == header_pc}
        exit_versions = body.end_state.versions - back_edge_versions
        if not exit_versions:
            loop = self._cfg.instructions[header_pc].loop
            if loop and back_edge_versions:
                self.last_failure = f"the loop {loop.name!r} never ends"
            return FAILED_STATE

        signature = SubgraphSignature(exit_versions, body.carried_values)
        allocate_name = builder.context.allocate_name
        exit_only_names = [allocate_name("carried") for _ in signature.nodes[len(body.input_names) :]]
        bool_node = to_tracer(True).node
        inputs = [
            make_value_info(allocate_name("iteration"), to_tracer(0).node),
            make_value_info(allocate_name("condition"), bool_node),
            *map(make_value_info, body.input_names + exit_only_names, signature.nodes),
        ]
        outputs = list(zip(signature.emit_values(body.end_state, body.builder), signature.nodes, strict=True))
        continues = body.builder.emit_full(body.end_state.build_version_test(back_edge_versions))
        graph = body.builder.build_subgraph(
            inputs, [(body.builder.add_guard_dependency(continues), bool_node), *outputs]
        )

        operands = ["", builder.emit_guard_token(), *signature.emit_values(state, builder)]  # with no trip count
        results = builder.emit_multi_output("Loop", operands, len(signature.nodes), body=graph)
        if body.builder.guard_token:  # the loop must run even if only its guards are needed
            builder.guard_token = builder.emit("GreaterOrEqual", results[0], builder.emit_constant(0, INT64))
        return signature.bind_values(results, builder)
