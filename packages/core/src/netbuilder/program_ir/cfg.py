"""The control-flow graph: numbered instructions, so that the position of a thread is one integer, its pc.

Blobs are numbered too, by slot, and a set of slots is a bit mask.
"""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from netbuilder.operators import Trait
from netbuilder.process_state import LRUCache

from .structured import Call

_MAX_ORDINARY_COMPILE_COST = 10
_MIN_CACHE_CAPACITY = 64


@dataclasses.dataclass(eq=False)
class LoopSpan:
    """The instructions of a loop, `range(header_pc, end_pc)`."""

    name: str
    header_pc: int
    parent: "LoopSpan | None"
    end_pc: int = 0
    counter: tuple[int, int] | None = None  # for a counted loop, the slots of the count and of its bound
    counter_pc: int | None = None  # after this pc, the count includes the current iteration
    iteration_counter: int | None = None  # the slot of `structured.Loop.iteration_counter`

    def list_enclosing_loops(self) -> list["LoopSpan"]:
        """Return this loop and its ancestors, innermost first."""
        loops = [self]
        while loops[-1].parent:
            loops.append(loops[-1].parent)
        return loops


@dataclasses.dataclass(eq=False, slots=True, kw_only=True)
class Instruction:
    targets: list[int]  # the pcs of its successors
    loop: LoopSpan | None  # the innermost loop that contains it
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    is_original: bool = False  # an operator of the user's program, as opposed to an inserted or a bookkeeping one
    fallback_reason: str = ""  # why it cannot be compiled; empty if it can
    freed_slots: Sequence[Sequence[int]] = ((), ())  # for each target, the scratch slots that die on that edge


class Jump(Instruction):
    __slots__ = ()


class LoopHeader(Instruction):
    """The start of each iteration of `loop`, which is a safepoint."""

    __slots__ = ()


@dataclasses.dataclass(eq=False, slots=True, kw_only=True)
class ConditionalBranch(Instruction):
    """Continues at `targets[1]` if the slot that it reads is true, and at `targets[0]` if it is false."""

    unset_is_false: bool
    source_location: str


@dataclasses.dataclass(eq=False, slots=True, kw_only=True)
class Apply(Instruction):
    """Calls an operator."""

    call: Call
    function: Callable[..., Sequence[Any]]  # maps the values of `reads` to those of `writes`
    donatable_slots: Sequence[int]  # the slots whose buffers it may reuse
    needs_run: bool  # `function` takes the run context as the keyword `run`
    needs_lock: bool  # the operator is atomic, and another thread accesses a slot that it writes


@dataclasses.dataclass(eq=False, slots=True, kw_only=True)
class Fork(Instruction):
    """Starts threads and reporters, and waits for the threads."""

    threads: list["ControlFlowGraph"]
    reporters: list[tuple["ControlFlowGraph", float]]  # each with its interval in seconds


class SpanSummary(NamedTuple):
    """The properties of a range of instructions."""

    read_slot_mask: int  # without constants
    compile_cost: int  # in units of one ordinary operator


