"""`np.histogram` with a number of bins. Its other forms are host calls."""

import inspect
from typing import Any

import numpy as np

from ..emitter import make_operator
from ..errors import Unsupported
from ..object_model import StagedValue
from ..session import Session
from .numpy_calls import encode_call


def stage_histogram(
    session: Session, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[StagedValue, ...]:
    emitter = session.emitter
    if range is not None and not (isinstance(range, tuple | list) and len(range) == 2):
        raise Unsupported("its `range` is not a pair of numbers")
    arguments = [a, bins, range, density, weights]
    call, operands = encode_call(session, "np.histogram", inspect.signature(np.histogram), arguments, {})
    types = [tensor_type for tensor_type in map(emitter.get_tensor_type, operands) if tensor_type]
    if len(types) < len(operands) or any(operand.may_be_object for operand in operands):
        raise Unsupported("the arguments of np.histogram may be Python objects")
    if bins is None or types[1].shape or types[1].dtype.kind not in "iu":
        raise Unsupported("its `bins` is not an integer")
    if types[0].dtype.kind == "b" or (weights is not None and types[-1].dtype.kind != "f"):
        raise Unsupported("it is a histogram of bools, or its weights are not floats")
    outputs = [emitter.create_blob("histogram"), emitter.create_blob("bin_edges")]
    emitter.add_operator(make_operator("PyHistogram", list(map(emitter.get_blob, operands)), outputs, call=call))
    return tuple(map(emitter.get_value, outputs))
