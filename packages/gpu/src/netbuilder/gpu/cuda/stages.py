"""The description of generated code that the host needs to run it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from netbuilder.extend.compiler import Block, RegionPlan
from netbuilder.extend.tensor_ir import DType, Node, Shape

from .kernel_writer import DeviceFunction, estimate_element_count

# The offsets of the frame words that this back end reserves.
CURRENT_STAGE = 0  # the number of the stage that runs next; or, if it is negative, `~number` of a side exit
FUEL = 1  # counts down to the next pause, in about nanoseconds
RESERVED_WORDS = 2

REQUIRED_BYTES = 2  # a buffer's third word: the size for which its capacity was too small


def compute_static_bytes(shape: Shape, dtype: DType) -> int | None:
    if any(isinstance(dim, Node) for dim in shape):
        return None
    return estimate_element_count(shape) * dtype.itemsize


class BufferRequirement(NamedTuple):
    """`buffer` must have the capacity for an array."""

    buffer: int
    shape: Shape
    dtype: DType
    description: str  # of the array, for an error message

    @property
    def static_bytes(self) -> int | None:
        return compute_static_bytes(self.shape, self.dtype)


class LibraryMatmul(NamedTuple):
    """A call of cuBLAS.

    Attributes:
        size_factors: For each of the `sizes` of `Blas.launch_matmul`, the dimensions whose product it is.
        sizes_offset: If a size is dynamic, the offset of the frame words that hold the sizes.
        address_offsets: The offsets of the frame words that hold the addresses of the operands and the result.
    """

    dtype: DType
    size_factors: Sequence[Shape]
    sizes_offset: int | None
    address_offsets: Sequence[int]
    is_transposed: Sequence[bool]

    @property
    def static_sizes(self) -> list[int]:
        return [estimate_element_count(factors) for factors in self.size_factors]


@dataclasses.dataclass(eq=False)
class LaunchGroup:
    """Work that can run concurrently. A chain is one device function, or several that one thread block runs in order.

    If the host launches the group, one kernel with `block_count` thread blocks runs all chains.
    """

    chains: list[list[DeviceFunction]] = dataclasses.field(default_factory=list)
    matmuls: list[LibraryMatmul] = dataclasses.field(default_factory=list)
    kernel_name: str = ""
    block_count: int = 0


@dataclasses.dataclass(eq=False)
class Stage:
    """The work on arrays between two calls of the dispatcher. The start stage of a block has none."""

    number: int
    block: Block
    groups: Sequence[LaunchGroup] = ()
    is_launched: bool = False  # by the host; otherwise `control` runs it
    is_peeled: bool = False  # it belongs to the version of `block` that also runs the hoisted kernels

    @property
    def matmuls(self) -> list[LibraryMatmul]:
        return [matmul for group in self.groups for matmul in group.matmuls]


class CudaProgram:
    """The source of a region, and its stages.

    Attributes:
        start_stages: The number of the start stage of each block.
        visit_count_offsets: For each block, the word that counts its runs.
        capacity_flag_offsets: The words that cache that the static requirements of a block are met.
        matmul_footprints: For each block, the buffers that cuBLAS uses, each with its size if that is static.
    """

    def __init__(self, plan: RegionPlan) -> None:
        self.plan = plan
        self.source = ""
        self.stages = [Stage(number, block) for number, block in enumerate(plan.blocks)]
        self.start_stages = {stage.block: stage.number for stage in self.stages}
        self.visit_count_offsets = {block: plan.layout.allocate_words() for block in plan.blocks}
        self.capacity_flag_offsets: list[int] = []
        self.requirements: dict[Block, list[BufferRequirement]] = {block: [] for block in plan.blocks}
        self.matmul_footprints: dict[Block, list[tuple[int, int]]] = {block: [] for block in plan.blocks}
