"""Dropout regularization."""

import numpy as np

from netbuilder.errors import BuildError, append_source_location
from netbuilder.primitives import Array, full, require
from netbuilder.proto import OperatorDef

from ..arguments import is_flag_set
from ..checks import check_dtypes, check_same_shape
from ..definition import operator
from ..gradient_rule import GradientRule
from ..random import Stream


@operator(outputs=(1, 2))
def Dropout(x: Array, *, ratio: float = 0.5, is_test: bool = False, random: Stream) -> tuple[Array, Array]:
    """Zero each element with probability `ratio`, and scale the others by `1 / (1 - ratio)`.

    The second output is the mask of the kept elements, which a backward pass needs. With `is_test`, `x` is unchanged.
    """
    check_dtypes(x, kinds="f")
    require(0 <= ratio <= 1, lambda: f"ratio must be from 0 to 1, got {ratio}")
    mask = full(x.shape, True, bool) if is_test else random.uniform(x.shape, np.float32) >= ratio
    return DropoutGrad(x, mask, ratio=ratio, is_test=is_test), mask


@operator(forward=Dropout)
def DropoutGrad(dy: Array, mask: Array = None, *, ratio: float = 0.5, is_test: bool = False) -> Array:
    """Return the gradient of Dropout, computed from its `mask`."""
    if is_test:
        return dy
    require(mask is not None, "the input mask is required with is_test=False")
    check_same_shape(dy, mask)
    scale = 1 / (1 - ratio) if ratio < 1 else 0.0
    return np.where(mask, dy * scale, 0)


def _make_dropout_rule(op: OperatorDef) -> GradientRule:
    if is_flag_set(op, "is_test"):
        return GradientRule(DropoutGrad.name, ("g0",), (0,))
    if len(op.output) < 2:
        message = "the gradient of Dropout needs its mask: `y, _ = Dropout(x, 2)`"
        raise BuildError(append_source_location(op.debug_info, message))
    return GradientRule(DropoutGrad.name, ("g0", "o1"), (0,))


Dropout.gradient = _make_dropout_rule
