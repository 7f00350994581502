"""Properties that follow from a single operator."""

from typing import Any

import numpy as np

from netbuilder.operators import Trait
from netbuilder.proto import TensorProto

from .outline import Op

_PYTHON_TYPES_BY_FILL = {"GivenTensorBoolFill": bool, "GivenTensorIntFill": int, "GivenTensorInt64Fill": int}
_PYTHON_TYPES_BY_CODE = {TensorProto.BOOL: bool, TensorProto.INT32: int, TensorProto.INT64: int}


def get_scalar_constant(op: Op) -> Any:
    """Return the single bool or integer that `op` always produces, or None."""
    if op.inputs:
        return None
    if op.has_trait(Trait.LITERAL):
        value = op.arguments["value"]
        return value.item() if value.size == 1 and value.dtype.kind in "bi" else None
    if op.type != "ConstantFill" and op.type not in _PYTHON_TYPES_BY_FILL:
        return None
    arguments = op.arguments
    python_type = _PYTHON_TYPES_BY_FILL.get(op.type) or _PYTHON_TYPES_BY_CODE.get(arguments.get("dtype", 0))
    values = np.ravel(arguments.get("values", arguments.get("value", 0)))
    is_scalar = values.size == 1 and np.prod(arguments.get("shape", ())) == 1
    return python_type(values[0]) if python_type and is_scalar else None


def get_do_bindings(op: Op) -> dict[str, str]:
    """Return the outer blob for each bound inner name of a `Do`."""
    outer_blobs = op.inputs[:-1] + op.outputs[:-1]  # the last input and the last output are the scope
    arguments = op.arguments
    pairs = zip(arguments.get("inner_blobs", ()), arguments.get("outer_blobs_idx", ()), strict=True)
    return {name.decode(): outer_blobs[index] for name, index in pairs}


def reuses_workspace(op: Op) -> bool:
    """Return whether a `Do` runs in the workspace of an earlier one."""
    return bool(op.proto.is_gradient_op or op.arguments.get("reuse_workspace"))


def is_pure(op: Op) -> bool:
    """Return whether `op` only computes its outputs from its inputs."""
    definition = op.definition
    return bool(definition and definition.traceable and not definition.atomic and op.outputs)
