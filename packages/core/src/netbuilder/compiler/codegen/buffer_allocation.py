"""Assigns a buffer of the frame to each array that a schedule stores."""

from collections import deque
from collections.abc import Iterable, Mapping

from netbuilder.tensor_ir import Node, primitives

from ..schedule import GuardStep, Kernel, MatmulLayout, Schedule
from .block_plan import PlanOptions
from .frame_layout import FrameLayout

_MAX_DELAYED_BYTES = 1 << 20


class BufferPool:
    """The buffers for intermediates, which the blocks of a region share. Only equal sizes share a buffer.

    Reuse adds a write-after-read dependency, so the last `reuse_delay` released buffers of up to 1 MiB are not reused.
    """

    def __init__(self, layout: FrameLayout, reuse_delay: int = 0) -> None:
        self._layout = layout
        self._reuse_delay = reuse_delay
        self._sizes: dict[int, int | None] = {}  # of each buffer in bytes, or None if that is dynamic
        self._free: dict[int | None, list[int]] = {}  # by size
        self._delayed: deque[int] = deque()

    def release_all(self) -> None:
        self._free.clear()
        self._delayed.clear()
        for buffer, byte_count in self._sizes.items():
            self._free.setdefault(byte_count, []).append(buffer)

    def acquire(self, byte_count: int | None) -> int:
        if self._free.get(byte_count):
            return self._free[byte_count].pop()
        buffer = self._layout.allocate_buffer()
        self._sizes[buffer] = byte_count
        return buffer

    def release(self, buffer: int) -> None:
        """Make `buffer` available, if it belongs to this pool."""
        if buffer not in self._sizes:
            return
        byte_count = self._sizes[buffer]
        if byte_count is not None and byte_count <= _MAX_DELAYED_BYTES:
            self._delayed.append(buffer)
            if len(self._delayed) <= self._reuse_delay:
                return
            buffer = self._delayed.popleft()
        self._free.setdefault(self._sizes[buffer], []).append(buffer)


def allocate_buffers(
    schedule: Schedule,
    input_buffers: Mapping[Node, int],
    output_buffers: Mapping[Node, int],
    *,
    layout: FrameLayout,
    pool: BufferPool,
    options: PlanOptions,
) -> dict[Node, int]:
    """Return the buffer of each input and each stored array. `output_buffers` has the blob's buffer for each output."""
    buffers = dict(input_buffers)
    direct = _find_direct_outputs(schedule, input_buffers, output_buffers) if options.has_fixed_buffers else {}
    pool.release_all()
    for step in schedule.steps:
        if isinstance(step, Kernel):
            for node in step.stored:
                if node in step.input_output_aliases:
                    buffers[node] = buffers[step.input_output_aliases[node]]
                elif _needs_own_buffer(step, options):
                    buffers[node] = layout.allocate_buffer()
                elif node in direct:
                    buffers[node] = direct[node]
                else:
                    buffers[node] = pool.acquire(node.static_bytes)
        for node in step.reads:
            if schedule.last_read.get(node) is step and node in buffers:
                pool.release(buffers[node])
    return buffers


def _needs_own_buffer(kernel: Kernel, options: PlanOptions) -> bool:
    root = kernel.members[0]
    if options.has_fixed_buffers and root.primitive is primitives.MATMUL:
        return kernel.is_hoisted or options.select_matmul_layout(root) is MatmulLayout.LIBRARY
    return kernel.is_hoisted


def _find_direct_outputs(
    schedule: Schedule, input_buffers: Mapping[Node, int], output_buffers: Mapping[Node, int]
) -> dict[Node, int]:
    """Return the arrays that can be computed in a blob's buffer: no guard follows, and the old value is dead."""
    # For each array, the first array in its buffer and the index of the step that stored that one.
    origins: dict[Node, tuple[Node, int]] = {node: (node, -1) for node in input_buffers}
    last_uses: dict[int, int] = {}  # for the buffer of each input, the index of a step
    last_guard_index = -1

    def record_uses(nodes: Iterable[Node], step_index: int) -> None:
        for node in nodes:
            if node in origins and origins[node][0] in input_buffers:
                last_uses[input_buffers[origins[node][0]]] = step_index

    for step_index, step in enumerate(schedule.steps):
        record_uses(step.reads, step_index)
        if isinstance(step, GuardStep):
            last_guard_index = step_index
        elif isinstance(step, Kernel):
            for node in step.stored:
                donor = step.input_output_aliases.get(node)
                origins[node] = origins[donor] if donor else (node, step_index)
    record_uses(output_buffers, len(schedule.steps))

    direct = {}
    for output, buffer in output_buffers.items():
        origin, step_index = origins[output]
        if step_index > max(last_guard_index, last_uses.get(buffer, -1)):
            direct[origin] = buffer
    return direct
