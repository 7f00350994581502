"""Operators that recreate the non-tensor inputs of a staged program, for saving it or printing its source."""

import copy
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.errors import FileError
from netbuilder.operators.python.lists import TensorList
from netbuilder.operators.python.objects import HostObject, NoneValue
from netbuilder.operators.python.random import GENERATOR_TYPES
from netbuilder.proto import tensors
from netbuilder.proto.arguments import MakeArgument
from netbuilder.values import ValueCategory

_SEED_BYTES = 16
# Saved programs contain these values of the argument `item_kind`.
_ITEM_KINDS = {ValueCategory.NUMBER: "number", ValueCategory.SCALAR: "scalar", ValueCategory.ARRAY: "array"}


def make_object_fill_operators(blob: str, value: Any) -> list[proto.OperatorDef]:
    """Return the operators that set `blob` to `value`, or none if it is a tensor or can be serialized."""
    if value is None:
        return [_create_operator("Unset", [], blob)]
    if isinstance(value, NoneValue):
        return [_create_operator("PyNone", [], blob)]
    if isinstance(value, TensorList) and value.item_category:
        rows = _create_operator("Constant", [], f"{blob}/rows", value=tensors.encode_tensor(value.value))
        return [rows, _create_operator("PyList", [rows.output[0]], blob, item_kind=_ITEM_KINDS[value.item_category])]
    if not isinstance(value, HostObject):
        return []
    if not isinstance(value.value, GENERATOR_TYPES):
        name = blob.rpartition("/")[2]
        type_name = type(value.value).__name__
        raise FileError(f"the program reads {name!r}, a {type_name}, which cannot be stored. Convert it to an array")
    function = "default_rng" if isinstance(value.value, np.random.Generator) else "RandomState"
    seed_words = np.frombuffer(copy.deepcopy(value.value).bytes(_SEED_BYTES), np.uint32).astype(np.int64)
    seed = _create_operator("Constant", [], f"{blob}/seed", value=tensors.encode_tensor(seed_words))
    return [seed, _create_operator("PyGenerator", [seed.output[0]], blob, function=function, call='[["_"], {}]')]


def _create_operator(op_type: str, inputs: list[str], output: str, **arguments: Any) -> proto.OperatorDef:
    encoded_arguments = [MakeArgument(name, value) for name, value in arguments.items()]
    return proto.OperatorDef(type=op_type, input=inputs, output=[output], arg=encoded_arguments)
