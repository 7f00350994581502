"""The rule for each primitive on a CPU. Inputs and constants need none, because the block plan binds them."""

from collections.abc import Callable

from netbuilder.extend.compiler import PlanOptions
from netbuilder.extend.tensor_ir import Primitive, primitives

from .kernels.convolution import emit_convolution, select_convolution_execution
from .kernels.direct_windows import emit_pooling
from .kernels.elementwise import (
    emit_cast,
    emit_fmod,
    emit_where,
    make_function_rule,
    make_intrinsic_rule,
    make_math_rule,
    make_overflow_rule,
)
from .kernels.loop_nest import emit_loop_nest, select_loop_nest_execution
from .kernels.matmul import emit_matmul, select_matmul_execution, select_matmul_layout
from .kernels.row_update import emit_row_update
from .kernels.scan import emit_cumsum, emit_nonzero, select_nonzero_execution
from .kernels.scatter import emit_scatter, select_scatter_execution
from .kernels.solve import emit_solve
from .kernels.sort import emit_sort
from .kernels.winograd import emit_winograd_convolution
from .llvm.arithmetic import Arithmetic
from .llvm.frame import RESERVED_WORDS
from .llvm.kernel_writer import Execution, KernelWriter, Rule
from .llvm.scope import ElementRule

PLAN_OPTIONS = PlanOptions(
    reserved_words=RESERVED_WORDS,
    select_matmul_layout=select_matmul_layout,
    sinks_stores=True,
    fuses_slices=True,
    fuses_rows=True,
)

_LOOP_NEST = Rule(emit_loop_nest, select_loop_nest_execution)


def _make_elementwise_rule(emit_element: ElementRule) -> Rule:
    return _LOOP_NEST._replace(emit_element=emit_element)


def _make_inline_rule(emit_kernel: Callable[[KernelWriter], None]) -> Rule:
    return Rule(emit_kernel, lambda _: Execution.PROFILED_INLINE)


