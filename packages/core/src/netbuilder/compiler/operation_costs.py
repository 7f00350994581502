"""The cost of the elements of a node, in *operations*, each about one addition."""

import math

from netbuilder.tensor_ir import Node, Shape, primitives

# The cost in operations of one element, for a function of the math library or an access that may miss the cache.
EXPENSIVE_ELEMENT_OPERATIONS = 24

_INEXPENSIVE_UFUNCS = primitives.COMPARISONS | {
    primitives.ADD,
    primitives.SUBTRACT,
    primitives.MULTIPLY,
    primitives.DIVIDE,
    primitives.MAXIMUM,
    primitives.MINIMUM,
    primitives.NEGATIVE,
    primitives.ABSOLUTE,
    primitives.COPYSIGN,
    primitives.SQRT,
    primitives.FLOOR,
    primitives.CEIL,
    primitives.RINT,
    primitives.TRUNC,
    primitives.BITWISE_AND,
    primitives.BITWISE_OR,
    primitives.BITWISE_XOR,
    primitives.INVERT,
    primitives.LEFT_SHIFT,
    primitives.RIGHT_SHIFT,
}
_EXPENSIVE_PRIMITIVES = (primitives.UFUNCS - _INEXPENSIVE_UFUNCS) | primitives.SPECIAL | {primitives.QUOTIENT}


def estimate_element_count(shape: Shape, dynamic_size: int) -> int:
    """Return the number of elements of `shape` if each of its dynamic sizes is `dynamic_size`."""
    return math.prod(dim if isinstance(dim, int) else dynamic_size for dim in shape)


def count_element_operations(node: Node) -> int:
    """Return the cost in operations of one element of `node`, without that of its inputs."""
    if node.primitive in (primitives.GATHER, primitives.SCATTER):
        is_expensive = any(axis is None for axis, _ in node.params.strides[-1:])  # neighbors are not adjacent
        is_expensive = is_expensive and not primitives.is_remapping(node)
    else:
        is_expensive = node.primitive in _EXPENSIVE_PRIMITIVES
    return EXPENSIVE_ELEMENT_OPERATIONS if is_expensive else 1
