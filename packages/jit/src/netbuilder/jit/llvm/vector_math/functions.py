"""The math functions by their names in the C library, and the choice between that library and a formula."""

import functools
from collections.abc import Callable

from netbuilder.extend.tensor_ir import DType

from ..arithmetic import Arithmetic
from ..builder import Builder
from ..target import has_fused_multiply_add
from ..values import Value, parse_float_constant
from . import error_function, exponential, logarithm, power, remainder, trigonometric
from .lanes import Lanes

_FORMULAS: dict[str, Callable[..., Lanes]] = {
    "exp": exponential.emit_exp,
    "exp2": exponential.emit_exp2,
    "expm1": exponential.emit_expm1,
    "sinh": exponential.emit_sinh,
    "cosh": exponential.emit_cosh,
    "tanh": exponential.emit_tanh,
    "log": logarithm.emit_log,
    "log2": logarithm.emit_log2,
    "log10": logarithm.emit_log10,
    "log1p": logarithm.emit_log1p,
    "asinh": logarithm.emit_arcsinh,
    "acosh": logarithm.emit_arccosh,
    "atanh": logarithm.emit_arctanh,
    "sin": trigonometric.emit_sin,
    "cos": trigonometric.emit_cos,
    "tan": trigonometric.emit_tan,
    "asin": trigonometric.emit_arcsin,
    "acos": trigonometric.emit_arccos,
    "atan": trigonometric.emit_arctan,
    "atan2": trigonometric.emit_arctan2,
    "pow": power.emit_power,
    "cbrt": power.emit_cbrt,
    "hypot": power.emit_hypot,
    "fmod": remainder.emit_fmod,
    "erf": error_function.emit_erf,
    "erfc": error_function.emit_erfc,
}
# These are short and have no branch. The others are subroutines, so a module compiles each once.
_INLINED_FORMULAS = frozenset(["exp", "tanh", "log"])
_FORMULAS_WITHOUT_FMA = frozenset(["exp", "exp2", "expm1", "sinh", "cosh", "tanh", "log", "log1p"])
_INTRINSICS = frozenset(["exp", "log", "pow", "sin", "cos"])  # LLVM folds and simplifies these on scalars


def emit_math_function(name: str, ops: Arithmetic, *operands: Value) -> Value:
    """Emit the C library's function `name`. A scalar calls that library as Python does, unless `ops` forbids it."""
    first = operands[0]
    if first.lanes == 1 and not ops.uses_vector_math:
        return (ops.call_intrinsic if name in _INTRINSICS else ops.call_libm)(name, *operands)
    if name not in _FORMULAS or not (has_fused_multiply_add() or name in _FORMULAS_WITHOUT_FMA):
        return ops.call_libm(name, *operands)
    if name in _INLINED_FORMULAS:
        return _FORMULAS[name](Lanes(ops, first)).value
    if name == "pow" and (exponent := parse_float_constant(operands[1])) and power.can_expand_power(exponent):
        return _call_subroutine(ops.builder, f"pow.{exponent}", power.make_power_formula(exponent), first)
    return _call_subroutine(ops.builder, name, _FORMULAS[name], *operands)


def _call_subroutine(builder: Builder, name: str, formula: Callable[..., Lanes], *operands: Value) -> Value:
    first = operands[0]
    symbol = f"math.{name}.{first.intrinsic_suffix}"
    builder.declarations.update(_define_subroutine(symbol, formula, first.dtype, first.lanes, len(operands)))
    return first._replace(name=builder.assign(f"call {first.type} @{symbol}({', '.join(map(str, operands))})"))


@functools.lru_cache(maxsize=256)
def _define_subroutine(
    symbol: str, formula: Callable[..., Lanes], dtype: DType, lanes: int, operand_count: int
) -> dict[str, None]:
    """Return the definition of the function `symbol`, and the declarations that it needs."""
    builder = Builder()
    ops = Arithmetic(builder)
    parameters = [Value(builder.create_name("%p"), dtype, lanes) for _ in range(operand_count)]
    result = formula(*(Lanes(ops, parameter) for parameter in parameters)).value
    signature = f"define internal {result.type} @{symbol}({', '.join(map(str, parameters))}) #0 {{"
    definition = "\n".join([signature, *builder.prologue, *builder.lines, f"  ret {result}", "}"])
    return {**builder.declarations, definition: None}
