"""Rules for the primitives that rearrange, read and update elements."""

import numpy as np

from netbuilder.extend.tensor_ir import Dim, Node, ScatterMode, Untraceable, primitives
from netbuilder.extend.tracing import Selection, Tracer, create_iota, create_view, to_dim, to_size, to_tracer
from netbuilder.extend.values import Array

from ..builder import GraphBuilder
from .dtypes import emit_narrowed, emit_widened, get_compute_dtype
from .table import register_rule


@register_rule(primitives.IOTA)
def _translate_iota(builder: GraphBuilder, node: Node) -> str:
    size = builder.emit_full(to_tracer(to_size(node.shape[0])).node)
    return builder.emit("Range", builder.emit_constant(0), size, builder.emit_constant(1))


@register_rule(primitives.VIEW)
def _translate_view(builder: GraphBuilder, node: Node) -> str:
    result = builder.emit_compact(node.inputs[0])
    dropped_axes = [index for index, axis in enumerate(node.params.axes) if axis is None]
    mapped_axes = [axis for axis in node.params.axes if axis is not None]
    new_axes = [axis for axis in range(len(node.shape)) if axis not in mapped_axes]
    if dropped_axes:
        result = builder.emit("Squeeze", result, builder.emit_constant(dropped_axes))
    if mapped_axes != sorted(mapped_axes):
        result = builder.emit("Transpose", result, perm=np.argsort(mapped_axes).tolist())
    if new_axes:
        result = builder.emit("Unsqueeze", result, builder.emit_constant(new_axes))
    return result


@register_rule(primitives.RESHAPE)
def _translate_reshape(builder: GraphBuilder, node: Node) -> str:
    return builder.emit_reshape(builder.emit_full(node.inputs[0]), node.shape)


@register_rule(primitives.CONCATENATE)
def _translate_concatenate(builder: GraphBuilder, node: Node) -> str:
    return builder.emit("Concat", *map(builder.emit_full, node.inputs), axis=node.params.axis)


@register_rule(primitives.RESIZE)
def _translate_resize(builder: GraphBuilder, node: Node) -> str:
    (source,) = node.inputs
    row_count = node.shape[0]
    new_row_count = to_dim(np.maximum(np.subtract(to_size(row_count), to_size(source.shape[0])), 0))
    new_rows_shape = builder.emit_int_vector([new_row_count, *source.shape[1:]])
    new_rows = builder.emit("Expand", builder.emit_constant(0, source.dtype), new_rows_shape)
    extended = builder.emit("Concat", builder.emit_full(source), new_rows, axis=0)
    return builder.emit("Slice", extended, builder.emit_constant([0]), builder.emit_int_vector([row_count]))


def _compute_indices(selection: Selection) -> list[Array]:
    """Return, for each axis of the array, the index of each element of `selection`."""
    indices = []
    for start, (axis, step) in zip(selection.starts, selection.strides, strict=True):
        index: Array = Tracer(start)
        if axis is not None:
            index = index + create_view(create_iota(selection.shape[axis]), selection.shape, [axis]) * step
        indices.append(index)
    return indices


def _emit_flat_indices(builder: GraphBuilder, array: Node, selection: Selection) -> str:
    """Return the row-major index into `array` of each element of `selection`."""
    flat_index: Array = to_tracer(np.int64(0))
    for index, dim in zip(_compute_indices(selection), array.shape, strict=True):
        flat_index = flat_index * to_size(dim) + index
    return builder.emit("Expand", builder.emit_compact(flat_index.node), builder.emit_int_vector(selection.shape))


