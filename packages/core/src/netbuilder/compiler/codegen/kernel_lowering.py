"""Lowers the kernels and the scalar steps of a schedule to the kernel IR."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from netbuilder.tensor_ir import FusionClass, Node, Shape, primitives

from ..pipeline import schedule_graph
from ..schedule import Kernel, MatmulLayout, ScalarStep, ScheduleOptions, get_storage_node
from .kernel_ir import (
    AffineIndex,
    Expression,
    IndexValue,
    Indices,
    IndirectIndex,
    KernelIR,
    Load,
    LoopVariable,
    Operand,
    Operation,
    Reduction,
    Result,
    RowAccess,
    RowUpdate,
    Scalar,
    ScalarAssignment,
    Store,
    make_indices,
)

ExpressionT = TypeVar("ExpressionT", bound=Expression)


def create_domain(shape: Shape, prefix: str = "i") -> tuple[LoopVariable, ...]:
    return tuple(LoopVariable(f"{prefix}{axis}", extent) for axis, extent in enumerate(shape))


class ExpressionBuilder:
    """Builds the expression for an element of a node. It loads the arrays of `in_memory`, and inlines all others."""

    def __init__(self, in_memory: Collection[Node]) -> None:
        self.expressions: list[Expression] = []
        self._in_memory = in_memory
        self._elements: dict[tuple[Node, Indices], Expression] = {}
        self._assignments: dict[Node, Store] = {}

    def get_element(self, node: Node, indices: Indices) -> Expression:
        key = (node, indices if node.shape else ())
        if key not in self._elements:
            if not node.shape:
                self._elements[key] = self._record(Scalar(node))
            elif node in self._assignments:
                self._elements[key] = self._forward_assignment(self._assignments[node], indices)
            elif node in self._in_memory:
                self._elements[key] = self._record(Load(node, node.shape, indices))
            else:
                self._elements[key] = self.compute_element(node, indices)
        return self._elements[key]

    def define_element(self, node: Node, indices: Indices, value: Expression) -> None:
        self._elements[node, indices] = value

    def define_assignment(self, store: Store) -> None:
        """Record a slice assignment of the kernel. Each later read is either of that slice or disjoint from it."""
        self._assignments[store.array] = store

    def _forward_assignment(self, store: Store, indices: Indices) -> Expression:
        if all(map(AffineIndex.equals, store.indices, indices)):
            return store.value
        return self.get_element(store.array.inputs[0], indices)

    def compute_element(self, node: Node, indices: Indices) -> Expression:
        """Return the element in terms of the inputs of `node`, even if `node` is in memory."""
        if node.primitive is primitives.IOTA:
            return self._record(IndexValue(indices[0]))
        source = node.inputs[0]
        if node.primitive is primitives.VIEW:
            source_indices = tuple(AffineIndex() if axis is None else indices[axis] for axis in node.params.axes)
            return self.get_element(source, source_indices)
        if node.primitive is primitives.RESHAPE:
            return self._record(Load(source, node.shape, indices))
        if node.primitive is primitives.GATHER:
            element = self.get_element(source, self.compute_selection(node, node.inputs[1:], indices))
            if node.is_row_selection and isinstance(element, Load) and element.array is source:
                element.is_row_selection = True
            return element
        operands = tuple(self.get_element(operand, indices) for operand in node.inputs)
        return self._record(Operation(node, operands))

    def compute_selection(self, node: Node, starts: Sequence[Node], indices: Indices) -> Indices:
        """Return the indices that the gather or scatter `node` accesses for element `indices` of its selection."""
        selection = []
        for start, (axis, step) in zip(starts, node.params.strides, strict=True):
            index = self._lower_start(start, indices)
            selection.append(index if axis is None else index.add(indices[axis].scale(step)))
        return tuple(selection)

    def _lower_start(self, start: Node, indices: Indices) -> AffineIndex:
        if start.primitive is primitives.CONSTANT and not start.shape:
            return AffineIndex(int(start.params.value))
        value = self.get_element(start, indices)
        if isinstance(value, Scalar) and not start.shape:
            return AffineIndex.from_term(value)
        return AffineIndex.from_term(IndirectIndex(value))

    def _record(self, expression: ExpressionT) -> ExpressionT:
        self.expressions.append(expression)
        return expression


def lower_scalar(step: ScalarStep, realized: Collection[Node]) -> ScalarAssignment:
    value = ExpressionBuilder(realized).compute_element(step.node, ())
    return ScalarAssignment(step.node, value, tuple(step.reads))


def lower_kernel(step: Kernel, realized: Collection[Node]) -> KernelIR:
    root = step.members[0]
    copied_nodes = [node for node in step.stored if node.base and node not in step.input_output_aliases]
    kernel = KernelIR(
        members=step.members,
        nodes=_collect_inlined_nodes(step, realized),
        domain=create_domain(step.shape),
        stored=step.stored,
        aliases=step.input_output_aliases,
        base_copies=[node for node in copied_nodes if node not in step.border_copies],
        border_copies=step.border_copies,
        is_sunk=step.is_sunk,
        result=Result(root),
    )
    builder = ExpressionBuilder(realized)
    if step.stages:
        _lower_stages(kernel, step, realized)
        return kernel
    if step.combined_partials:
        _lower_combination(kernel, builder, step.combined_partials)
    elif root.primitive is primitives.UPDATE_ROWS:
        kernel.row_update = _lower_row_update(kernel, builder)
    elif root.primitive is primitives.NONZERO:
        _lower_nonzero(kernel, builder)
    elif root.primitive is not primitives.RESIZE:  # a resize is only its base copy
        kernel.operands = _lower_operands(kernel, builder)
        _lower_members(kernel, builder, step.sunk_members)
    kernel.expressions = builder.expressions
    return kernel


def _lower_stages(kernel: KernelIR, step: Kernel, realized: Collection[Node]) -> None:
    kernel.stages = [lower_kernel(stage, realized) for stage in step.stages]
    kernel.row_tiling = step.row_tiling
    for stage in kernel.stages:
        kernel.stores += stage.stores
        kernel.expressions += stage.expressions


def _lower_combination(kernel: KernelIR, builder: ExpressionBuilder, partials: Node) -> None:
    value = builder.get_element(partials, make_indices(kernel.domain))
    kernel.nodes = [kernel.root, partials]
    kernel.values.append(value)
    kernel.reductions.append(Reduction(kernel.root, value))
    kernel.reduction_axes = (0,)


def _collect_inlined_nodes(step: Kernel, realized: Collection[Node]) -> list[Node]:
    nodes = dict.fromkeys(step.members)
    worklist = list(step.members)
    while worklist:
        for source in worklist.pop().inputs:
            if source not in realized and source not in nodes:
                nodes[source] = None
                worklist.append(source)
    return list(nodes)


def _lower_operand(builder: ExpressionBuilder, node: Node, variables: Sequence[LoopVariable]) -> Operand:
    return Operand(node, tuple(variables), builder.get_element(node, make_indices(variables)))


def _lower_operands(kernel: KernelIR, builder: ExpressionBuilder) -> list[Operand]:
    root = kernel.root
    if root.primitive is primitives.MATMUL:
        left, right = root.inputs
        *batch, row, column = kernel.domain
        inner = LoopVariable("k", left.shape[-1])
        return [
            _lower_operand(builder, left, [*batch, row, inner]),
            _lower_operand(builder, right, [*batch, inner, column]),
        ]
    if root.primitive.fusion_class in (FusionClass.WINDOW, FusionClass.OPAQUE):  # each point may read any element
        return [_lower_operand(builder, node, create_domain(node.shape, "j")) for node in root.inputs]
    return []


def _lower_members(kernel: KernelIR, builder: ExpressionBuilder, sunk_members: Collection[Node]) -> None:
    indices = make_indices(kernel.domain)
    for member in kernel.members:
        if member.primitive is primitives.REDUCE:
            value = builder.get_element(member.inputs[0], indices)
            kernel.reductions.append(Reduction(member, value))
            kernel.reduction_axes = member.params.axes
        elif member.primitive is primitives.SCATTER:
            value = _lower_scatter(kernel, builder, member)
        else:
            is_result = member is kernel.root and kernel.operands
            value = kernel.result if is_result else builder.compute_element(member, indices)
            builder.define_element(member, indices, value)
            if member in kernel.stored:
                kernel.stores.append(Store(member, indices, value, is_sunk=member in sunk_members))
        kernel.values.append(value)


def _lower_scatter(kernel: KernelIR, builder: ExpressionBuilder, node: Node) -> Expression:
    """Add the store of the scatter `node`, and return its value."""
    _, updates, *starts = node.inputs
    indices = make_indices(kernel.domain)
    selection = builder.compute_selection(node, starts, indices)
    value = builder.get_element(updates, indices)
    store = Store(node, selection, value, accumulates=node.params.mode is primitives.ScatterMode.ADD)
    builder.define_assignment(store)
    if node in kernel.stored:
        overwritten_store = (node.base, selection)
        kernel.stores = [other for other in kernel.stores if (other.array, other.indices) != overwritten_store]
        kernel.stores.append(store)
    return value


def _lower_nonzero(kernel: KernelIR, builder: ExpressionBuilder) -> None:
    """The store runs where the operand is true. The kernel's result is the number of earlier points where it is."""
    kernel.operands.append(_lower_operand(builder, kernel.root.inputs[0], kernel.domain))
    (index,) = make_indices(kernel.domain)
    destination = AffineIndex.from_term(IndirectIndex(kernel.result))
    kernel.stores.append(Store(kernel.root, (destination,), IndexValue(index)))


