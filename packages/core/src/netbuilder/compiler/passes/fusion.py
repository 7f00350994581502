"""Kernel fusion: each realized node goes into the earliest step that can compute it."""

from netbuilder.tensor_ir import FusionClass, Node, Shape, primitives, topological_sort

from ..schedule import GuardStep, Kernel, Reads, ScalarStep, Schedule, ScheduleStep, get_storage_node

_FUSIBLE_CLASSES = (FusionClass.ELEMENTWISE, FusionClass.REDUCTION)  # they read their operands at the kernel's index
_NON_SPATIAL_AXES = frozenset([None, 0, 1])
_MIN_MASKED_ELEMENT_BYTES = 4
_MAX_SIBLING_REDUCTIONS = 4  # each needs registers for its accumulators
_MAX_SIBLING_DISTANCE = 32  # levels; it keeps the search linear


def fuse_kernels(schedule: Schedule) -> None:
    """Set `schedule.steps`: the guards in order, each after the work that it needs, and then the rest."""
    scheduler = _FusionScheduler(schedule)
    scheduled_nodes = set[Node]()
    for guard in schedule.guards:
        scheduler.add_nodes(topological_sort([guard], scheduled_nodes))
        scheduler.add_guard(guard)

    # Schedule sunk outputs first, so that they do not block the donation of an input.
    sunk_outputs = set(schedule.outputs).difference(topological_sort(schedule.required_outputs))
    scheduler.add_nodes(topological_sort(sunk_outputs, scheduled_nodes))
    scheduler.first_required_level = len(scheduler.levels)
    scheduler.add_nodes(topological_sort(schedule.roots, scheduled_nodes))
    schedule.steps = [step for level in scheduler.levels for step in level]