@register_rule(primitives.GATHER)
def _translate_gather(builder: GraphBuilder, node: Node) -> str:
    """Emit a `Slice` or a `Gather` for each axis if the axes are independent, or else one `Gather` of elements."""
    source = node.inputs[0]
    selection = Selection.from_node(node)
    indices = [index.node for index in _compute_indices(selection)]
    index_axes = [sorted(builder.get_full_axes(index)) for index in indices]
    nonunit_axes = [axis for axis, dim in enumerate(node.shape) if dim != 1]
    if [axis for axes in index_axes for axis in axes] != nonunit_axes:
        flat_source = builder.emit_reshape(builder.emit_full(source), [-1])
        return builder.emit("Gather", flat_source, _emit_flat_indices(builder, source, selection))

    result = builder.emit_full(source)
    result_dims: list[Dim] = []
    for source_axis in reversed(range(len(source.shape))):
        start = selection.starts[source_axis]
        result_axis, step = selection.strides[source_axis]
        if result_axis is None or step <= 0 or start.shape:
            dims = [node.shape[axis] for axis in index_axes[source_axis]]
            index = builder.emit_reshape(builder.emit_compact(indices[source_axis]), dims)
            result = builder.emit("Gather", result, index, axis=source_axis)
        else:
            length = node.shape[result_axis]
            dims = [length]
            if length != source.shape[source_axis] or step != 1:
                stop = np.add(Tracer(start), np.int64(step) * to_size(length))
                arguments = (to_dim(Tracer(start)), to_dim(stop), source_axis, step)
                result = builder.emit("Slice", result, *(builder.emit_int_vector([x]) for x in arguments))
        result_dims = dims + result_dims
    return result if tuple(result_dims) == node.shape else builder.emit_reshape(result, node.shape)


@register_rule(primitives.SCATTER)
def _translate_scatter(builder: GraphBuilder, node: Node) -> str:
    """Emit `Pad`, or else `ScatterElements` on vectors, where it is fastest.

    Unlike `ScatterND`, that operator applies repeated indices in order.
    """
    base, updates = node.inputs[:2]
    selection = Selection.from_node(node)
    base_values = emit_widened(builder, base)
    update_values = emit_widened(builder, updates)
    is_block_in_uniform_array = node.params.mode is ScatterMode.SET and not builder.get_full_axes(base)
    pads = _compute_pads(base, selection) if is_block_in_uniform_array else None
    if pads:
        scalar = builder.emit_reshape(builder.emit_compact(base), [])
        fill_value = builder.emit_cast(scalar, base.dtype, get_compute_dtype(base.dtype))
        result = builder.emit("Pad", update_values, builder.emit_int_vector(pads), fill_value)
    else:
        operands = (base_values, _emit_flat_indices(builder, base, selection), update_values)
        vectors = [builder.emit_reshape(operand, [-1]) for operand in operands]
        reduction = "add" if node.params.mode is ScatterMode.ADD else "none"
        result = builder.emit_reshape(builder.emit("ScatterElements", *vectors, reduction=reduction), node.shape)
    return emit_narrowed(builder, result, node.dtype)


def _compute_pads(array: Node, selection: Selection) -> list[int] | None:
    """Return ONNX's `pads` from `selection` to `array`, or None unless it is a block with static margins."""
    if selection.strides != primitives.make_unit_strides(len(selection.shape)) or 0 in selection.shape:
        return None
    leading_pads = []
    trailing_pads = []
    for start, length, size in zip(selection.starts, selection.shape, array.shape, strict=True):
        if start.primitive is not primitives.CONSTANT or start.shape:
            return None
        offset = int(start.params.value)
        leading_pads.append(offset)
        if isinstance(size, int) and isinstance(length, int):
            trailing_pads.append(size - length - offset)
        elif size is length:
            trailing_pads.append(0)
        else:
            return None
    return leading_pads + trailing_pads


@register_rule(primitives.UPDATE_ROWS)
def _translate_update_rows(builder: GraphBuilder, node: Node) -> str:
    """Translate the running maximum of float rows, which pools lists of embeddings. No other body is supported."""
    body = node.params.body
    results = [(result.primitive, result.dtype.kind, list(result.inputs)) for result in body.results]
    if body.table_count != 1 or results != [(primitives.MAXIMUM, "f", body.rows)]:
        raise Untraceable("ONNX has no operator for a sequential update of rows")
    table, rows, indices = map(Tracer, node.inputs[:3])
    if body.gathered_operands:
        rows = rows[Tracer(node.inputs[-1])]
    element_indices = builder.emit_full(create_view(indices, rows.node.shape, [0]).node)
    operands = (builder.emit_full(table.node), element_indices, builder.emit_full(rows.node))
    maxima = builder.emit("ScatterElements", *operands, reduction="max")
    # That reduction can skip NaN, so each NaN is added afterwards.
    nans = builder.emit_full(to_tracer(np.where(np.isnan(rows), rows, 0)).node)
    return builder.emit("ScatterElements", maxima, element_indices, nans, reduction="add")
