"""Uniformity analysis: which values differ between the lanes of a vectorized loop, and how their addresses do."""

from netbuilder.tensor_ir import INT64, Node, primitives, topological_sort

from .builder import compute_offset_polynomial
from .nest import Access, Loop, iter_statements, list_used_values
from .values import ValueGraph

_BOUNDARY_PRIMITIVES = (primitives.WHERE, primitives.MINIMUM, primitives.MAXIMUM, primitives.FMOD)


def find_varying_values(loop: Loop) -> set[Node]:
    """Return the values in `loop` that can differ between its iterations at the same point of its inner loops."""
    dependencies: dict[Node, list[Node]] = {}  # of the leaves
    for statement in iter_statements(loop.body):
        if isinstance(statement, Access) and not statement.is_store:
            dependencies[statement.value] = list(statement.indices)
        elif isinstance(statement, Loop):
            controls = list(filter(None, [statement.trip_count, statement.exit_condition]))
            for carried in statement.carried:
                sources = list(filter(None, [carried.initial, carried.next]))
                # Lanes that leave the loop at different iterations keep different final values.
                sources += controls if carried.has_final else []
                dependencies[carried.value] = dependencies[carried.final] = sources

    roots = [*list_used_values(loop.body), *(carried.next for carried in loop.carried), *dependencies]
    nodes = topological_sort([*roots, *(source for sources in dependencies.values() for source in sources)])
    varying = {loop.index, *(carried.value for carried in loop.carried)}
    previous_count = 0
    while len(varying) > previous_count:
        previous_count = len(varying)
        for node in nodes:
            if not varying.isdisjoint(dependencies.get(node, node.inputs)):
                varying.add(node)
    return varying


def find_lane_stride(values: ValueGraph, access: Access, loop: Loop, varying: set[Node]) -> int | None:
    """Return the constant distance between the elements that `access` has in adjacent iterations of `loop`."""
    offset = compute_offset_polynomial(values, access.array, access.indices)
    coefficient = offset.get_coefficient(loop.index)
    if coefficient is None or not coefficient.is_constant or varying.intersection(offset.symbols) - {loop.index}:
        return None
    return coefficient.constant


def is_mostly_adjacent(values: ValueGraph, access: Access, loop: Loop, varying: set[Node]) -> bool:
    """Return whether the last index of `access` follows that of `loop`, except where it wraps around or is clipped."""
    *outer_indices, index = access.indices
    while index.primitive in _BOUNDARY_PRIMITIVES:
        operands = index.inputs[::-1] if index.primitive is primitives.WHERE else index.inputs
        candidates = [operand for operand in operands if operand in varying and operand.dtype == INT64]
        if not candidates:
            return False
        index = candidates[0]
    polynomial = values.to_polynomial(index) - values.to_polynomial(loop.index)
    return varying.isdisjoint([*outer_indices, *polynomial.symbols])
