"""The translation of a NumPy index into the starts and strides of `gather` and `scatter`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.tensor_ir import BOOL, INT64, Dim, Node, Shape, Untraceable, get_active_graph, primitives
from netbuilder.tensor_ir.primitives import ScatterMode, Strides
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, apply_primitive, get_constant_value, require, to_dim, to_tracer
from .broadcasting import broadcast_shapes, broadcast_to_shape, create_iota, create_view, require_equal_shapes
from .casting import cast
from .shapes import ravel

_MAX_STEP = 2**62  # the length of a slice is computed in int64


class Selection(NamedTuple):
    """The elements that an index selects, as the arguments of `gather` and `scatter`."""

    shape: Shape
    starts: tuple[Node, ...]
    strides: Strides

    @staticmethod
    def from_node(node: Node) -> "Selection":
        """Return the selection of a `gather` or `scatter` node."""
        if node.primitive is primitives.GATHER:
            return Selection(node.shape, node.inputs[1:], node.params.strides)
        return Selection(node.inputs[1].shape, node.inputs[2:], node.params.strides)

    @staticmethod
    def from_offsets(shape: Shape, offsets: Sequence[Array]) -> "Selection":
        """Return the contiguous block of `shape` that starts at `offsets`."""
        starts = tuple(to_tracer(offset).node for offset in offsets)
        return Selection(shape, starts, primitives.make_unit_strides(len(shape)))

    @property
    def is_slice(self) -> bool:
        return not any(start.shape for start in self.starts)

    def compose(self, inner: "Selection") -> "Selection":
        """Return the selection of `x[self][inner]`. Both must be slices."""
        starts = []
        strides: list[tuple[int | None, int]] = []
        for start, (axis, step) in zip(self.starts, self.strides, strict=True):
            if axis is None:
                starts.append(start)
                strides.append((None, 0))
            else:
                inner_axis, inner_step = inner.strides[axis]
                starts.append(_add_multiple(start, inner.starts[axis], step))
                strides.append((inner_axis, step * inner_step))
        return Selection(inner.shape, tuple(starts), tuple(strides))

    def gather(self, x: Tracer) -> Tracer:
        inputs = [x.node, *self.starts]
        return Tracer(get_active_graph().apply_primitive(primitives.GATHER, inputs, self.strides, shape=self.shape))

    def scatter(self, x: Tracer, updates: Tracer, mode: ScatterMode) -> Tracer:
        if mode is ScatterMode.SET and self._is_updated_view(x, updates.node):
            inner = updates.node
            return self.compose(Selection.from_node(inner)).scatter(x, Tracer(inner.inputs[1]), inner.params.mode)
        inputs = [x.node, broadcast_to_shape(updates, self.shape).node, *self.starts]
        node = get_active_graph().apply_primitive(primitives.SCATTER, inputs, self.strides, mode)
        return Tracer(node, ValueCategory.ARRAY)

    def _is_updated_view(self, x: Tracer, node: Node) -> bool:
        """Return whether `node` is this slice of `x` after a slice update, as when the update of a view reaches `x`."""
        if node.primitive is not primitives.SCATTER or not (self.is_slice and Selection.from_node(node).is_slice):
            return False
        view = node.inputs[0]
        return view.primitive is primitives.GATHER and view.inputs[0] is x.node and Selection.from_node(view) == self


def _add_multiple(start: Node, offset: Node, factor: int) -> Node:
    """Return `start + factor * offset`, which is a constant if both are."""
    start_value, offset_value = (_convert_index(Tracer(node)) for node in (start, offset))
    if isinstance(start_value, int) and (start_value, factor) == (0, 1):
        return offset
    if isinstance(offset_value, int) and not offset_value:
        return start
    return to_tracer(start_value + (offset_value if factor == 1 else factor * offset_value)).node


def list_key_items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def is_full_slice(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None


def find_true_indices(mask: Tracer) -> Tracer:
    """Return the flat indices of the true elements of the bool array `mask`."""
    flat_mask = ravel(mask)
    return apply_primitive(primitives.NONZERO, [flat_mask], shape=[to_dim(flat_mask.sum())])


def _convert_index(index: Array) -> Array:
    """Return `index` as an int if it is constant, or else as an int64 tracer."""
    index = to_tracer(index)
    if index.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers or booleans, got {index.dtype}")
    constant = get_constant_value(index)
    return cast(index, INT64) if constant is None else constant


def _clamp_value(value: Any, low: Any, high: Any) -> Any:
    if all(isinstance(x, int) for x in (value, low, high)):
        return min(max(value, low), high)
    return np.minimum(np.maximum(value, low), high)


def _wrap_negative_index(index: Any, size: Any) -> Any:
    if isinstance(index, int):
        return index + size if index < 0 else index
    return np.where(index < 0, index + size, index)


def _resolve_slice(item: slice, size: Any) -> tuple[Any, Any, Any]:
    """Return the start, the step and the length of a slice of an axis of `size`."""
    if is_full_slice(item):
        return 0, 1, size
    step = 1 if item.step is None else _convert_index(item.step)
    require(
        (step != 0) & (step > -_MAX_STEP) & (step < _MAX_STEP),
        lambda: f"slice step cannot be zero or reach 2**62 in magnitude, got {step}",
    )

    def select_by_direction(forward: Any, backward: Any) -> Any:
        if isinstance(step, int):
            return forward if step > 0 else backward
        return np.where(step > 0, forward, backward)

    low = select_by_direction(0, -1)
    high = select_by_direction(size, size - 1)

    def resolve_bound(bound: Any) -> Any:
        return _clamp_value(_wrap_negative_index(_convert_index(bound), size), low, high)

    default_start = select_by_direction(low, high)
    default_stop = select_by_direction(high, low)
    start = default_start if item.start is None else resolve_bound(item.start)
    stop = default_stop if item.stop is None else resolve_bound(item.stop)
    extent = _clamp_value(select_by_direction(stop - start, start - stop), 0, size)
    stride = abs(step)
    if isinstance(step, int) and stride == 1:
        return start, step, extent
    return start, step, (extent + stride - 1) // stride


def _convert_mask_to_indices(mask: Tracer, shape: Shape) -> list[Array]:
    """Return one index array for each axis of `mask`, which indexes axes of `shape`."""
    require_equal_shapes(mask.node.shape, shape)
    flat_indices: Array = find_true_indices(mask)
    indices = []
    for size in mask.shape[:0:-1]:
        divisor = np.maximum(size, 1)
        indices.append(flat_indices % divisor)
        flat_indices = flat_indices // divisor
    return [flat_indices, *reversed(indices)]


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tracer) and item.dtype == BOOL


def _count_indexed_axes(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if _is_mask(item) else 1


def _normalize_key(x: Tracer, key: Any) -> list[Any]:
    """Return `key` as slices, None and integer tracers, with one slice or tracer for each axis of `x`."""
    items: list[Any] = [
        item if item is None or item is ... or isinstance(item, slice) else to_tracer(item)
        for item in list_key_items(key)
    ]
    if any(_is_mask(item) and not item.ndim for item in items):
        raise Untraceable("its index is a boolean scalar")
    indexed_count = sum(map(_count_indexed_axes, items))
    ellipsis_count = sum(item is ... for item in items)
    require(indexed_count <= x.ndim, f"too many indices for an array of rank {x.ndim}: got {indexed_count}", IndexError)
    require(ellipsis_count <= 1, f"an index can have only one ellipsis, got {ellipsis_count}", IndexError)

    result: list[Any] = []
    axis = 0
    for item in items:
        axis_count = x.ndim - indexed_count if item is ... else _count_indexed_axes(item)
        if item is ... and axis_count:
            result += [slice(None)] * axis_count
        elif _is_mask(item):
            result += _convert_mask_to_indices(item, x.node.shape[axis : axis + axis_count])
        else:
            result.append(item)  # an ellipsis for zero axes stays, because it separates the index arrays around it
        axis += axis_count
    return result + [slice(None)] * (x.ndim - axis)


def _resolve_index(item: Tracer, axis: int, size: Any) -> Tracer:
    """Return the non-negative indices for an integer or an index array, after a bounds check."""
    given_index = _convert_index(item)
    index = _wrap_negative_index(given_index, size)
    require(
        (index >= 0) & (index < size),
        lambda: f"index {given_index} is out of bounds for axis {axis} with size {size}",
        IndexError,
    )
    return to_tracer(index)


def compute_selection(x: Tracer, key: Any) -> Selection:
    """Return the selection of `x[key]`, for basic and advanced indexing."""
    items = _normalize_key(x, key)
    advanced = [number for number, item in enumerate(items) if isinstance(item, Tracer)]
    advanced_shape = broadcast_shapes((), *(items[number].node.shape for number in advanced))
    # As in NumPy, the axes of adjacent index arrays replace them, and those of separated ones come first.
    are_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    shape: list[Dim] = [] if are_adjacent else list(advanced_shape)
    advanced_axes = range(len(advanced_shape))
    starts: list[tuple[Any, Sequence[int]]] = []  # each with the axes of the selection along which it varies
    strides: list[tuple[int | None, int]] = []
    for number, item in enumerate(items):
        source_axis = len(starts)
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            start, step, length = _resolve_slice(item, x.shape[source_axis])
            result_axis = len(shape)
            shape.append(to_dim(length))
            if isinstance(step, int):
                starts.append((start, ()))
                strides.append((result_axis, step))
            else:
                starts.append((start + step * create_iota(shape[-1]), [result_axis]))
                strides.append((None, 0))
        elif item is not ...:
            if are_adjacent and number == advanced[0]:
                advanced_axes = range(len(shape), len(shape) + len(advanced_shape))
                shape.extend(advanced_shape)
            index = _resolve_index(item, source_axis, x.shape[source_axis])
            starts.append((broadcast_to_shape(index, advanced_shape) if index.ndim else index, advanced_axes))
            strides.append((None, 0))

    start_nodes = []
    for start, axes in starts:
        start = to_tracer(start)
        start_nodes.append(create_view(start, shape, axes).node if start.ndim else start.node)
    return Selection(tuple(shape), tuple(start_nodes), tuple(strides))