class _FusionScheduler:
    """A list scheduler.

    Attributes:
        levels: Each is a kernel or a guard, and then the scalars that depend on it. The first has only scalars.
        first_required_level: Earlier kernels may be sunk, which a sibling that is always needed would prevent.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.levels: list[list[ScheduleStep]] = [[]]
        self.first_required_level = 0
        self._schedule = schedule
        self._level_indices: dict[Node, int] = {}  # of the realized nodes
        self._inlined_reads: dict[Node, Reads] = {}
        self._row_update_levels: dict[primitives.RowUpdateBody, int] = {}
        self._last_guard_level = 0

    def add_guard(self, condition: Node) -> None:
        self._last_guard_level = self._add_level(GuardStep(condition, {condition: False}))

    def add_nodes(self, nodes: list[Node]) -> None:
        for node in _delay_window_nodes(nodes):
            reads = self._compute_reads(node)
            if node in self._schedule.realized:
                self._level_indices[node] = self._add_realized_node(node, reads)
            else:
                self._inlined_reads[node] = reads

    def _add_level(self, step: ScheduleStep) -> int:
        self.levels.append([step])
        return len(self.levels) - 1

    def _add_realized_node(self, node: Node, reads: Reads) -> int:
        """Return the index of the level that computes `node`."""
        if node.primitive.fusion_class is FusionClass.LEAF:
            return 0
        level_index = max([self._last_guard_level, *(self._level_indices[source] for source in reads)])
        if not node.shape and node.primitive.fusion_class is not FusionClass.REDUCTION:
            self.levels[level_index].append(ScalarStep(node, reads))
            return level_index
        if node.primitive is primitives.UPDATE_ROWS:
            return self._add_row_update(node, reads)
        if self._try_fusion(node, reads, level_index):
            return level_index
        for sibling_level in self._list_sibling_levels(node, reads, level_index):
            if self._try_fusion(node, reads, sibling_level):
                return sibling_level
        return self._add_level(self._create_kernel(node, reads))

    def _list_sibling_levels(self, node: Node, reads: Reads, first_level: int) -> list[int]:
        """Return the levels after `first_level` whose kernels reduce an array that the reduction `node` reads too."""
        if node.primitive is not primitives.REDUCE:
            return []
        shape = _get_iteration_shape(node)
        arrays = [source for source in reads if source.shape == shape]
        levels = []
        for level_index in range(
            max(first_level + 1, self.first_required_level, len(self.levels) - _MAX_SIBLING_DISTANCE), len(self.levels)
        ):
            kernel = self.levels[level_index][0]
            if not isinstance(kernel, Kernel) or kernel.shape != shape:
                continue
            if any(array in kernel.reads for array in arrays) and 0 < len(kernel.reductions) < _MAX_SIBLING_REDUCTIONS:
                levels.append(level_index)
        return levels

    def _add_row_update(self, node: Node, reads: Reads) -> int:
        """One kernel computes all the results of a row update."""
        body = node.params.body
        if body not in self._row_update_levels:
            self._row_update_levels[body] = self._add_level(self._create_kernel(node, reads))
            return self._row_update_levels[body]
        kernel = self.levels[self._row_update_levels[body]][0]
        assert isinstance(kernel, Kernel) and node.base is not None
        kernel.members.append(node)
        table = get_storage_node(node.base)
        kernel.reads[table] = reads[table]
        return self._row_update_levels[body]

    def _compute_reads(self, node: Node) -> Reads:
        reads: Reads = {size: False for size in node.shape if isinstance(size, Node)}
        base_index = node.inputs.index(node.base) if node.base else None
        for operand_index, operand in enumerate(node.inputs):
            is_gather_start = node.primitive is primitives.GATHER and operand_index > 0
            keeps_index = is_gather_start or node.primitive.fusion_class in _FUSIBLE_CLASSES
            operand_reads = self._inlined_reads.get(operand, {operand: bool(operand.shape)})
            for source, is_aligned in operand_reads.items():
                is_updated_base = operand_index == base_index and source is get_storage_node(operand)
                reads[source] = reads.get(source, True) and (is_updated_base or (is_aligned and keeps_index))
        return reads

    def _try_fusion(self, node: Node, reads: Reads, level_index: int) -> bool:
        """Add `node` to the kernel of the level at `level_index`, if it can be computed in that loop nest."""
        kernel = self.levels[level_index][0] if level_index else None
        if not isinstance(kernel, Kernel) or not self._accepts_member(kernel, node):
            return False
        internal_sources = [source for source in reads if self._level_indices[source] == level_index]
        for source in internal_sources:
            is_complete_at_index = source in kernel.members and source.primitive is not primitives.REDUCE
            if not (reads[source] and is_complete_at_index):
                return False

        kernel.members.append(node)
        for source, is_aligned in reads.items():
            if source not in internal_sources:
                kernel.reads[source] = kernel.reads.get(source, True) and is_aligned
        return True

    def _accepts_member(self, kernel: Kernel, node: Node) -> bool:
        if not kernel.accepts_members or node.primitive.fusion_class not in _FUSIBLE_CLASSES:
            return False
        if kernel.is_hoisted != (node in self._schedule.hoisted):
            return False
        if kernel.members[0].primitive.fusion_class is FusionClass.WINDOW:
            return node.primitive.fusion_class is FusionClass.ELEMENTWISE and self._is_pixelwise(node)
        if node.primitive.fusion_class is not FusionClass.REDUCTION:
            return True
        has_same_axes = all(reduction.params.axes == node.params.axes for reduction in kernel.reductions)
        return has_same_axes and kernel.members[0].primitive.fusion_class is not FusionClass.MATMUL

    def _is_pixelwise(self, node: Node) -> bool:
        """Return whether a window kernel can compute `node` for a masked vector of pixels that spans several rows."""
        pending = [node]
        visited = set[Node]()
        while pending:
            current = pending.pop()
            if current in visited or not current.shape:
                continue
            visited.add(current)
            is_in_memory = current in self._schedule.realized or current.primitive is primitives.RESHAPE
            if is_in_memory and current.dtype.itemsize < _MIN_MASKED_ELEMENT_BYTES:
                return False
            if is_in_memory and current is not node:
                continue
            if current.primitive.fusion_class is FusionClass.ELEMENTWISE:
                pending += current.inputs
            elif current.primitive is not primitives.VIEW or not _NON_SPATIAL_AXES.issuperset(current.params.axes):
                return False
        return True

    def _create_kernel(self, node: Node, reads: Reads) -> Kernel:
        if node.primitive.fusion_class is FusionClass.MATMUL:
            accepts_members = not self._schedule.options.select_matmul_layout(node).is_library_call
        else:
            accepts_members = (
                node.primitive.fusion_class in (*_FUSIBLE_CLASSES, FusionClass.WINDOW)
                or node.primitive is primitives.GATHER
            )
        is_hoisted = node in self._schedule.hoisted
        return Kernel(_get_iteration_shape(node), [node], reads, accepts_members, is_hoisted)


def _delay_window_nodes(nodes: list[Node]) -> list[Node]:
    """Put first the nodes that depend on no window, such as the factors of a normalization, so that those are ready."""
    dependents = set[Node]()
    for node in nodes:
        if node.primitive.fusion_class is FusionClass.WINDOW or (
            dependents and not dependents.isdisjoint(node.dependencies)
        ):
            dependents.add(node)
    if not dependents:
        return nodes
    for node in nodes:  # an update must stay after the readers of its base
        if node.base is not None or not dependents.isdisjoint(node.dependencies):
            dependents.add(node)
    return sorted(nodes, key=dependents.__contains__)


def _get_iteration_shape(node: Node) -> Shape:
    """Return the shape of the loop nest that computes `node`."""
    if node.primitive in (primitives.REDUCE, primitives.NONZERO):
        return node.inputs[0].shape
    if node.primitive is primitives.SCATTER:
        updates = node.inputs[1]
        return updates.shape
    if node.primitive is primitives.UPDATE_ROWS:
        indices = node.inputs[len(node.params.body.rows)]
        return indices.shape
    return node.shape
