"""Rules for the elementwise primitives, in the operators and dtypes that ONNX Runtime has."""

from netbuilder.extend.tensor_ir import BOOL, DType, Node, Primitive, primitives
from netbuilder.extend.tracing import Tracer, get_constant_value

from ..builder import GraphBuilder
from .dtypes import UINT64, get_compute_dtype
from .formulas import FORMULAS, find_formula
from .table import register_rule

_OP_TYPES: dict[Primitive, str] = {
    primitives.ADD: "Add",
    primitives.SUBTRACT: "Sub",
    primitives.MULTIPLY: "Mul",
    primitives.DIVIDE: "Div",
    primitives.POWER: "Pow",
    primitives.MAXIMUM: "Max",
    primitives.MINIMUM: "Min",
    primitives.NEGATIVE: "Neg",
    primitives.ABSOLUTE: "Abs",
    primitives.EQUAL: "Equal",
    primitives.LESS: "Less",
    primitives.LESS_EQUAL: "LessOrEqual",
    primitives.GREATER: "Greater",
    primitives.GREATER_EQUAL: "GreaterOrEqual",
    primitives.BITWISE_AND: "BitwiseAnd",
    primitives.BITWISE_OR: "BitwiseOr",
    primitives.BITWISE_XOR: "BitwiseXor",
    primitives.INVERT: "BitwiseNot",
    primitives.FLOOR: "Floor",
    primitives.CEIL: "Ceil",
    primitives.RINT: "Round",
    primitives.SQRT: "Sqrt",
    primitives.EXP: "Exp",
    primitives.LOG: "Log",
    primitives.SIN: "Sin",
    primitives.COS: "Cos",
    primitives.TAN: "Tan",
    primitives.ARCSIN: "Asin",
    primitives.ARCCOS: "Acos",
    primitives.ARCTAN: "Atan",
    primitives.SINH: "Sinh",
    primitives.COSH: "Cosh",
    primitives.TANH: "Tanh",
    primitives.ARCSINH: "Asinh",
    primitives.ARCCOSH: "Acosh",
    primitives.ARCTANH: "Atanh",
    primitives.ERF: "Erf",
    primitives.COPY: "Identity",
}
_BOOL_OP_TYPES: dict[Primitive, str] = {
    primitives.BITWISE_AND: "And",
    primitives.BITWISE_OR: "Or",
    primitives.BITWISE_XOR: "Xor",
    primitives.INVERT: "Not",
    primitives.EQUAL: "Equal",
}
_PRIMITIVES_WITH_PATTERNS = {primitives.ADD, primitives.MAXIMUM, primitives.DIVIDE}  # these have their own rules


def _emit_operands(builder: GraphBuilder, node: Node) -> tuple[list[str], DType]:
    """Return the compact operands of `node` in the dtype in which it is computed, and that dtype."""
    dtype = node.inputs[0].dtype
    is_unsigned_operator = dtype == UINT64 and node.primitive is not primitives.NEGATIVE
    compute_dtype = dtype if is_unsigned_operator else get_compute_dtype(dtype)
    operands = [builder.emit_cast(builder.emit_compact(operand), dtype, compute_dtype) for operand in node.inputs]
    return operands, compute_dtype


@register_rule(*{*_OP_TYPES, *FORMULAS} - _PRIMITIVES_WITH_PATTERNS)
def _translate_elementwise(builder: GraphBuilder, node: Node) -> str:
    """Translate `node` by its formula if it has one, or else as a single operator."""
    dtype = node.inputs[0].dtype
    if dtype == BOOL and node.primitive in _BOOL_OP_TYPES:
        return builder.emit(_BOOL_OP_TYPES[node.primitive], *map(builder.emit_compact, node.inputs))
    formula = find_formula(node.primitive, dtype)
    if formula:
        return builder.emit_compact(formula(*map(Tracer, node.inputs)).node)
    operands, compute_dtype = _emit_operands(builder, node)
    result = builder.emit(_OP_TYPES[node.primitive], *operands)
    return result if node.primitive in primitives.COMPARISONS else builder.emit_cast(result, compute_dtype, dtype)


@register_rule(primitives.CAST)
def _translate_cast(builder: GraphBuilder, node: Node) -> str:
    (operand,) = node.inputs
    return builder.emit_cast(builder.emit_compact(operand), operand.dtype, node.dtype)


def _is_constant_zero(node: Node) -> bool:
    return bool(get_constant_value(Tracer(node)) == 0)


@register_rule(primitives.ADD)
def _translate_add(builder: GraphBuilder, node: Node) -> str:
    if node.dtype.kind == "f" and any(map(_is_constant_zero, node.inputs)):
        # The optimizer would remove an `Add`, although -0.0 + 0.0 is 0.0.
        return builder.emit("Sum", *map(builder.emit_compact, node.inputs))
    return _translate_elementwise(builder, node)