@dataclasses.dataclass(eq=False)
class ControlFlowGraph:
    """The instructions of one thread. The entry is pc 0, and the exit is pc `len(instructions)`."""

    instructions: list[Instruction]
    blob_names: Sequence[str]  # the blob of each slot
    constants: dict[int, Any]  # the values of the slots that never change
    scratch_mask: int = 0  # the mask of the slots that are invisible outside this graph
    live_masks: list[int] = dataclasses.field(default_factory=list)  # the live-in mask of each pc
    baseline_versions: dict[LoopSpan, list[Any]] = dataclasses.field(default_factory=dict)  # the baseline tier's code
    _span_summaries: dict[range, SpanSummary] = dataclasses.field(default_factory=dict, init=False)

    @functools.cached_property
    def compilation_cache(self) -> LRUCache[Any, Any]:
        """The runtime's compiled regions. A longer graph has more entry points, so the capacity grows with it."""
        return LRUCache(_MIN_CACHE_CAPACITY + len(self.instructions))

    def get_span_summary(self, span: range) -> SpanSummary:
        if span not in self._span_summaries:
            instructions = self.instructions[span.start : span.stop]
            read_slots = [slot for item in instructions for slot in item.reads if slot not in self.constants]
            compile_cost = sum(item.call.operator.compile_cost for item in instructions if isinstance(item, Apply))
            self._span_summaries[span] = SpanSummary(encode_slot_mask(read_slots), compile_cost)
        return self._span_summaries[span]

    @functools.cached_property
    def fallback_pcs(self) -> frozenset[int]:
        """The pcs at which native code would exit before it has run an operator."""
        pcs = {pc for pc, instruction in enumerate(self.instructions) if instruction.fallback_reason}
        headers = ((pc, item) for pc, item in enumerate(self.instructions) if isinstance(item, LoopHeader))
        return frozenset(pcs | {pc for pc, header in headers if header.targets[0] in pcs})

    @functools.cached_property
    def has_costly_operators_outside_loops(self) -> bool:
        """Whether it has operators outside loops that are unrolled over a window, which compiling slows down."""
        applies = (apply for apply in self._iter_applies() if not apply.loop)
        return any(apply.call.operator.compile_cost > _MAX_ORDINARY_COMPILE_COST for apply in applies)

    @functools.cached_property
    def branchless_counted_loops(self) -> set[LoopSpan | None]:
        """The compilable counted loops in which each iteration runs every operator."""
        bodies: dict[LoopSpan, list[Instruction]] = defaultdict(list)
        for pc in self.list_reachable_pcs():
            instruction = self.instructions[pc]
            if instruction.loop:
                for loop in instruction.loop.list_enclosing_loops():
                    bodies[loop].append(instruction)
        return {loop for loop, body in bodies.items() if _is_branchless_counted_loop(loop, body)}

    @functools.cached_property
    def literal_slots(self) -> set[int]:
        """The slots whose only writer is an operator without inputs that always gives the same value."""
        writer_counts = Counter(slot for instruction in self.instructions for slot in instruction.writes)
        literals = (apply for apply in self._iter_applies() if _is_literal(apply))
        return {slot for apply in literals for slot in apply.writes if writer_counts[slot] == 1}

    @functools.cached_property
    def has_gradients(self) -> bool:
        return any(apply.call.is_gradient for apply in self._iter_applies())

    @functools.cached_property
    def has_threads(self) -> bool:
        return any(isinstance(instruction, Fork) for instruction in self.instructions)

    @functools.cached_property
    def devices(self) -> dict[int, int]:
        """For each device type in use, the device id of the first operator that is placed on that type."""
        devices = [apply.call.device for apply in self._iter_applies() if apply.call.device]
        return dict(reversed(devices))

    @functools.cached_property
    def original_pcs(self) -> list[int]:
        """The pcs of the user's operators. Instrumentation does not change their order."""
        return [pc for pc, instruction in enumerate(self.instructions) if instruction.is_original]

    def list_reachable_pcs(self) -> list[int]:
        """Return the pcs of the reachable instructions, in increasing order."""
        exit_pc = len(self.instructions)
        reachable = set()
        pending = [0]
        while pending:
            pc = pending.pop()
            if pc != exit_pc and pc not in reachable:
                reachable.add(pc)
                pending.extend(self.instructions[pc].targets)
        return sorted(reachable)

    def iter_thread_graphs(self) -> Iterator["ControlFlowGraph"]:
        """Yield this graph and, recursively, those of the threads and reporters that it starts."""
        yield self
        for instruction in self.instructions if self.has_threads else ():
            if isinstance(instruction, Fork):
                for thread in instruction.threads:
                    yield from thread.iter_thread_graphs()
                for reporter, _ in instruction.reporters:
                    yield from reporter.iter_thread_graphs()

    def _iter_applies(self) -> Iterator[Apply]:
        return (instruction for instruction in self.instructions if isinstance(instruction, Apply))


def _is_literal(apply: Apply) -> bool:
    operator = apply.call.operator
    is_fill = operator.has_trait(Trait.FILL) and not operator.has_trait(Trait.USES_RANDOM_STREAM)
    return not apply.reads and (is_fill or operator.has_trait(Trait.LITERAL))


def _is_branchless_counted_loop(loop: LoopSpan, body: Sequence[Instruction]) -> bool:
    if loop.counter is None or loop.counter_pc is None:
        return False
    control_count = sum(isinstance(instruction, ConditionalBranch | LoopHeader) for instruction in body)
    counter_write_count = sum(slot in loop.counter for instruction in body for slot in instruction.writes)
    is_compilable = not any(instruction.fallback_reason for instruction in body)
    # Every counted loop has one header, one exit test and one increment.
    return control_count == 2 and counter_write_count == 1 and is_compilable


def encode_slot_mask(slots: Sequence[int]) -> int:
    return sum(1 << slot for slot in set(slots))


def decode_slot_mask(mask: int) -> Iterator[int]:
    """Yield the slots of `mask`, in decreasing order."""
    while mask:
        slot = mask.bit_length() - 1
        yield slot
        mask ^= 1 << slot


def contains_slot(mask: int, slot: int) -> bool:
    return bool(mask >> slot & 1)
