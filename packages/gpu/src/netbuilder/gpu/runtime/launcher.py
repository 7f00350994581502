"""Speculative launching: the host predicts the next stages, and the device skips each one that is not current.

A cuBLAS call cannot be skipped, so its result has a buffer that no other kernel writes. A prediction never ends inside
a block, so that buffer is dead whenever the call is mispredicted.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netbuilder.extend.compiler import CAPACITY, Block
from netbuilder.extend.program_ir import LoopSpan
from netbuilder.extend.runtime import LRUCache
from netbuilder.extend.values import get_value_type

from ..cuda.stages import CURRENT_STAGE, FUEL, CudaProgram, LibraryMatmul, Stage
from .device import Device

_MIN_BLOCK_FREQUENCY = 1 / 4  # a block that runs in a smaller fraction of the iterations is not predicted
_MIN_ITERATIONS_FOR_GRAPHS = 4
_MAX_PREDICTED_ITERATIONS = 4096
_MAX_CACHED_GRAPHS = 32
_KERNELS_PER_GRAPH = 32  # short iterations are unrolled up to this, to amortize the gap between graphs
_COUNTER_LAYOUT = get_value_type(0).layout


class _LoopProfile(NamedTuple):
    iteration_count: int = 1  # for the next prediction
    fuel_per_iteration: int = 1


class _Prediction(NamedTuple):
    """The iterations that were launched, and the state of the frame before them."""

    loop: LoopSpan | None
    iteration_count: int
    first_block: Block
    visit_count: int  # of `first_block`
    fuel: int


class Launcher:
    """Launches stages according to `words`, the host's copy of the frame at `frame_address`."""

    def __init__(self, device: Device, program: CudaProgram, words: NDArray[Any], frame_address: int) -> None:
        self._device = device
        self._program = program
        self._words = words
        self._frame_address = frame_address
        self._get_kernel = device.load_module(program.source)
        self._blocks = sorted(program.start_stages, key=lambda block: block.pc)
        self._predictable_stages: dict[Block, list[Stage]] = {block: [] for block in self._blocks}
        self._peeled_blocks: set[Block] = set()  # those whose peeled version needs the host
        for stage in program.stages:
            if stage.is_launched and stage.is_peeled:
                self._peeled_blocks.add(stage.block)
            elif stage.is_launched:
                self._predictable_stages[stage.block].append(stage)
        self._graphs = LRUCache[object, Callable[[], None]](_MAX_CACHED_GRAPHS)
        self._loop_profiles: dict[LoopSpan | None, _LoopProfile] = defaultdict(_LoopProfile)
        self._launched_iteration_count = 0
        self._prediction: _Prediction | None = None

    def launch_predicted_stages(self) -> None:
        """Launch the current stage, and the stages that are likely to follow it."""
        self._prediction = None
        current = self._program.stages[self._words[CURRENT_STAGE]]
        blocks = self._predict_blocks(current.block)
        stages = [stage for block in blocks if self._has_matmul_buffers(block) for stage in self._get_stages(block)]
        is_predictable = self._is_predictable(current, blocks, stages)
        if not (current.is_launched and is_predictable):
            self._launch_stages([current])
        if not is_predictable:
            return
        loop = self._get_loop(current.block)
        iteration_count = self._predict_iteration_count(loop) if loop else 1
        visit_count = self._get_visit_count(current.block)
        self._prediction = _Prediction(loop, iteration_count, current.block, visit_count, int(self._words[FUEL]))
        self._launch_iterations(stages, iteration_count)

    def update_profile(self) -> None:
        """Compare the latest prediction with the downloaded frame. If all of it ran, predict more next time."""
        prediction = self._prediction
        if prediction is None:
            return
        fuel = int(self._words[FUEL])
        completed_count = self._get_visit_count(prediction.first_block) - prediction.visit_count
        if completed_count >= prediction.iteration_count or fuel <= 0:
            profiled_count = self._loop_profiles[prediction.loop].iteration_count
            next_count = min(max(2 * prediction.iteration_count, profiled_count), _MAX_PREDICTED_ITERATIONS)
        else:
            next_count = max(completed_count + 1, prediction.iteration_count // 2)
        fuel_per_iteration = max((prediction.fuel - fuel) // max(completed_count, 1), 1)
        self._loop_profiles[prediction.loop] = _LoopProfile(next_count, fuel_per_iteration)

    def _get_stages(self, block: Block) -> list[Stage]:
        return self._predictable_stages[block]

    def _get_loop(self, block: Block) -> LoopSpan | None:
        return self._program.plan.cfg.instructions[block.pc].loop

    def _get_visit_count(self, block: Block) -> int:
        return int(self._words[self._program.visit_count_offsets[block]])

    def _predict_blocks(self, current: Block) -> list[Block]:
        """Return the blocks of one iteration that starts at `current`, or outside loops those before the next loop."""
        loop = self._get_loop(current)
        index = self._blocks.index(current)
        earlier_blocks, later_blocks = self._blocks[:index], self._blocks[index + 1 :]
        if loop is None:
            return [current, *itertools.takewhile(lambda block: not self._get_loop(block), later_blocks)]
        loop_blocks = [block for block in later_blocks + earlier_blocks if loop.header_pc <= block.pc < loop.end_pc]
        iteration_count = sum(self._get_visit_count(block) for block in loop_blocks if block.pc == loop.header_pc)
        min_visit_count = max(_MIN_BLOCK_FREQUENCY * iteration_count, 1)
        return [current, *(block for block in loop_blocks if self._get_visit_count(block) >= min_visit_count)]

    def _is_predictable(self, current: Stage, blocks: Sequence[Block], stages: Sequence[Stage]) -> bool:
        """Return whether `stages`, those of `blocks`, can be launched before the result of `current` is known."""
        if any(matmul.sizes_offset is not None for stage in stages for matmul in stage.matmuls):
            return False  # the host has to read the sizes from the frame
        if current.is_launched:
            return current in self._get_stages(current.block)[:1]
        # A peeled iteration would stop the device before the first of `stages`.
        plans = [self._program.plan.blocks[block] for block in self._peeled_blocks.intersection(blocks)]
        return all(self._words[plan.hoisting_flag_offsets[0]] for plan in plans)

    def _has_matmul_buffers(self, block: Block) -> bool:
        """Return whether the cuBLAS calls of `block` have their buffers, so that they are safe if mispredicted."""
        footprints = self._program.matmul_footprints[block]
        return all(self._words[buffer + CAPACITY] >= byte_count for buffer, byte_count in footprints)

    def _predict_iteration_count(self, loop: LoopSpan) -> int:
        profile = self._loop_profiles[loop]
        iterations_until_pause = max(int(self._words[FUEL]), 0) // profile.fuel_per_iteration
        return min(profile.iteration_count, iterations_until_pause + 1, self._count_remaining_iterations(loop) + 1)

    def _count_remaining_iterations(self, loop: LoopSpan) -> int:
        layout = self._program.plan.layout
        frame_slots = [layout.find_frame_slot(slot, _COUNTER_LAYOUT) for slot in loop.counter or ()]
        values = [int(self._words[frame_slot.offsets[0]]) for frame_slot in frame_slots if frame_slot]
        if len(values) != 2:
            return _MAX_PREDICTED_ITERATIONS
        count, limit = values
        return max(limit - count, 0)

    def _launch_iterations(self, stages: list[Stage], iteration_count: int) -> None:
        self._launched_iteration_count += iteration_count
        if self._launched_iteration_count < _MIN_ITERATIONS_FOR_GRAPHS or not stages:
            self._launch_stages(stages * iteration_count)
            return
        kernel_count = sum(len(stage.groups) + 1 for stage in stages)
        unroll_factor = max(_KERNELS_PER_GRAPH // kernel_count, 1)
        unrolled_count, remainder = divmod(iteration_count, unroll_factor)
        if unrolled_count:
            self._replay_graph(stages * unroll_factor, unrolled_count)
        if remainder:
            self._replay_graph(stages, remainder)

    def _replay_graph(self, stages: Sequence[Stage], replay_count: int) -> None:
        # Generated kernels find their buffers through the frame, so a graph depends only on the addresses for cuBLAS.
        matmuls = [matmul for stage in stages for matmul in stage.matmuls]
        key = (*stages, *(address for matmul in matmuls for address in self._get_addresses(matmul)))
        replay = self._graphs.get(key)
        if replay is None:
            replay = self._graphs.add(key, self._device.capture_graph(functools.partial(self._launch_stages, stages)))
        for _ in range(replay_count):
            replay()

    def _launch_stages(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            for group in stage.groups:
                if group.kernel_name:
                    kernel = self._get_kernel(group.kernel_name)
                    self._device.launch_kernel(kernel, group.block_count, self._frame_address, stage.number)
                for matmul in group.matmuls:
                    self._launch_matmul(matmul)
            self._device.launch_kernel(self._get_kernel("control"), 1, self._frame_address, stage.number)

    def _get_addresses(self, matmul: LibraryMatmul) -> list[int]:
        return [int(self._words[offset]) for offset in matmul.address_offsets]

    def _launch_matmul(self, matmul: LibraryMatmul) -> None:
        if matmul.sizes_offset is None:
            sizes = matmul.static_sizes
        else:
            sizes = self._words[matmul.sizes_offset :][: len(matmul.size_factors)].tolist()
        self._device.blas.launch_matmul(matmul.dtype, sizes, self._get_addresses(matmul), matmul.is_transposed)
