"""Calls of the functions that have a rule in `tracing`: those of NumPy, of `math`, and a few built-in ones."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.operators import FUNCTIONS, OPERAND, VIEWS
from netbuilder.extend.tracing import RULES

from ..constant_folding import to_static
from ..errors import Unsupported
from ..object_model import StagedValue
from ..session import Session

# These parameters choose what a function does, so they must be known at build time.
_STATIC_PARAMETERS = frozenset(
    [
        "axis",
        "axes",
        "axis1",
        "axis2",
        "source",
        "destination",
        "keepdims",
        "dtype",
        "ddof",
        "rowvar",
        "bias",
        "ord",
        "kind",
        "stable",
        "side",
        "subscripts",
        "k",
        "n",
        "decimals",
        "ndigits",
        "endpoint",
        "equal_nan",
        "replace",
        "mode",
        "UPLO",
        "upper",
        "full_matrices",
        "compute_uv",
        "hermitian",
        "pad_width",
        "density",
    ]
)
_COUNTING_FUNCTIONS = ("math.", "np.identity")  # here `n` and `k` are operands
# Each item of these is an operand of its own. In the others, a list is an array.
_SEQUENCE_PARAMETERS = frozenset(["arrays", "tup", "object", "shape", "size", "reps", "shift", "range"])
_CONTIGUOUS_RESULTS = frozenset(
    f"np.{name}" for name in ["zeros", "ones", "empty", "full", "arange", "linspace", "eye", "identity"]
)


def encode_call(
    session: Session, title: str, signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[str, list[StagedValue]]:
    """Return a call as the JSON and the operands of PyFunction."""
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise Unsupported(f"the operator for {title} takes only ({', '.join(signature.parameters)}): {error}") from None
    operands: list[StagedValue] = []

    def encode_argument(name: str, item: Any) -> Any:
        is_static = name in _STATIC_PARAMETERS and not title.startswith(_COUNTING_FUNCTIONS)
        if is_static or item is None or isinstance(item, str):
            return _encode_constant(name, to_static(session, item))
        if isinstance(item, list | tuple) and name in _SEQUENCE_PARAMETERS:
            return [encode_argument("", element) for element in item]
        operands.append(session.emitter.to_value(item))
        return OPERAND

    names = list(signature.parameters)
    positional = [encode_argument(names[min(index, len(names) - 1)], item) for index, item in enumerate(arguments)]
    named = {name: encode_argument(name, item) for name, item in keywords.items()}
    return json.dumps([positional, named], default=lambda scalar: scalar.item()), operands


def _encode_constant(name: str, item: Any) -> Any:
    if name == "dtype" and item is not None:
        return get_dtype_name(item)
    if isinstance(item, str) and (item == OPERAND or name not in _STATIC_PARAMETERS):
        raise Unsupported(f"its argument {name or 'item'} is the string {item!r}")
    return item


def get_dtype_name(dtype_like: Any) -> str:
    dtype = np.dtype(dtype_like)
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
        raise Unsupported(f"a blob cannot hold {dtype}")
    return str(dtype.name)


@functools.cache
def _get_signature(function: Callable[..., Any]) -> inspect.Signature:
    if isinstance(function, np.ufunc):
        parameters = [inspect.Parameter(f"x{n + 1}", inspect.Parameter.POSITIONAL_ONLY) for n in range(function.nin)]
        return inspect.Signature(parameters)
    return inspect.signature(RULES[function])


def apply_call_pattern(name: str, session: Session, /, *arguments: Any, **keywords: Any) -> StagedValue:
    emitter = session.emitter
    call, operands = encode_call(session, name, _get_signature(FUNCTIONS[name]), arguments, keywords)
    first = [*arguments, *keywords.values()][0]
    is_view = name in VIEWS and isinstance(first, StagedValue) and first.holder is None
    if name == "np.einsum" and len(operands) == 1 and _is_einsum_view(arguments[0]):
        is_view, first = True, operands[0]
    tensor_type = emitter.get_tensor_type(first) if is_view else None
    if name == "np.diag" and tensor_type and len(tensor_type.shape) == 1:
        is_view = False
    if name == "np.asarray" and tensor_type and not first.may_be_object:
        dtype = [*arguments[1:], keywords.get("dtype")][0]
        if emitter.is_array(first) and (dtype is None or np.dtype(dtype) == tensor_type.dtype):
            return first  # type: ignore[no-any-return]
        is_view = False
    if is_view:
        result = session.views.emit_view(
            "PyFunction", list(operands), tensor_type is not None, function=name, call=call
        )
    else:
        result = emitter.emit("PyFunction", operands, function=name, call=call)
    version = emitter.versions[result.name]
    version.may_be_strided = is_view or (version.may_be_strided and name not in _CONTIGUOUS_RESULTS)
    return result


def _is_einsum_view(subscripts: Any) -> bool:
    """Return whether `np.einsum` of one operand sums over no axis."""
    inputs, arrow, output = str(subscripts).replace(" ", "").partition("->")
    return set(inputs) == set(output) if arrow else len(set(inputs)) == len(inputs)
