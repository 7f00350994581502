"""A list scheduler for the work of a block. A launch takes longer than most kernels, so concurrent work shares one.

Even time steps are calls of the dispatcher, and odd ones are launch groups. Work goes to the earliest time that its
dependencies on addresses allow. Most work is speculative: it does not wait for earlier guards, and if one of those
fails, its results are discarded.
"""

import bisect
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TypeAlias

from netbuilder.extend.compiler import AllocationBarrier, Guard, ScalarAssignment
from netbuilder.extend.tensor_ir import Graph, Node, primitives

from .kernel_writer import DeviceFunction
from .stages import LaunchGroup, LibraryMatmul

ScalarWork: TypeAlias = ScalarAssignment | Guard | AllocationBarrier
Work: TypeAlias = ScalarWork | DeviceFunction | LibraryMatmul

_FUNCTIONS_PER_LAUNCH = 2  # so many tiny functions take about as long as a launch
_UNSPECULATED_PRIMITIVES = frozenset([primitives.NONZERO, primitives.RESIZE, primitives.UPDATE_ROWS])


def find_unspeculated_nodes(graph: Graph) -> set[Node]:
    """Return the nodes that could access memory out of bounds before the guards on arrays have passed.

    Guards on scalars alone always come first, and generated code tests each index that it reads from an array.
    """
    array_dependent: set[Node] = set()
    unspeculated: set[Node] = set()
    for node in graph.nodes:
        if node.shape or not array_dependent.isdisjoint(node.inputs):
            array_dependent.add(node)
        has_unchecked_start = any(start in array_dependent and not start.shape for start in _get_starts(node))
        has_computed_size = any(isinstance(dim, Node) and dim.primitive is not primitives.INPUT for dim in node.shape)
        is_unsafe = node.primitive in _UNSPECULATED_PRIMITIVES or has_unchecked_start or has_computed_size
        if is_unsafe or not unspeculated.isdisjoint(node.inputs):
            unspeculated.add(node)
    return unspeculated


def _get_starts(node: Node) -> tuple[Node, ...]:
    if node.primitive is primitives.GATHER:
        return node.inputs[1:]
    return node.inputs[2:] if node.primitive is primitives.SCATTER else ()


@dataclasses.dataclass(eq=False)
class _Task:
    work: Work
    time: int
    chain: list["_Task"] = dataclasses.field(default_factory=list)  # empty for scalar work

    @property
    def is_tiny(self) -> bool:
        return isinstance(self.work, DeviceFunction) and self.work.is_tiny


def _round_up_to_dispatch(time: int) -> int:
    return time + time % 2