RULES: dict[Primitive, Rule] = {
    # In the kernel IR, these are affine indices.
    primitives.IOTA: _LOOP_NEST,
    primitives.VIEW: _LOOP_NEST,
    primitives.RESHAPE: _LOOP_NEST,
    primitives.GATHER: _LOOP_NEST,
    # Kernels
    primitives.REDUCE: _LOOP_NEST,
    primitives.MATMUL: Rule(emit_matmul, select_matmul_execution),
    primitives.CONV: Rule(emit_convolution, select_convolution_execution),
    primitives.WINOGRAD_CONV: Rule(emit_winograd_convolution, select_convolution_execution),
    primitives.MAX_POOL: Rule(emit_pooling, lambda _: Execution.PARALLEL),
    primitives.AVERAGE_POOL: Rule(emit_pooling, lambda _: Execution.PARALLEL),
    primitives.SCATTER: Rule(emit_scatter, select_scatter_execution),
    primitives.UPDATE_ROWS: Rule(emit_row_update, lambda _: Execution.PARALLEL_BY_ROW),
    primitives.NONZERO: Rule(emit_nonzero, select_nonzero_execution),
    primitives.CUMSUM: _make_inline_rule(emit_cumsum),
    primitives.SORT: _make_inline_rule(emit_sort),
    primitives.ARGSORT: _make_inline_rule(emit_sort),
    primitives.SOLVE: _make_inline_rule(emit_solve),
    primitives.RESIZE: _make_inline_rule(lambda _: None),  # it is only an allocation and a base copy
    # Operators
    primitives.ADD: _make_elementwise_rule(make_function_rule(Arithmetic.add)),
    primitives.SUBTRACT: _make_elementwise_rule(make_function_rule(Arithmetic.subtract)),
    primitives.MULTIPLY: _make_elementwise_rule(make_function_rule(Arithmetic.multiply)),
    primitives.DIVIDE: _make_elementwise_rule(make_function_rule(Arithmetic.divide)),
    primitives.FMOD: _make_elementwise_rule(make_function_rule(emit_fmod)),
    primitives.QUOTIENT: _make_elementwise_rule(make_function_rule(Arithmetic.quotient)),
    primitives.MAXIMUM: _make_elementwise_rule(make_function_rule(Arithmetic.maximum)),
    primitives.MINIMUM: _make_elementwise_rule(make_function_rule(Arithmetic.minimum)),
    primitives.NEGATIVE: _make_elementwise_rule(make_function_rule(Arithmetic.negative)),
    primitives.ABSOLUTE: _make_elementwise_rule(make_function_rule(Arithmetic.absolute)),
    primitives.COPYSIGN: _make_elementwise_rule(make_function_rule(Arithmetic.copysign)),
    primitives.STRONG_MULTIPLY: _make_elementwise_rule(make_function_rule(Arithmetic.strong_multiply)),
    primitives.STRONG_DIVIDE: _make_elementwise_rule(make_function_rule(Arithmetic.strong_divide)),
    primitives.EQUAL: _make_elementwise_rule(make_function_rule(Arithmetic.equal)),
    primitives.NOT_EQUAL: _make_elementwise_rule(make_function_rule(Arithmetic.not_equal)),
    primitives.LESS: _make_elementwise_rule(make_function_rule(Arithmetic.less)),
    primitives.LESS_EQUAL: _make_elementwise_rule(make_function_rule(Arithmetic.less_equal)),
    primitives.GREATER: _make_elementwise_rule(make_function_rule(Arithmetic.greater)),
    primitives.GREATER_EQUAL: _make_elementwise_rule(make_function_rule(Arithmetic.greater_equal)),
    primitives.BITWISE_AND: _make_elementwise_rule(make_function_rule(Arithmetic.bitwise_and)),
    primitives.BITWISE_OR: _make_elementwise_rule(make_function_rule(Arithmetic.bitwise_or)),
    primitives.BITWISE_XOR: _make_elementwise_rule(make_function_rule(Arithmetic.bitwise_xor)),
    primitives.INVERT: _make_elementwise_rule(make_function_rule(Arithmetic.invert)),
    primitives.LEFT_SHIFT: _make_elementwise_rule(make_function_rule(Arithmetic.left_shift)),
    primitives.RIGHT_SHIFT: _make_elementwise_rule(make_function_rule(Arithmetic.right_shift)),
    primitives.ADD_OVERFLOWS: _make_elementwise_rule(make_overflow_rule("add")),
    primitives.SUBTRACT_OVERFLOWS: _make_elementwise_rule(make_overflow_rule("sub")),
    primitives.MULTIPLY_OVERFLOWS: _make_elementwise_rule(make_overflow_rule("mul")),
    primitives.WHERE: _make_elementwise_rule(emit_where),
    primitives.CAST: _make_elementwise_rule(emit_cast),
    primitives.COPY: _make_elementwise_rule(emit_cast),
    # Math functions
    primitives.EXP: _make_elementwise_rule(make_math_rule("exp")),
    primitives.EXPM1: _make_elementwise_rule(make_math_rule("expm1")),
    primitives.LOG: _make_elementwise_rule(make_math_rule("log")),
    primitives.TANH: _make_elementwise_rule(make_math_rule("tanh")),
    primitives.POWER: _make_elementwise_rule(make_math_rule("pow")),
    primitives.SQRT: _make_elementwise_rule(make_intrinsic_rule("sqrt")),
    primitives.SIN: _make_elementwise_rule(make_math_rule("sin")),
    primitives.COS: _make_elementwise_rule(make_math_rule("cos")),
    primitives.FLOOR: _make_elementwise_rule(make_intrinsic_rule("floor")),
    primitives.CEIL: _make_elementwise_rule(make_intrinsic_rule("ceil")),
    primitives.RINT: _make_elementwise_rule(make_intrinsic_rule("rint")),
    primitives.TRUNC: _make_elementwise_rule(make_intrinsic_rule("trunc")),
    primitives.EXP2: _make_elementwise_rule(make_math_rule("exp2")),
    primitives.LOG2: _make_elementwise_rule(make_math_rule("log2")),
    primitives.LOG10: _make_elementwise_rule(make_math_rule("log10")),
    primitives.LOG1P: _make_elementwise_rule(make_math_rule("log1p")),
    primitives.CBRT: _make_elementwise_rule(make_math_rule("cbrt")),
    primitives.HYPOT: _make_elementwise_rule(make_math_rule("hypot")),
    primitives.TAN: _make_elementwise_rule(make_math_rule("tan")),
    primitives.SINH: _make_elementwise_rule(make_math_rule("sinh")),
    primitives.COSH: _make_elementwise_rule(make_math_rule("cosh")),
    primitives.ARCSIN: _make_elementwise_rule(make_math_rule("asin")),
    primitives.ARCCOS: _make_elementwise_rule(make_math_rule("acos")),
    primitives.ARCTAN: _make_elementwise_rule(make_math_rule("atan")),
    primitives.ARCTAN2: _make_elementwise_rule(make_math_rule("atan2")),
    primitives.ARCSINH: _make_elementwise_rule(make_math_rule("asinh")),
    primitives.ARCCOSH: _make_elementwise_rule(make_math_rule("acosh")),
    primitives.ARCTANH: _make_elementwise_rule(make_math_rule("atanh")),
    primitives.ERF: _make_elementwise_rule(make_math_rule("erf")),
    primitives.ERFC: _make_elementwise_rule(make_math_rule("erfc")),
    primitives.GAMMA: _make_elementwise_rule(make_math_rule("tgamma")),
    primitives.LGAMMA: _make_elementwise_rule(make_math_rule("lgamma")),
}
