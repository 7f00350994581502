"""Scalarization: the graph of one block as statements on scalars. Array statements become loops."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netbuilder.tensor_ir import FLOAT64, FusionClass, Graph, Node, Shape, primitives, topological_sort

from .builder import Memory, NestBuilder, add_carried
from .nest import Loop, LoopRejected, list_accesses
from .values import get_constant

_MAX_UNROLLED_ELEMENTS = 9
_MAX_FLOAT32_SUM_LENGTH = 128  # a longer sum accumulates in float64, to be as accurate as NumPy's pairwise sum


class LazyArray(NamedTuple):
    """An array that is not in memory. Each reader of an element computes it."""

    scalarizer: "BlockScalarizer"
    node: Node


class BlockScalarizer:
    """Lowers the nodes of one execution of a block. The caller binds the inputs in `scalars` and `arrays`."""

    def __init__(self, builder: NestBuilder) -> None:
        self.scalars: dict[Node, Node] = {}
        self.arrays: dict[Node, Memory | LazyArray] = {}
        self._builder = builder
        self._values = builder.values
        self._pending_guard: Node | None = None  # an array that must be all true, and that no loop has tested yet
        self._elements: dict[tuple[Node, tuple[Node, ...]], Node] = {}

    def lower_graph(self, graph: Graph, roots: Sequence[Node]) -> None:
        """Add the statements that test the guards of `graph`, and that compute the scalars and updates in `roots`."""
        visited: set[Node] = set()
        for guard in graph.guards:
            if _is_conjunction_of_elements(guard):
                self._lower_nodes(topological_sort(guard.inputs, visited))
                self._flush_pending_guard()
                self._pending_guard = guard.inputs[0]
            else:
                self._lower_nodes(topological_sort([guard], visited))
                self._builder.add_check(self.scalars[guard])
        self._lower_nodes(topological_sort(roots, visited))
        self._flush_pending_guard()

    def get_sizes(self, shape: Shape) -> tuple[Node, ...]:
        return tuple(self._values.create_constant(dim) if isinstance(dim, int) else self.scalars[dim] for dim in shape)

    def _lower_nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self.scalars or node in self.arrays:
                continue
            self._elements.clear()
            if node.primitive is primitives.SCATTER:
                self._lower_scatter(node)
            elif node.primitive is primitives.REDUCE and not node.shape:
                self.scalars[node] = self._lower_reduction(node)
            elif not node.shape:
                self.scalars[node] = self._compute_element(node, ())

    # Elements

    def get_element(self, node: Node, indices: tuple[Node, ...]) -> Node:
        if not node.shape:
            return self.scalars[node]
        source = self.arrays.get(node)
        if isinstance(source, Memory):
            return self._builder.load_element(source, indices)
        if source is not None:
            source.scalarizer._elements.clear()
            return source.scalarizer.get_element(source.node, indices)
        if (node, indices) not in self._elements:
            self._elements[node, indices] = self._compute_element(node, indices)
        return self._elements[node, indices]

    def _compute_element(self, node: Node, indices: tuple[Node, ...]) -> Node:
        primitive = node.primitive
        if primitive is primitives.CONSTANT and not node.shape:
            return self._values.create_constant(node.params.value, node.dtype)
        if primitive is primitives.IOTA:
            return indices[0]
        if primitive is primitives.VIEW:
            zero = self._values.create_constant(0)
            source_indices = tuple(zero if axis is None else indices[axis] for axis in node.params.axes)
            return self.get_element(node.inputs[0], source_indices)
        if primitive is primitives.RESHAPE:
            return self.get_element(node.inputs[0], self._map_reshaped_indices(node, indices))
        if primitive is primitives.GATHER:
            return self.get_element(node.inputs[0], self._compute_selection(node, node.inputs[1:], indices))
        if primitive.fusion_class is FusionClass.ELEMENTWISE:
            operands = [self.get_element(operand, indices) for operand in node.inputs]
            return self._values.apply(primitive, *operands, dtype=node.dtype)
        raise LoopRejected(f"it has the array operation {primitive.name}")

    def _map_reshaped_indices(self, node: Node, indices: tuple[Node, ...]) -> tuple[Node, ...]:
        """Return the indices in the source of a reshape that only adds and removes axes of size 1."""
        source_shape = node.inputs[0].shape
        if [dim for dim in source_shape if dim != 1] != [dim for dim in node.shape if dim != 1]:
            raise LoopRejected("it reshapes an array")
        kept_indices = (index for index, dim in zip(indices, node.shape, strict=True) if dim != 1)
        return tuple(self._values.create_constant(0) if dim == 1 else next(kept_indices) for dim in source_shape)

    def _compute_selection(self, node: Node, starts: Sequence[Node], indices: tuple[Node, ...]) -> tuple[Node, ...]:
        selection = []
        for start, (axis, step) in zip(starts, node.params.strides, strict=True):
            if start.shape:
                self._flush_pending_guard()
            index = self.get_element(start, indices)
            if axis is not None:
                distance = self._values.apply(primitives.MULTIPLY, indices[axis], step)
                index = self._values.apply(primitives.ADD, index, distance)
            selection.append(index)
        return tuple(selection)

    # Array statements

    def _iter_points(self, shape: Shape, loops: list[Loop]) -> Iterator[tuple[Node, ...]]:
        """Yield the indices of each element, unrolled or inside new `loops`. A pending guard of `shape` is tested."""
        if self._pending_guard is not None and self._pending_guard.shape != shape:
            self._flush_pending_guard()
        guard, self._pending_guard = self._pending_guard, None
        sizes = self.get_sizes(shape)
        constants = [get_constant(size) for size in sizes]
        if None not in constants and math.prod(constants) <= _MAX_UNROLLED_ELEMENTS:
            points = itertools.product(*([*map(self._values.create_constant, range(size))] for size in constants))
        else:
            points = self._enter_loops(sizes, loops)  # type: ignore[assignment]
        for indices in points:
            if guard is not None:
                self._builder.add_check(self.get_element(guard, indices))
            yield indices
        self._elements.clear()

    def _enter_loops(self, sizes: Sequence[Node], loops: list[Loop]) -> Iterator[tuple[Node, ...]]:
        if not sizes:
            yield ()
        elif get_constant(sizes[0]) == 1:
            yield from ((self._values.create_constant(0), *inner) for inner in self._enter_loops(sizes[1:], loops))
        else:
            with self._builder.enter_loop(sizes[0]) as loop:
                loops.append(loop)
                yield from ((loop.index, *inner) for inner in self._enter_loops(sizes[1:], loops))
            self._builder.add_statement(loop)

    def _flush_pending_guard(self) -> None:
        if self._pending_guard is not None:
            for _ in self._iter_points(self._pending_guard.shape, []):
                pass

    def _lower_reduction(self, node: Node) -> Node:
        values = self._values
        (source,) = node.inputs
        combiner = node.params.combiner
        length = math.prod(dim if isinstance(dim, int) else math.inf for dim in source.shape if dim)
        is_long_sum = node.dtype.kind == "f" and combiner is primitives.ADD and length > _MAX_FLOAT32_SUM_LENGTH
        dtype = FLOAT64 if is_long_sum else node.dtype
        if dtype.kind == "b":
            is_disjunction = combiner in (primitives.ADD, primitives.MAXIMUM)
            combiner = primitives.BITWISE_OR if is_disjunction else primitives.BITWISE_AND

        result = values.create_constant(primitives.get_reduction_identity(node.params.combiner, dtype), dtype)
        loops: list[Loop] = []
        for indices in self._iter_points(source.shape, loops):
            accumulators = []
            for loop in loops:
                accumulators.append(add_carried(values, loop, dtype, result))
                result = accumulators[-1].value
            result = values.apply(combiner, result, values.cast(self.get_element(source, indices), dtype))
            for accumulator in reversed(accumulators):
                accumulator.next, result = result, accumulator.final
        return values.cast(result, node.dtype)

    def _lower_scatter(self, node: Node) -> None:
        builder = self._builder
        base, updates, *starts = node.inputs
        memory = self.arrays.get(base)
        if not isinstance(memory, Memory) or memory != builder.get_memory(memory.array):
            raise LoopRejected("it updates a copy of an array")
        array = memory.array
        accumulates = node.params.mode is primitives.ScatterMode.ADD

        loops: list[Loop] = []
        stores = []
        for indices in self._iter_points(updates.shape, loops):
            stores.append((self._compute_selection(node, starts, indices), self.get_element(updates, indices)))
            if loops:
                reads_array = any(access.array is array for access in list_accesses(loops[-1].body))
                for loop in loops:
                    loop.is_atomic = reads_array
                self._store_update(memory, *stores.pop(), accumulates)
                builder.invalidate_memory(array)
        for selection, update in stores:  # those that are unrolled follow all of their loads
            self._store_update(builder.get_memory(array), selection, update, accumulates)
        self.arrays[node] = builder.get_memory(array)

    def _store_update(self, memory: Memory, selection: tuple[Node, ...], update: Node, accumulates: bool) -> None:
        builder = self._builder
        if accumulates:
            combiner = primitives.BITWISE_OR if update.dtype.kind == "b" else primitives.ADD
            current = builder.load_element(builder.invalidate_memory(memory.array), selection)
            update = self._values.apply(combiner, current, update)
        builder.store_element(memory.array, selection, update)
        builder.record_element(builder.invalidate_memory(memory.array), selection, update)


def _is_conjunction_of_elements(guard: Node) -> bool:
    return guard.primitive is primitives.REDUCE and guard.params.combiner is primitives.MINIMUM
