"""Escape analysis of slots: a scratch slot is private to a run, and accessed by only one thread."""

from collections import Counter
from collections.abc import Collection, Sequence

from ..cfg import ControlFlowGraph, encode_slot_mask


def compute_scratch_masks(graphs: Sequence[ControlFlowGraph], hidden_blobs: Collection[str]) -> list[int]:
    """Return the scratch mask of each of `graphs`, which are all the threads of a step.

    `hidden_blobs` are the blobs that nothing outside the graphs reads. Constants are never scratch slots.
    """
    accessed_slots = [
        {slot for instruction in cfg.instructions for slot in (*instruction.reads, *instruction.writes)}
        for cfg in graphs
    ]
    thread_counts = Counter(slot for slots in accessed_slots for slot in slots)
    masks = []
    for cfg, slots in zip(graphs, accessed_slots, strict=True):
        variable_slots = slots - cfg.constants.keys()
        scratch_slots = [
            slot for slot in variable_slots if thread_counts[slot] == 1 and cfg.blob_names[slot] in hidden_blobs
        ]
        masks.append(encode_slot_mask(scratch_slots))
    return masks
