"""Basic-block versioning: tracing a control-flow graph into blocks that are specialized on the types of the blobs.

Code that is reached with incompatible types, such as a sum that starts as the integer 0, gets a block version for each.
Compatible types are joined, and the block is traced again until a fixed point is reached.
"""

import heapq
from collections import Counter

from netbuilder.program_ir.cfg import ControlFlowGraph, LoopHeader, decode_slot_mask
from netbuilder.tensor_ir import Untraceable

from ..abstract_values import UNSET_VALUE, TypeEnvironment, join_environments
from ..block_tracer import BlockTracer
from ..blocks import Block, Exit, ExitCause
from ..placement import Placement
from ..regions import Region
from .if_conversion import try_if_conversion

MAX_VERSION_COUNT = 6


def trace_block_versions(
    cfg: ControlFlowGraph, span: range, pc: int, entry_types: TypeEnvironment, placement: Placement
) -> Region:
    """Return a region with every block version that was traced, of which some may have become unreachable."""
    versioner = _BlockVersioner(cfg, span, placement)
    entry = versioner.get_block_version(pc, entry_types)
    assert isinstance(entry, Block), f"pc={pc} is outside span={span}"
    versioner.trace_pending_blocks()
    other_blocks = [block for versions in versioner.versions.values() for block in versions if block is not entry]
    return Region(cfg, span, [entry, *other_blocks], placement)


class _BlockVersioner:
    def __init__(self, cfg: ControlFlowGraph, span: range, placement: Placement) -> None:
        self.versions: dict[int, list[Block]] = {}  # by pc
        self._cfg = cfg
        self._span = span
        self._placement = placement
        self._read_mask = cfg.get_span_summary(span).read_slot_mask
        self._in_degrees = Counter(target for pc in cfg.list_reachable_pcs() for target in cfg.instructions[pc].targets)
        self._worklist: list[tuple[int, int]] = []  # a heap of (pc, version index)

    def get_block_version(self, pc: int, types: TypeEnvironment) -> Block | Exit:
        """Return the version of the block at `pc` for `types`, and queue it for tracing if it is new or widened."""
        if pc not in self._span:
            return Exit(pc, ExitCause.END)
        live_slots = decode_slot_mask(self._cfg.live_masks[pc] & self._read_mask)
        live_types = {slot_index: types.get(slot_index, UNSET_VALUE) for slot_index in live_slots}
        versions = self.versions.setdefault(pc, [])
        for version_index, block in enumerate(versions):
            joined = join_environments(block.entry_types, live_types)
            if joined is None:
                continue
            if joined != block.entry_types and (pc, version_index) not in self._worklist:
                heapq.heappush(self._worklist, (pc, version_index))
            block.entry_types = joined
            return block
        if len(versions) == MAX_VERSION_COUNT:
            return Exit(pc, ExitCause.DEOPTIMIZE, "the types of its blobs keep changing")
        heapq.heappush(self._worklist, (pc, len(versions)))
        versions.append(Block(pc, live_types))
        return versions[-1]

    def trace_pending_blocks(self) -> None:
        while self._worklist:
            pc, version_index = heapq.heappop(self._worklist)
            self._trace_block(self.versions[pc][version_index])

    def _trace_block(self, block: Block) -> None:
        block.clear_trace()
        block.graph.is_for_host = self._placement is Placement.HOST
        with block.graph.record_nodes():
            tracer = BlockTracer(self._cfg, block, self._span, self._placement, try_if_conversion)
            targets = self._trace_instructions(block, tracer)

        live_out_mask = ~self._cfg.scratch_mask
        for target in targets:
            live_out_mask |= self._cfg.live_masks[target.pc if isinstance(target, Exit) else target]
        block.stores = {index: value for index, value in tracer.written.items() if live_out_mask >> index & 1}
        block.dead_inputs = {
            index for index in block.loads if index in tracer.written or not live_out_mask >> index & 1
        }

        exit_types = block.compute_exit_types(self._cfg)
        block.successors = [
            target if isinstance(target, Exit) else self.get_block_version(target, exit_types) for target in targets
        ]

    def _trace_instructions(self, block: Block, tracer: BlockTracer) -> list[int | Exit]:
        """Extend `block` up to a branch, a join point or a loop header. Return the pcs or the exit that follow it."""
        pc = block.pc
        covered_in_degrees = Counter[int]()
        while not block.covered_pcs or self._is_internal(pc, covered_in_degrees):
            guard_count = len(block.graph.guards)
            try:
                targets = tracer.trace_instruction(self._cfg.instructions[pc])
            except Exception as error:
                del block.graph.guards[guard_count:]
                cause = ExitCause.UNSUPPORTED if isinstance(error, Untraceable) else ExitCause.ERROR
                return [Exit(pc, cause, str(error))]
            if targets is None:
                del block.graph.guards[guard_count:]
                break
            for covered_pc in (pc, *tracer.pop_converted_pcs()):
                block.covered_pcs.append(covered_pc)
                block.node_counts.append(len(block.graph.nodes))
                covered_in_degrees.update(self._cfg.instructions[covered_pc].targets)
            if len(targets) == 2:
                return [*targets]
            (pc,) = targets
        return [pc]

    def _is_internal(self, pc: int, covered_in_degrees: Counter[int]) -> bool:
        """Return whether the instruction at `pc` is reached only from the block that is being traced."""
        if pc not in self._span or isinstance(self._cfg.instructions[pc], LoopHeader):
            return False
        return self._in_degrees[pc] == covered_in_degrees[pc]
