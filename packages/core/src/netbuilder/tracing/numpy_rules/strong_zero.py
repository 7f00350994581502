"""Products with a strong zero, on arrays and on tracers: zero times anything, including infinity and NaN, is zero.

Gradients apply the chain rule with these. A value that does not affect the result then contributes nothing, even
where its local derivative is not finite.
"""

from collections.abc import Callable

import numpy as np

from netbuilder.tensor_ir import Node, Primitive, is_exporting, is_tracing, primitives
from netbuilder.tensor_ir.strong_zero import compute_strong_matmul, compute_strong_product, compute_strong_quotient
from netbuilder.values import Array

from ..tracer import Tracer, to_tracer
from .casting import cast, promote_dtypes
from .elementwise import apply_elementwise
from .matmul import lower_matmul


def strong_multiply(a: Array, b: Array) -> Array:
    """Return `a * b` for floats, and 0 wherever a factor is 0."""
    if is_tracing() and not is_exporting():
        return _trace_elementwise(primitives.STRONG_MULTIPLY, primitives.MULTIPLY, a, b)
    return compute_strong_product(a, b)


def strong_divide(a: Array, b: Array) -> Array:
    """Return `a / b` for floats, and 0 wherever `a` is 0 or `b` is infinite."""
    if is_tracing() and not is_exporting():
        return _trace_elementwise(primitives.STRONG_DIVIDE, primitives.DIVIDE, a, b)
    return compute_strong_quotient(a, b)


def strong_matmul(a: Array, b: Array) -> Array:
    """Return `a @ b` for float matrices, without the terms that have a factor of 0."""
    if is_tracing() and not is_exporting():
        return lower_matmul(a, b, has_strong_zero=True)
    return compute_strong_matmul(a, b)


# For each primitive that can have a strong zero, the function that traces it.
STRONG_OPERATIONS: dict[Primitive, Callable[[Array, Array], Array]] = {
    primitives.STRONG_MULTIPLY: strong_multiply,
    primitives.STRONG_DIVIDE: strong_divide,
    primitives.MATMUL: strong_matmul,
}


def _trace_elementwise(strong_primitive: Primitive, ieee_primitive: Primitive, a: Array, b: Array) -> Tracer:
    operands = [to_tracer(a), to_tracer(b)]
    dtype = promote_dtypes(*operands)
    operands = [cast(operand, dtype) for operand in operands]
    if any(_is_finite_nonzero_constant(operand.node) for operand in operands):
        return apply_elementwise(ieee_primitive, *operands)
    return apply_elementwise(strong_primitive, *operands)


def _is_finite_nonzero_constant(node: Node) -> bool:
    if node.primitive is primitives.VIEW:
        node = node.inputs[0]
    if node.primitive is not primitives.CONSTANT:
        return False
    return bool(np.isfinite(node.params.value).all() and node.params.value.all())
