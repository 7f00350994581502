"""Access analysis: which element each point of a kernel reads or writes, and whether two accesses overlap."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from netbuilder.tensor_ir import FusionClass, Node, Shape, primitives

from .schedule import get_storage_node

_MAX_EXPANSION_DEPTH = 8  # of the integer arithmetic in a start


class LinearForm(NamedTuple):
    """`constant + sum(coefficient * node for node, coefficient in terms)`, over integer scalars."""

    constant: int = 0
    terms: frozenset[tuple[Node, int]] = frozenset()

    @classmethod
    def from_node(cls, node: Node) -> "LinearForm":
        if node.primitive is primitives.CONSTANT:
            return cls(int(node.params.value))
        return cls(0, frozenset([(node, 1)]))

    def add_multiple(self, other: "LinearForm", factor: int) -> "LinearForm":
        """Return `self + factor * other`."""
        coefficients = dict(self.terms)
        for node, coefficient in other.terms:
            coefficients[node] = coefficients.get(node, 0) + factor * coefficient
        terms = frozenset((node, coefficient) for node, coefficient in coefficients.items() if coefficient)
        return LinearForm(self.constant + factor * other.constant, terms)


class AxisAccess(NamedTuple):
    """At the point `i` of a domain, the index `start + step * i[axis]`, or just `start` if `axis` is None."""

    start: LinearForm = LinearForm()
    axis: int | None = None
    step: int = 0


# An index for each axis of an array. In this module, None stands for an access to any element.
Access: TypeAlias = tuple[AxisAccess, ...]


def make_identity_access(rank: int) -> Access:
    return tuple(AxisAccess(LinearForm(), axis, 1) for axis in range(rank))


def is_slice_update(node: Node) -> bool:
    """Return whether `node` is a scatter without index arrays, so that each point writes an element of its own."""
    return node.primitive is primitives.SCATTER and not any(start.shape for start in node.inputs[2:])


def is_slice_assignment(node: Node) -> bool:
    return is_slice_update(node) and node.params.mode is primitives.ScatterMode.SET


def compute_write_access(update: Node) -> Access:
    """Return the element that each point of a slice update writes."""
    identity = make_identity_access(len(update.inputs[1].shape))
    return _compose_selection(update, update.inputs[2:], identity)


def get_domain(root: Node) -> Shape:
    """Return the shape of the loop nest that computes a map, a reduction or a slice update."""
    if root.primitive is primitives.SCATTER:
        return root.inputs[1].shape
    return root.inputs[0].shape if root.primitive is primitives.REDUCE else root.shape


def get_origin(update: Node, members: list[Node]) -> Node:
    """Return the array outside a kernel of `members` from which a chain of updates leads to `update`."""
    while update in members:
        update = get_storage_node(update.inputs[0])
    return update


def iter_root_reads(root: Node) -> Iterator[tuple[Node, Access | None]]:
    """Yield the array operands of the realized node `root`, with the element that each point of its domain reads.

    The base of a slice update is left out.
    """
    identity = make_identity_access(len(get_domain(root)))
    if is_slice_update(root):
        if identity:
            yield root.inputs[1], identity
    elif root.primitive is primitives.REDUCE:
        yield root.inputs[0], identity
    else:
        yield from iter_operand_reads(root, identity or None)


def iter_operand_reads(node: Node, access: Access | None) -> Iterator[tuple[Node, Access | None]]:
    """Yield the array operands of `node`, with the element of each that the element of `node` at `access` needs."""
    for operand_index, operand in enumerate(node.inputs):
        if operand.shape:
            yield operand, access and _compute_operand_access(node, operand_index, access)


def _compute_operand_access(node: Node, operand_index: int, access: Access) -> Access | None:
    if node.primitive.fusion_class is FusionClass.ELEMENTWISE:
        return access
    if node.primitive is primitives.VIEW:
        return tuple(AxisAccess() if axis is None else access[axis] for axis in node.params.axes)
    if node.primitive is not primitives.GATHER:
        return None
    if operand_index > 0:
        return access
    starts = node.inputs[1:]
    has_index_arrays = any(start.shape for start in starts)
    return None if has_index_arrays and not primitives.is_remapping(node) else _compose_selection(node, starts, access)


def _compose_selection(node: Node, starts: Sequence[Node], access: Access) -> Access:
    result = []
    for start, (axis, step) in zip(starts, node.params.strides, strict=True):
        if start.shape:  # a computed index, for whose unknown offset `node` stands
            inner = access[start.params.axes[0] or 0 if start.primitive is primitives.VIEW else 0]
            result.append(inner._replace(start=LinearForm.from_node(node).add_multiple(inner.start, 1)))
            continue
        inner = AxisAccess() if axis is None else access[axis]
        offset = LinearForm.from_node(start).add_multiple(inner.start, step)
        result.append(AxisAccess(offset, inner.axis, step * inner.step))
    return tuple(result)


def collect_reads(roots: Iterable[Node], realized: Collection[Node]) -> dict[Node, set[Access | None]]:
    """Return the accesses of `roots`, and of the nodes that are inlined into them, to each realized array."""
    visited: set[tuple[Node, Access | None]] = set()
    reads: dict[Node, set[Access | None]] = defaultdict(set)
    worklist = [read for root in roots for read in iter_root_reads(root)]
    while worklist:
        node, access = read = worklist.pop()
        if node in realized:
            reads[node].add(access)
        elif read not in visited:
            visited.add(read)
            worklist.extend(iter_operand_reads(node, access))
    return reads


def has_loop_carried_dependence(update: Node, access: Access | None) -> bool:
    """Return whether one point of the slice update `update` may write an element that another accesses at `access`."""
    if access is None or update.inputs[0].primitive is primitives.RESHAPE:  # the indices refer to different shapes
        return True
    write_access = compute_write_access(update)
    has_equal_slices = all(
        written.axis is None or written == accessed for written, accessed in zip(write_access, access, strict=True)
    )
    return not has_equal_slices and not are_disjoint(write_access, access, get_domain(update))


def are_disjoint(first: Access, second: Access, domain: Shape) -> bool:
    """Return whether no element is accessed at both `first` and `second`, by any two points of `domain`."""
    return any(_are_indices_disjoint(a, b, domain) for a, b in zip(first, second, strict=True))


def _are_indices_disjoint(first: AxisAccess, second: AxisAccess, domain: Shape) -> bool:
    moduli: list[int] = []
    difference = _expand_terms(first.start.add_multiple(second.start, -1), moduli, _MAX_EXPANSION_DEPTH)
    if difference.terms:
        return False
    divisor = math.gcd(first.step, second.step, *moduli)
    if divisor and difference.constant % divisor:
        return True
    if moduli:
        return False
    first_low, first_high = _compute_offset_range(first, domain)
    second_low, second_high = _compute_offset_range(second, domain)
    return difference.constant + first_low > second_high or difference.constant + first_high < second_low


def _compute_offset_range(index: AxisAccess, domain: Shape) -> list[float]:
    """Return the least and the greatest distance of `index` from its start."""
    if index.axis is None:
        return [0, 0]
    extent = domain[index.axis]
    return sorted([0, index.step * (max(extent - 1, 0) if isinstance(extent, int) else math.inf)])


def _expand_terms(form: LinearForm, moduli: list[int], depth: int) -> LinearForm:
    """Look through sums and differences. The result equals `form` up to multiples of the numbers added to `moduli`."""
    if not depth:
        return form
    result = LinearForm(form.constant)
    for node, coefficient in form.terms:
        expansion = LinearForm.from_node(node)
        if node.primitive in (primitives.ADD, primitives.SUBTRACT):
            left, right = map(LinearForm.from_node, node.inputs)
            sign = 1 if node.primitive is primitives.ADD else -1
            expansion = _expand_terms(left.add_multiple(right, sign), moduli, depth - 1)
        elif modulus := _get_wrap_around_size(node):
            moduli.append(modulus)
            expansion = _expand_terms(LinearForm.from_node(node.inputs[2]), moduli, depth - 1)
        result = result.add_multiple(expansion, coefficient)
    return result


def _get_wrap_around_size(node: Node) -> int | None:
    """Return `size` if `node` is `where(..., index + size, index)`, as for an index that may be negative."""
    if node.primitive is not primitives.WHERE:
        return None
    _, wrapped, index = node.inputs
    if wrapped.primitive is not primitives.ADD or wrapped.inputs[0] is not index:
        return None
    size = wrapped.inputs[1]
    return int(size.params.value) if size.primitive is primitives.CONSTANT else None