class LaunchScheduler:
    def __init__(self) -> None:
        self._tasks: list[_Task] = []
        self._last_writers: dict[str, _Task] = {}
        self._readers: dict[str, list[_Task]] = defaultdict(list)  # since the last write
        self._last_guard: _Task | None = None
        # For each task on arrays, the latest and the earliest time for the dispatch of the scalar work that it needs.
        self._dispatch_windows: list[tuple[int, int]] = []

    def add_work(self, work: Work, reads: Collection[str], writes: Collection[str], follows_guards: bool) -> None:
        """Add the next work in program order. `reads` and `writes` are addresses."""
        dependencies = [self._last_writers[address] for address in (*reads, *writes) if address in self._last_writers]
        dependencies += [reader for address in writes for reader in self._readers.pop(address, ())]
        if follows_guards and self._last_guard:
            dependencies.append(self._last_guard)

        task = _Task(work, max((dependency.time for dependency in dependencies), default=0))
        if isinstance(work, DeviceFunction | LibraryMatmul):
            if not _append_to_chain(task, dependencies):
                task.time = _round_up_to_dispatch(task.time) + 1
                task.chain = [task]
            earliest = max((dependency.time for dependency in dependencies if not dependency.chain), default=0)
            self._dispatch_windows.append((task.time - 1, earliest))
        else:
            task.time = _round_up_to_dispatch(task.time)

        is_guard = isinstance(work, Guard | AllocationBarrier)
        if is_guard and (self._last_guard is None or task.time > self._last_guard.time):
            self._last_guard = task
        for address in reads:
            self._readers[address].append(task)
        self._last_writers.update(dict.fromkeys(writes, task))
        self._tasks.append(task)

    def iter_dispatches(self) -> Iterator[tuple[list[ScalarWork], list[LaunchGroup]]]:
        """Yield the work of each call of the dispatcher, with the groups that follow it. The calls are minimal."""
        end_time = max((_round_up_to_dispatch(task.time) for task in self._tasks), default=0)
        dispatch_times = [0]
        for latest, earliest in sorted([*self._dispatch_windows, (end_time, end_time)]):
            if dispatch_times[-1] < earliest:
                dispatch_times.append(latest)

        scalar_work: list[list[ScalarWork]] = [[] for _ in dispatch_times]
        groups = {time: LaunchGroup() for time in range(1, end_time, 2)}
        for task in self._tasks:
            if isinstance(task.work, LibraryMatmul):
                groups[task.time].matmuls.append(task.work)
            elif not isinstance(task.work, DeviceFunction):
                scalar_work[bisect.bisect_left(dispatch_times, task.time)].append(task.work)
            elif task is task.chain[0]:
                chain = [member.work for member in task.chain if isinstance(member.work, DeviceFunction)]
                groups[task.time].chains.append(chain)
        for work, start, stop in zip(scalar_work, dispatch_times, [*dispatch_times[1:], end_time], strict=True):
            yield work, [groups[time] for time in range(start + 1, stop, 2)]

    def split_into_stages(self, groups: list[LaunchGroup]) -> list[tuple[list[LaunchGroup], bool]]:
        """Return `groups` as stages, each with whether the host launches it. `control` runs cheap outer groups."""
        if not groups:
            return []
        delays = [_estimate_delay_in_control(group) for group in groups]
        if (
            self._has_only_small_work or sum(delays) <= 2 * _FUNCTIONS_PER_LAUNCH
        ):  # a launch also needs one of `control`
            return [(groups, False)]
        threshold = min(max(delays), _FUNCTIONS_PER_LAUNCH + 1)
        expensive = [index for index, delay in enumerate(delays) if delay >= threshold]
        start, stop = expensive[0], expensive[-1] + 1
        stages = [(groups[:start], False), (groups[start:stop], True), (groups[stop:], False)]
        return [(stage_groups, is_launched) for stage_groups, is_launched in stages if stage_groups]

    @functools.cached_property
    def _has_only_small_work(self) -> bool:
        """Such a block never waits for the host, whichever way the loops and branches around it go."""
        return all(isinstance(task.work, DeviceFunction) and task.work.is_small for task in self._tasks if task.chain)


def _append_to_chain(task: _Task, dependencies: list[_Task]) -> bool:
    """Put a tiny function in the group of its last dependencies, if one thread block can run them all in order."""
    last_dependencies = [dependency for dependency in dependencies if dependency.time == task.time]
    is_group_time = task.time % 2 == 1
    if not (is_group_time and task.is_tiny and all(dependency.is_tiny for dependency in last_dependencies)):
        return False
    distinct_chains = {id(dependency.chain): dependency.chain for dependency in last_dependencies}
    *shorter_chains, longest_chain = sorted(distinct_chains.values(), key=len)
    moved_tasks = [member for chain in shorter_chains for member in chain]
    if len(moved_tasks) > _FUNCTIONS_PER_LAUNCH:
        return False
    for member in [*moved_tasks, task]:
        member.chain = longest_chain
        longest_chain.append(member)
    return True


def _estimate_delay_in_control(group: LaunchGroup) -> float:
    """Return how many functions longer `group` takes if one thread block runs its chains in sequence."""
    if group.matmuls or not all(function.is_tiny for chain in group.chains for function in chain):
        return math.inf
    return sum(sorted(map(len, group.chains))[:-1])
