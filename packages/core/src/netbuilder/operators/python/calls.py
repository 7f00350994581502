"""Calls of the functions of NumPy and `math` in staged Python.

The interpreter calls the function itself, and the tracer calls its rule. A function is compiled if it has a rule.
"""

import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, is_tracing, require
from netbuilder.tracing import RULES
from netbuilder.tracing.numpy_rules.histogram import histogram

from ..definition import UNBOUNDED, operator
from ..traits import Trait
from .values import check_divisor, check_number_range, to_dense

OPERAND = "_"  # the placeholder for a run-time operand in a call pattern
# In NumPy, the results of these share memory with their first argument.
VIEWS = frozenset(
    f"np.{name}"
    for name in [
        "asarray",
        "broadcast_to",
        "diag",
        "diagonal",
        "expand_dims",
        "flip",
        "moveaxis",
        "squeeze",
        "swapaxes",
    ]
)
_LINEAR_FUNCTIONS = frozenset(
    f"np.{name}"
    for name in ["sum", "mean", "stack", "concatenate", "array", "roll", "cumsum", "flip", "diff", "add", "subtract"]
)
_INTEGER_DIVISIONS = ("np.floor_divide", "np.remainder", "np.fmod")
_COMBINATORIAL_FUNCTIONS = ("math.comb", "math.factorial", "math.perm")


def get_qualified_name(function: Any) -> str:
    """Return the name by which the argument `function` of an operator identifies `function`, such as `np.sum`."""
    module = "numpy" if isinstance(function, np.ufunc) else function.__module__
    return f"{module.replace('numpy', 'np')}.{function.__name__}".removeprefix("builtins.")


FUNCTIONS: dict[str, Callable[..., Any]] = {
    get_qualified_name(function): function
    for function in RULES
    if callable(function) and getattr(function, "__module__", "") != "_operator"
}
# These have no tracing rule, so the interpreter calls them, and the code around them is compiled.
_INTERPRETED_FUNCTIONS: list[Callable[..., Any]] = [
    np.linalg.cholesky,
    np.linalg.cond,
    np.linalg.det,
    np.linalg.eigh,
    np.linalg.eigvalsh,
    np.linalg.lstsq,
    np.linalg.matrix_rank,
    np.linalg.pinv,
    np.linalg.qr,
    np.linalg.slogdet,
    np.linalg.svd,
    math.comb,
    math.factorial,
    math.gcd,
    math.isqrt,
    math.lcm,
    math.perm,
]
INTERPRETED = {get_qualified_name(function): function for function in _INTERPRETED_FUNCTIONS}
_parse_call_pattern = functools.lru_cache(maxsize=1024)(json.loads)


def _substitute_operands(pattern: Any, operands: Iterator[Any]) -> Any:
    if isinstance(pattern, list):
        return tuple(_substitute_operands(item, operands) for item in pattern)
    return next(operands) if pattern == OPERAND else pattern


def apply_call_pattern(function: Callable[..., Any], call: str, operands: Sequence[Any]) -> Any:
    """Call `function`. `call` is JSON: the positional and the keyword arguments, with `"_"` for each operand."""
    positional_pattern, keyword_patterns = _parse_call_pattern(call)
    remaining = map(to_dense, operands)
    positional = _substitute_operands(positional_pattern, remaining)
    keywords = {name: _substitute_operands(pattern, remaining) for name, pattern in keyword_patterns.items()}
    return function(*positional, **keywords)


def _get_function_traits(arguments: Mapping[str, Any]) -> Trait:
    traits = Trait.NONE
    if arguments["function"] in VIEWS:
        traits |= Trait.VIEW
    if arguments["function"] in _LINEAR_FUNCTIONS:
        traits |= Trait.LINEAR
    return traits


@operator(takes="values", traits=Trait.STAGED, argument_traits=_get_function_traits)
def PyFunction(*operands: Any, function: str, call: str) -> Array:
    """Call `function`, such as `np.sum`. `call` is JSON: its arguments and keywords, with `"_"` for each operand."""
    if function not in FUNCTIONS:
        raise ValueError(f"function={function!r} is not supported")
    if function in _INTEGER_DIVISIONS:
        check_divisor(*map(to_dense, operands))
    implementation = RULES[FUNCTIONS[function]] if is_tracing() else FUNCTIONS[function]
    return check_number_range(apply_call_pattern(implementation, call, operands))


@operator(takes="values", outputs=(1, UNBOUNDED), traceable=False, traits=Trait.STAGED)
def PyInterpreted(*operands: Any, function: str, call: str) -> tuple[Any, ...]:
    """Call a `function` that is never compiled, as PyFunction does. Each item of a tuple result is an output."""
    if function not in INTERPRETED:
        raise ValueError(f"function={function!r} is not supported")
    if function in _COMBINATORIAL_FUNCTIONS:
        _check_factor_count(function, operands[0], operands[-1])
    result = apply_call_pattern(INTERPRETED[function], call, operands)
    return tuple(map(check_number_range, result if isinstance(result, tuple) else [result]))


@operator(takes="values", outputs=2, traits=Trait.STAGED)
def PyHistogram(*operands: Any, call: str) -> tuple[Array, Array]:
    """Call `np.histogram` with a number of bins, as PyFunction would. The outputs are the counts and the edges."""
    counts, edges = apply_call_pattern(histogram if is_tracing() else np.histogram, call, operands)
    return counts, edges


def _check_factor_count(function: str, n: Any, k: Any) -> None:
    """Reject a product of 64 or more factors, which overflows int64, before Python spends minutes on its digits."""
    factor_count = min(k, n - k) if function == "math.comb" else k
    require(
        factor_count < 64 or k > n,  # with k > n, the result is 0
        lambda: f"{function} with n={n} and k={k} does not fit in 64 bits; use math.lgamma",
        OverflowError,
    )