def _lower_row_update(kernel: KernelIR, builder: ExpressionBuilder) -> RowUpdate:
    body: primitives.RowUpdateBody = kernel.root.params.body
    inputs = kernel.root.inputs
    row_count = len(body.rows)
    iteration = make_indices(kernel.domain)
    table_index = builder.get_element(inputs[row_count], iteration)

    arrays = [get_storage_node(node) for node in inputs[:row_count]]
    for member in kernel.members:
        arrays[member.params.result_index] = member
    row_indices = [iteration[0]] * row_count
    row_indices[: body.table_count] = [AffineIndex.from_term(IndirectIndex(table_index))] * body.table_count
    index_vectors = inputs[len(inputs) - len(body.gathered_operands) :]
    for row_number, vector in zip(body.gathered_operands, index_vectors, strict=True):
        row_indices[row_number] = AffineIndex.from_term(IndirectIndex(builder.get_element(vector, iteration)))

    schedule = schedule_graph(
        body.graph, body.results, ScheduleOptions(select_matmul_layout=lambda _: MatmulLayout.ANY)
    )
    steps: list[ScalarAssignment | KernelIR] = []
    for step in schedule.steps:
        if isinstance(step, Kernel):
            steps.append(lower_kernel(step, schedule.realized))
        elif isinstance(step, ScalarStep):
            steps.append(lower_scalar(step, schedule.realized))
    return RowUpdate(
        table_index=table_index,
        rows=list(map(RowAccess, body.rows, arrays, row_indices)),
        invariants=dict(zip(body.invariants, map(get_storage_node, inputs[row_count + 1 :]), strict=False)),
        steps=steps,
        results=schedule.outputs,
    )
