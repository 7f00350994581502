"""A model's parameters and their initializers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.core import BlobReference, CreateOperator
from netbuilder.extend.building import describe_fill_operator
from netbuilder.operators import find_operator

from .errors import make_model_error
from .regularizers import Regularizer


@dataclasses.dataclass
class LayerParameter:
    parameter: BlobReference
    shape: tuple[int, ...]
    initializer: proto.OperatorDef
    optimizer: Callable[..., None] | None  # None selects the model's default_optimizer
    ps_param: Any = None  # opaque metadata for a distributed trainer
    regularizer: Regularizer | None = None


def make_fill_operator(name: str, shape: tuple[int, ...], initializer: Any) -> proto.OperatorDef:
    """Return the operator that fills the blob `name`. `initializer` is an array, or `(operator_type, arguments)`."""
    if isinstance(initializer, np.ndarray):
        if initializer.shape != shape:
            raise make_model_error(
                f"the initializer of {name!r} has shape {list(initializer.shape)}, expected {list(shape)}"
            )
        op_type, arguments = describe_fill_operator(initializer.astype(np.float32))
    else:
        op_type, *user_arguments = initializer
        arguments = {"shape": shape} if "shape" in find_operator(op_type).arguments else {}
        arguments.update(*user_arguments)
    return CreateOperator(op_type, [], BlobReference(name), **arguments)
