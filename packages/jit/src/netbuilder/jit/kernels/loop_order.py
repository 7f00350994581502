"""The loops of a map: axes along which all accesses are contiguous collapse into one, and the strides order them."""

from collections import Counter
from typing import NamedTuple, TypeAlias

from netbuilder.extend.compiler import IndexValue, Indices, KernelIR, LoopVariable
from netbuilder.extend.tensor_ir import Dim, Node, Shape

# A polynomial in the dynamic sizes: the coefficient of each product of sizes, which are given by their serials.
_Stride: TypeAlias = dict[tuple[int, ...], int]
_Strides: TypeAlias = dict[LoopVariable, _Stride]  # of one access, in elements

_ADJACENT_STRIDES: list[_Stride] = [{}, {(): 1}, {(): -1}]


class Loop(NamedTuple):
    """A loop over consecutive `axes` of the domain. Its index is bound to the last one, and the others stay 0."""

    axes: tuple[int, ...]
    strided_access_count: int  # the loads and stores that could not use whole vectors along it


def plan_loops(kernel: KernelIR, lanes: int) -> list[Loop]:
    """Return the loops from the outermost to the innermost, for vectors of `lanes`. Axes of size 1 have none."""
    accesses = [_compute_strides(load.shape, load.indices) for load in kernel.loads]
    accesses += [_compute_strides(store.array.shape, store.indices) for store in kernel.stores]
    indices = [_compute_strides((1,), (item.index,)) for item in kernel.expressions if isinstance(item, IndexValue)]

    loops: list[Loop] = []
    for axis, variable in enumerate(kernel.domain):
        if variable.extent == 1:
            continue
        outer_axes: tuple[int, ...] = ()
        if loops and _can_collapse(kernel.domain[loops[-1].axes[-1]], variable, [*accesses, *indices]):
            outer_axes = loops.pop().axes
        strided_access_count = sum(strides.get(variable, {}) not in _ADJACENT_STRIDES for strides in accesses)
        loops.append(Loop((*outer_axes, axis), strided_access_count))

    candidates = [loop for loop in loops[:-1] if _has_whole_vector(kernel, loop, lanes)]
    if candidates and _has_whole_vector(kernel, loops[-1], lanes):  # otherwise the rows may share cache lines
        innermost = min([loops[-1], *candidates], key=lambda loop: loop.strided_access_count)
        loops.remove(innermost)
        loops.append(innermost)
    return loops


def _compute_strides(shape: Shape, indices: Indices) -> _Strides:
    sums: dict[LoopVariable, Counter[tuple[int, ...]]] = {}
    axis_stride: _Stride = {(): 1}
    for dim, index in zip(reversed(shape), reversed(indices), strict=True):
        for term, coefficient in index.terms:
            if isinstance(term, LoopVariable):
                sums.setdefault(term, Counter()).update(_multiply_stride(axis_stride, coefficient))
        axis_stride = _multiply_stride(axis_stride, dim)
    return {variable: _multiply_stride(stride, 1) for variable, stride in sums.items()}


def _multiply_stride(stride: _Stride, factor: Dim) -> _Stride:
    """The result has no coefficient of 0, so equal polynomials compare equal."""
    if isinstance(factor, Node):
        return {tuple(sorted([*sizes, factor.serial])): coefficient for sizes, coefficient in stride.items()}
    return {sizes: coefficient * factor for sizes, coefficient in stride.items() if coefficient * factor}


def _can_collapse(outer: LoopVariable, inner: LoopVariable, accesses: list[_Strides]) -> bool:
    return all(strides.get(outer, {}) == _multiply_stride(strides.get(inner, {}), inner.extent) for strides in accesses)


def _has_whole_vector(kernel: KernelIR, loop: Loop, lanes: int) -> bool:
    extents = [kernel.domain[axis].extent for axis in loop.axes]
    return any(isinstance(extent, Node) or extent >= lanes for extent in extents)