@register_rule(primitives.MAXIMUM)
def _translate_maximum(builder: GraphBuilder, node: Node) -> str:
    """Recognize ReLU, which runtimes fuse with the preceding layer."""
    a, b = node.inputs
    if node.dtype.kind == "f" and _is_constant_zero(b):
        return builder.emit("Relu", builder.emit_compact(a))
    return _translate_elementwise(builder, node)


@register_rule(primitives.DIVIDE)
def _translate_divide(builder: GraphBuilder, node: Node) -> str:
    """Recognize softmax, which runtimes compute with fewer traversals of memory."""
    logits = _match_softmax(node)
    if logits and len(logits.shape) - 1 in builder.get_full_axes(logits):
        return builder.emit("Softmax", builder.emit_compact(logits), axis=-1)
    return _translate_elementwise(builder, node)


def _match_softmax(quotient: Node) -> Node | None:
    """Return `x` if `quotient` is `e / sum(e)` with `e = exp(x - max(x))` along the last axis, or else None."""
    numerator, denominator = quotient.inputs
    if numerator.primitive is not primitives.EXP or numerator.inputs[0].primitive is not primitives.SUBTRACT:
        return None
    logits, maxima = numerator.inputs[0].inputs
    is_normalized = _is_broadcast_row_reduction(denominator, primitives.ADD, numerator)
    return logits if is_normalized and _is_broadcast_row_reduction(maxima, primitives.MAXIMUM, logits) else None


def _is_broadcast_row_reduction(node: Node, combiner: Primitive, x: Node) -> bool:
    """Return whether `node` is the reduction of `x` over its last axis, broadcast to the shape of `x`."""
    last_axis = len(x.shape) - 1
    if node.primitive is not primitives.VIEW or node.params.axes != tuple(range(last_axis)):
        return False
    reduction = node.inputs[0]
    if reduction.primitive is not primitives.REDUCE or reduction.inputs != (x,):
        return False
    return reduction.params.combiner is combiner and reduction.params.axes == (last_axis,)


@register_rule(primitives.QUOTIENT, primitives.FMOD)
def _translate_truncated_division(builder: GraphBuilder, node: Node) -> str:
    (a, b), compute_dtype = _emit_operands(builder, node)
    if node.dtype.kind == "f":
        return builder.emit("Mod", a, b, fmod=1)
    if get_constant_value(Tracer(node.inputs[1])) in (None, 0, -1):
        result = _emit_nontrapping_division(builder, a, b, compute_dtype)
    else:
        result = builder.emit("Div", a, b)
    if node.primitive is primitives.FMOD:
        result = builder.emit("Sub", a, builder.emit("Mul", result, b))
    return builder.emit_cast(result, compute_dtype, node.dtype)


def _emit_nontrapping_division(builder: GraphBuilder, a: str, b: str, dtype: DType) -> str:
    """Divide integers, but never by 0 or -1, which can kill the process before a guard has failed."""
    is_zero = builder.emit("Equal", b, builder.emit_constant(0, dtype))
    nonzero_divisor = builder.emit("Add", b, builder.emit_cast(is_zero, BOOL, dtype))
    if dtype == UINT64:
        return builder.emit("Div", a, nonzero_divisor)
    is_minus_one = builder.emit("Equal", b, builder.emit_constant(-1, dtype))
    safe_divisor = builder.emit("Where", is_minus_one, builder.emit_constant(2, dtype), nonzero_divisor)
    return builder.emit("Where", is_minus_one, builder.emit("Neg", a), builder.emit("Div", a, safe_divisor))


@register_rule(primitives.LEFT_SHIFT, primitives.RIGHT_SHIFT)
def _translate_shift(builder: GraphBuilder, node: Node) -> str:
    """Translate a shift. ONNX shifts only unsigned integers, and only by less than their width."""
    value, count = (builder.emit_cast(builder.emit_compact(x), x.dtype, UINT64) for x in node.inputs)
    direction = "LEFT" if node.primitive is primitives.LEFT_SHIFT else "RIGHT"
    sign_mask = None
    if node.dtype.kind == "i" and direction == "RIGHT":  # a negative value is complemented before and after
        is_negative = builder.emit("Greater", value, builder.emit_constant(2**63 - 1, UINT64))
        all_ones = builder.emit_constant(2**64 - 1, UINT64)
        sign_mask = builder.emit("Mul", builder.emit_cast(is_negative, BOOL, UINT64), all_ones)
        value = builder.emit("BitwiseXor", value, sign_mask)
    max_count = builder.emit_constant(63, UINT64)
    result = builder.emit("BitShift", value, builder.emit("BitwiseAnd", count, max_count), direction=direction)
    is_count_in_range = builder.emit("LessOrEqual", count, max_count)
    result = builder.emit("Mul", result, builder.emit_cast(is_count_in_range, BOOL, UINT64))
    if sign_mask:
        result = builder.emit("BitwiseXor", result, sign_mask)
    return builder.emit_cast(result, UINT64, node.dtype)
