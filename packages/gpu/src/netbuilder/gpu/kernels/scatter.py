"""Scatters. Updates of the same element are applied in order."""

import contextlib

from netbuilder.extend.compiler import AffineIndex, LoopVariable, Store, merge_by_axes, split_by_axes
from netbuilder.extend.tensor_ir import Node, primitives

from ..cuda.expressions import Evaluator
from ..cuda.kernel_writer import KernelWriter
from ..cuda.source import Point, Source
from ..cuda.syntax import Int, format_bounds_test, format_type
from .reduction import Accumulator
from .repeated_indices import KeyGroups, is_known_sorted

_ASSUMED_GROUP_SIZE = 4


def emit_scatter(writer: KernelWriter) -> None:
    (store,) = writer.kernel.stores
    dtype = store.array.dtype
    may_conflict = any(index.is_indirect for index in store.indices)
    can_add_atomically = store.accumulates and dtype.kind in "iu" and dtype.itemsize >= 4
    if may_conflict and not can_add_atomically:
        _emit_ordered_scatter(writer, store)
        return
    with writer.emit_parallel_loop(writer.kernel.shape) as (source, point):
        evaluator = writer.create_evaluator(source, point)
        offset = source.declare(_compute_store_offset(evaluator, store))
        value = evaluator.evaluate(store.value)
        element = f"{source.get_pointer(writer.outputs[store.array], dtype)}[{offset}]"
        if may_conflict:
            unsigned_type = f"u{8 * dtype.itemsize}"
            with _emit_if_in_bounds(source, offset, store.array):
                source.emit(f"atomicAdd(({unsigned_type}*)&{element}, ({unsigned_type}){value});")
        else:
            source.emit(f"{element} = {_format_update(source, store, element, value)};")


def _emit_ordered_scatter(writer: KernelWriter, store: Store) -> None:
    """The *window* axes of the domain are those that slice the array. The other axes select a window by its offset."""
    node = store.array
    domain = writer.kernel.domain
    window_indices = tuple(_keep_loop_variables(index) for index in store.indices)
    window_variables = {variable for index in window_indices for variable, _ in index.terms}
    window_axes = [axis for axis, variable in enumerate(domain) if variable in window_variables]
    selector_shape, window_shape = split_by_axes(writer.kernel.shape, window_axes)

    def create_evaluator(source: Source, selector: Point, window: Point) -> Evaluator:
        return writer.create_evaluator(source, merge_by_axes(selector, window, window_axes))

    def compute_window_offset(source: Source, selector: Point) -> Int:
        return _compute_store_offset(create_evaluator(source, selector, (0,) * len(window_shape)), store)

    index_arrays = [start for start in node.inputs[2:] if start.shape]
    is_sorted = len(selector_shape) == len(index_arrays) == 1 and is_known_sorted(index_arrays[0])
    groups = KeyGroups(writer, selector_shape, compute_window_offset, is_sorted)
    with writer.emit_parallel_loop(selector_shape + window_shape, _ASSUMED_GROUP_SIZE) as (source, point):
        ranked, window = point[: len(selector_shape)], point[len(selector_shape) :]
        rank = source.declare(source.compute_offset(selector_shape, ranked))
        with groups.emit_if_first(source, rank) as window_offset:
            point_in_window = create_evaluator(source, ranked, window).evaluate_indices(window_indices)
            offset = source.declare(f"{window_offset} + {source.compute_offset(node.shape, point_in_window)}")
            with _emit_if_in_bounds(source, offset, node):
                element = f"{source.get_pointer(writer.outputs[node], node.dtype)}[{offset}]"
                result = source.declare(element, format_type(node.dtype))
                with groups.emit_group_loop(source, rank, window_offset) as selector:
                    value = create_evaluator(source, selector, window).evaluate(store.value)
                    source.emit(f"{result} = {_format_update(source, store, result, value)};")
                source.emit(f"{element} = {result};")


def _keep_loop_variables(index: AffineIndex) -> AffineIndex:
    return AffineIndex(terms=tuple((term, factor) for term, factor in index.terms if isinstance(term, LoopVariable)))


def _compute_store_offset(evaluator: Evaluator, store: Store) -> Int:
    return evaluator.source.compute_offset(store.array.shape, evaluator.evaluate_indices(store.indices))


def _emit_if_in_bounds(source: Source, offset: str, array: Node) -> contextlib.AbstractContextManager[None]:
    """The kernel may run before the guard on its indices."""
    return source.emit_braces(f"if ({format_bounds_test(offset, source.count_elements(array.shape))})")


def _format_update(source: Source, store: Store, old_value: str, value: str) -> str:
    if not store.accumulates:
        return value
    dtype = store.array.dtype
    combiner = primitives.BITWISE_OR if dtype.kind == "b" else primitives.ADD
    return Accumulator(combiner, dtype).format_combination(source, old_value, value)
