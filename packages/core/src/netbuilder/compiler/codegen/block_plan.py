"""The block plan: what a block loads, tests, computes and stores, with every value assigned to the frame.

A back end renders the parts of a plan in this order: `inputs`, `steps`, `stores`, `successors`. Nothing overwrites a
blob before the last guard, so a block that exits at a guard leaves the blobs as they were on entry.
"""

import bisect
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from netbuilder.tensor_ir import Node

from ..blocks import Block, Exit
from ..schedule import MatmulLayout
from .frame_layout import BUFFER_WORDS
from .kernel_ir import KernelIR, ScalarAssignment


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The properties of a back end that plans depend on.

    Attributes:
        reserved_words: The number of words at the start of the frame that the back end uses.
        select_matmul_layout: Returns the layout that the back end needs for a matmul node.
        has_fixed_buffers: Whether generated code can neither allocate nor swap buffers. Then each computed size has an
            allocation barrier, results are computed in the buffers of their blobs where possible, and the result of a
            library matmul has its own buffer.
        sinks_stores: Whether the back end can skip the stores that no later iteration reads.
        fuses_slices: See `ScheduleOptions`.
        fuses_rows: Whether the back end can run a kernel that has stages.
        reuse_delay: How many small buffers must be released after one before that one is reused.
    """

    reserved_words: int
    select_matmul_layout: Callable[[Node], MatmulLayout]
    has_fixed_buffers: bool = False
    sinks_stores: bool = False
    fuses_slices: bool = False
    fuses_rows: bool = False
    reuse_delay: int = 0


class SideExit(NamedTuple):
    """A return from generated code. If it has a `resume_block`, the executor can continue there."""

    exit: Exit
    resume_block: Block | None = None


class FrameValue(NamedTuple):
    """A scalar in the word at `offset`, or an array in the buffer at `offset`."""

    node: Node
    offset: int

    @property
    def size_offsets(self) -> range:
        """The offset of the word with the size of each axis."""
        return range(self.offset + BUFFER_WORDS, self.offset + BUFFER_WORDS + len(self.node.shape))


class Guard(NamedTuple):
    """Takes `side_exit` unless `condition` is true."""

    condition: Node
    side_exit: SideExit


class AllocationBarrier(NamedTuple):
    """`node`, on which an allocation depends, has been computed, and no earlier step overwrites a blob."""

    node: Node


class Hoisting(NamedTuple):
    """The frame words through which a loop-invariant kernel runs only once after the blobs are loaded."""

    flag_offset: int  # whether it has run
    scalar_offsets: dict[Node, int]  # its results of rank 0
    key_offsets: dict[Node, int]  # for a memoized kernel, the scalars that it last ran with


class KernelCall(NamedTuple):
    """Runs `kernel`, which reads the realized nodes in `reads`."""

    kernel: KernelIR
    reads: tuple[Node, ...]
    hoisting: Hoisting | None


PlanStep: TypeAlias = Guard | AllocationBarrier | ScalarAssignment | KernelCall


class StoredPart(NamedTuple):
    """One part of a blob's new value. `source` is its scalar, or the array whose buffer holds its elements."""

    destination: FrameValue
    source: Node


class BlobStore(NamedTuple):
    """Gives the blob `slot` a new value, or unsets it."""

    slot: int
    tag_offset: int
    tag: int
    changes_tag: bool  # False if the blob is known to have `tag` on entry
    is_sunk: bool  # the value is computed only in an iteration whose results can be observed
    parts: list[StoredPart]


class Edge(NamedTuple):
    """A jump to `target`. A back edge takes `pause` instead when the fuel has run out."""

    target: Block | SideExit
    pause: SideExit | None = None


@dataclasses.dataclass(eq=False, kw_only=True)
class BlockPlan:
    """The plan of one block.

    Attributes:
        source_locations: The user's lines that it covers, escaped to one line of ASCII each.
        is_set_flags: The inputs that say whether a blob is set, each with the offset of that blob's tag.
        constants: The constant arrays, each with the offset of the word that holds its address.
        buffers: The buffer of each array among the inputs and the stored members of kernels.
        condition: If it is true, the second of `successors` is taken.
        is_last_iteration: In the header of a loop that has sunk stores, whether the iteration is the last.
    """

    block: Block
    source_locations: list[str]
    operator_count: int
    is_set_flags: list[FrameValue]
    inputs: list[FrameValue]
    constants: list[FrameValue]
    steps: list[PlanStep]
    buffers: dict[Node, int]
    stores: list[BlobStore]
    condition: Node | None
    is_last_iteration: Node | None
    successors: list[Edge]

    @property
    def guards(self) -> list[Guard]:
        return [step for step in self.steps if isinstance(step, Guard)]

    @property
    def kernel_calls(self) -> list[KernelCall]:
        return [step for step in self.steps if isinstance(step, KernelCall)]

    @property
    def stored_parts(self) -> list[StoredPart]:
        return [part for store in self.stores for part in store.parts]

    @property
    def hoisting_flag_offsets(self) -> list[int]:
        return [call.hoisting.flag_offset for call in self.kernel_calls if call.hoisting]

    def find_pc(self, node: Node) -> int | None:
        """Return the instruction that created `node`, or None if a pass did."""
        index = bisect.bisect(self.block.node_counts, node.serial)
        return self.block.covered_pcs[index] if index < len(self.block.covered_pcs) else None
