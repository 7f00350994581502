"""Calls of the functions that the interpreter makes at run time, such as the factorizations of `np.linalg`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.operators import INTERPRETED, apply_call_pattern
from netbuilder.extend.values import TensorType, ValueType, get_value_type

from ..emitter import make_operator
from ..errors import Unsupported
from ..session import Session
from .numpy_calls import encode_call

_NAMES = {function: name for name, function in INTERPRETED.items()}


def _create_example(tensor_type: TensorType) -> Any:
    """Return a value of this type that every factorization accepts. A size that is not known is 2."""
    shape = [2 if size is None else min(size, 2) for size in tensor_type.shape]
    if len(shape) < 2:
        return np.ones(shape, tensor_type.dtype)[()]
    return np.broadcast_to(np.eye(shape[-2], shape[-1], dtype=tensor_type.dtype), shape)


def call_function(session: Session, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Emit the call. The number of results, and their dtypes and ranks, are inferred from a call on small examples."""
    emitter, name = session.emitter, _NAMES.get(function)
    if name is None:
        raise Unsupported(f"{getattr(function, '__name__', 'the function')} has no operator")
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise Unsupported(f"{name} has no inspectable signature") from None
    call_pattern, operands = encode_call(session, name, signature, arguments, keywords)
    types = [emitter.get_tensor_type(operand) for operand in operands]
    if not all(types) or any(operand.may_be_object for operand in operands):
        raise Unsupported(f"the arguments of {name} may be Python objects")
    is_integral = name.startswith("math.")
    example = apply_call_pattern(
        function,
        call_pattern,
        [1 if is_integral else _create_example(tensor_type) for tensor_type in types if tensor_type],
    )
    parts = example if isinstance(example, tuple) else [example]
    outputs = [emitter.create_blob(function.__name__) for _ in parts]
    inputs = [emitter.get_blob(operand) for operand in operands]
    emitter.add_operator(make_operator("PyInterpreted", inputs, outputs, function=name, call=call_pattern))
    for blob, part in zip(outputs, parts, strict=True):
        emitter.versions[blob].abstract_value = ValueType(None, get_value_type(part).layout.parts)
    values = list(map(emitter.get_value, outputs))
    return getattr(example, "_make", tuple)(values) if isinstance(example, tuple) else values[0]
