"""The plans of all blocks of a region, and the tables through which an executor exchanges blobs with its frame."""

from typing import NamedTuple

from netbuilder.program_ir.cfg import decode_slot_mask
from netbuilder.tensor_ir import INT64, DType

from ..blocks import Block
from ..observers import notify_observers
from ..regions import Region
from .block_plan import BlockPlan, PlanOptions, SideExit
from .block_planning import BlockPlanner
from .frame_layout import FrameLayout, FrameSlot


class EntryInput(NamedTuple):
    """A blob that compiled code reads, and the frame slot in which it expects the value."""

    slot: int
    tag_offset: int
    frame_slot: FrameSlot


class WriteBack(NamedTuple):
    """A blob that compiled code may have changed."""

    slot: int
    tag_offset: int
    is_dead: bool  # it is an intermediate that is not read after the exit
    frame_slots: list[FrameSlot]  # in the order of their tags; empty if the region only reuses the blob's buffer


class RegionPlan:
    def __init__(self, region: Region, layout: FrameLayout, blocks: dict[Block, BlockPlan]) -> None:
        self.cfg = region.cfg
        self.layout = layout
        self.blocks = blocks
        self.entry_blocks = region.list_entry_blocks()
        self.mutated_slots = region.mutated_slots
        self.side_exits: list[SideExit] = []  # those that generated code takes, by number
        hoisting_flag_offsets = [offset for plan in blocks.values() for offset in plan.hoisting_flag_offsets]
        # The words to set to 0 before blobs are loaded. That is UNTOUCHED for a tag, and False for a flag.
        self.cleared_offsets = [*layout.tag_offsets.values(), *hoisting_flag_offsets]
        self._written_slots = {slot for block in blocks for slot in block.stores}
        self._exit_numbers: dict[SideExit, int] = {}
        self._write_backs: dict[int, list[WriteBack]] = {}

    def register_side_exit(self, side_exit: SideExit) -> int:
        """Return the index of `side_exit` in `side_exits`, where it is added if it is new."""
        if side_exit not in self._exit_numbers:
            self._exit_numbers[side_exit] = len(self.side_exits)
            self.side_exits.append(side_exit)
        return self._exit_numbers[side_exit]

    def list_entry_inputs(self, entry: Block) -> list[EntryInput]:
        inputs = []
        for slot, abstract_value in entry.entry_types.items():
            if abstract_value.type and (frame_slot := self.layout.find_frame_slot(slot, abstract_value.type.layout)):
                inputs.append(EntryInput(slot, self.layout.tag_offsets[slot], frame_slot))
        return inputs

    def list_private_words(self, pc: int | None = None) -> dict[int, DType]:
        """Return the tag and value words of the scalar intermediates that the region writes, by offset.

        Nothing reads them from the frame before an exit. With `pc`, only those that are live there are returned.
        """
        words = {}
        mask = self.cfg.scratch_mask & (-1 if pc is None else self.cfg.live_masks[pc])
        for slot in self._written_slots.intersection(decode_slot_mask(mask)):
            frame_slots = self.layout.list_frame_slots(slot)
            parts = [item for _, layout, offsets in frame_slots for item in zip(offsets, layout.parts, strict=True)]
            if not any(part.shape for _, part in parts):
                words[self.layout.tag_offsets[slot]] = INT64
                words.update({offset: part.dtype for offset, part in parts})
        return dict(sorted(words.items()))

    def list_write_backs(self, pc: int) -> list[WriteBack]:
        """Return the blobs to write back after an exit to `pc`."""
        if pc not in self._write_backs:
            dead_mask = self.cfg.scratch_mask & ~self.cfg.live_masks[pc]
            self._write_backs[pc] = [
                WriteBack(
                    slot,
                    self.layout.tag_offsets[slot],
                    is_dead=bool(dead_mask >> slot & 1),
                    frame_slots=self.layout.list_frame_slots(slot) if slot in self._written_slots else [],
                )
                for slot in sorted(self.mutated_slots)
            ]
        return self._write_backs[pc]


def plan_region(region: Region, options: PlanOptions) -> RegionPlan:
    planner = BlockPlanner(region, options)
    blocks = {block: planner.plan_block(block) for block in region.blocks}
    for plan in blocks.values():
        notify_observers("block planning", plan)
    return RegionPlan(region, planner.layout, blocks)
