"""The rule for each primitive on a GPU. Inputs and constants need none, because the block plan binds them."""

from netbuilder.extend.compiler import PlanOptions
from netbuilder.extend.tensor_ir import Primitive, primitives

from .cuda.kernel_writer import Rule
from .cuda.module import BUFFER_REUSE_DELAY
from .cuda.stages import RESERVED_WORDS
from .kernels.elementwise import (
    format_cast,
    format_float_negation,
    format_invert,
    format_where,
    make_call_rule,
    make_infix_rule,
    make_libm_rule,
    make_overloaded_rule,
)
from .kernels.loop_nest import emit_loop_nest
from .kernels.matmul import emit_matmul, select_matmul_layout
from .kernels.row_update import emit_row_update
from .kernels.scan import emit_cumsum, emit_nonzero
from .kernels.scatter import emit_scatter
from .kernels.solve import emit_solve
from .kernels.sort import emit_sort

PLAN_OPTIONS = PlanOptions(
    reserved_words=RESERVED_WORDS,
    select_matmul_layout=select_matmul_layout,
    has_fixed_buffers=True,  # a CUDA graph depends on the addresses that it passes to cuBLAS
    reuse_delay=BUFFER_REUSE_DELAY,
)

RULES: dict[Primitive, Rule] = {
    # In the kernel IR, these are affine indices.
    primitives.IOTA: Rule(emit_loop_nest),
    primitives.VIEW: Rule(emit_loop_nest),
    primitives.RESHAPE: Rule(emit_loop_nest),
    primitives.GATHER: Rule(emit_loop_nest),
    # Kernels
    primitives.REDUCE: Rule(emit_loop_nest),
    primitives.MATMUL: Rule(emit_matmul),
    primitives.SCATTER: Rule(emit_scatter),
    primitives.UPDATE_ROWS: Rule(emit_row_update),
    primitives.NONZERO: Rule(emit_nonzero),
    primitives.CUMSUM: Rule(emit_cumsum),
    primitives.SORT: Rule(emit_sort),
    primitives.ARGSORT: Rule(emit_sort),
    primitives.SOLVE: Rule(emit_solve),
    primitives.RESIZE: Rule(lambda _: None),  # it is only an allocation and a base copy
    # Operators
    primitives.ADD: Rule(emit_loop_nest, make_overloaded_rule(make_infix_rule("+"), "wrapping_add")),
    primitives.SUBTRACT: Rule(emit_loop_nest, make_overloaded_rule(make_infix_rule("-"), "wrapping_subtract")),
    primitives.MULTIPLY: Rule(emit_loop_nest, make_overloaded_rule(make_infix_rule("*"), "wrapping_multiply")),
    primitives.NEGATIVE: Rule(emit_loop_nest, make_overloaded_rule(format_float_negation, "negative")),
    primitives.ABSOLUTE: Rule(emit_loop_nest, make_overloaded_rule(make_libm_rule("fabs"), "absolute")),
    primitives.FMOD: Rule(emit_loop_nest, make_overloaded_rule(make_libm_rule("fmod"), "integer_remainder")),
    primitives.DIVIDE: Rule(emit_loop_nest, make_infix_rule("/")),
    primitives.EQUAL: Rule(emit_loop_nest, make_infix_rule("==")),
    primitives.NOT_EQUAL: Rule(emit_loop_nest, make_infix_rule("!=")),
    primitives.LESS: Rule(emit_loop_nest, make_infix_rule("<")),
    primitives.LESS_EQUAL: Rule(emit_loop_nest, make_infix_rule("<=")),
    primitives.GREATER: Rule(emit_loop_nest, make_infix_rule(">")),
    primitives.GREATER_EQUAL: Rule(emit_loop_nest, make_infix_rule(">=")),
    primitives.BITWISE_AND: Rule(emit_loop_nest, make_infix_rule("&")),
    primitives.BITWISE_OR: Rule(emit_loop_nest, make_infix_rule("|")),
    primitives.BITWISE_XOR: Rule(emit_loop_nest, make_infix_rule("^")),
    primitives.QUOTIENT: Rule(emit_loop_nest, make_call_rule("quotient")),
    primitives.MAXIMUM: Rule(emit_loop_nest, make_call_rule("maximum")),
    primitives.MINIMUM: Rule(emit_loop_nest, make_call_rule("minimum")),
    primitives.LEFT_SHIFT: Rule(emit_loop_nest, make_call_rule("left_shift")),
    primitives.RIGHT_SHIFT: Rule(emit_loop_nest, make_call_rule("right_shift")),
    primitives.STRONG_MULTIPLY: Rule(emit_loop_nest, make_call_rule("strong_multiply")),
    primitives.STRONG_DIVIDE: Rule(emit_loop_nest, make_call_rule("strong_divide")),
    primitives.ADD_OVERFLOWS: Rule(emit_loop_nest, make_call_rule("add_overflows")),
    primitives.SUBTRACT_OVERFLOWS: Rule(emit_loop_nest, make_call_rule("subtract_overflows")),
    primitives.MULTIPLY_OVERFLOWS: Rule(emit_loop_nest, make_call_rule("multiply_overflows")),
    primitives.INVERT: Rule(emit_loop_nest, format_invert),
    primitives.WHERE: Rule(emit_loop_nest, format_where),
    primitives.CAST: Rule(emit_loop_nest, format_cast),
    primitives.COPY: Rule(emit_loop_nest, format_cast),
    # Math functions
    primitives.COPYSIGN: Rule(emit_loop_nest, make_libm_rule("copysign")),
    primitives.EXP: Rule(emit_loop_nest, make_libm_rule("exp")),
    primitives.EXPM1: Rule(emit_loop_nest, make_libm_rule("expm1")),
    primitives.LOG: Rule(emit_loop_nest, make_libm_rule("log")),
    primitives.TANH: Rule(emit_loop_nest, make_libm_rule("tanh")),
    primitives.POWER: Rule(emit_loop_nest, make_libm_rule("pow")),
    primitives.SQRT: Rule(emit_loop_nest, make_libm_rule("sqrt")),
    primitives.SIN: Rule(emit_loop_nest, make_libm_rule("sin")),
    primitives.COS: Rule(emit_loop_nest, make_libm_rule("cos")),
    primitives.FLOOR: Rule(emit_loop_nest, make_libm_rule("floor")),
    primitives.CEIL: Rule(emit_loop_nest, make_libm_rule("ceil")),
    primitives.RINT: Rule(emit_loop_nest, make_libm_rule("rint")),
    primitives.TRUNC: Rule(emit_loop_nest, make_libm_rule("trunc")),
    primitives.EXP2: Rule(emit_loop_nest, make_libm_rule("exp2")),
    primitives.LOG2: Rule(emit_loop_nest, make_libm_rule("log2")),
    primitives.LOG10: Rule(emit_loop_nest, make_libm_rule("log10")),
    primitives.LOG1P: Rule(emit_loop_nest, make_libm_rule("log1p")),
    primitives.CBRT: Rule(emit_loop_nest, make_libm_rule("cbrt")),
    primitives.HYPOT: Rule(emit_loop_nest, make_libm_rule("hypot")),
    primitives.TAN: Rule(emit_loop_nest, make_libm_rule("tan")),
    primitives.SINH: Rule(emit_loop_nest, make_libm_rule("sinh")),
    primitives.COSH: Rule(emit_loop_nest, make_libm_rule("cosh")),
    primitives.ARCSIN: Rule(emit_loop_nest, make_libm_rule("asin")),
    primitives.ARCCOS: Rule(emit_loop_nest, make_libm_rule("acos")),
    primitives.ARCTAN: Rule(emit_loop_nest, make_libm_rule("atan")),
    primitives.ARCTAN2: Rule(emit_loop_nest, make_libm_rule("atan2")),
    primitives.ARCSINH: Rule(emit_loop_nest, make_libm_rule("asinh")),
    primitives.ARCCOSH: Rule(emit_loop_nest, make_libm_rule("acosh")),
    primitives.ARCTANH: Rule(emit_loop_nest, make_libm_rule("atanh")),
    primitives.ERF: Rule(emit_loop_nest, make_libm_rule("erf")),
    primitives.ERFC: Rule(emit_loop_nest, make_libm_rule("erfc")),
    primitives.GAMMA: Rule(emit_loop_nest, make_libm_rule("tgamma")),
    primitives.LGAMMA: Rule(emit_loop_nest, make_libm_rule("lgamma")),
}
