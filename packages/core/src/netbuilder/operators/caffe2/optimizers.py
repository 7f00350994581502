"""Dense optimizer updates."""

from typing import Any, NamedTuple

import numpy as np

from netbuilder.primitives import Array, as_array, full, require
from netbuilder.proto.tensors import decode_dtype

from ..checks import check_dtypes, check_same_shape
from ..definition import operator

_MIN_RECTIFIED_LENGTH = 5  # below this effective length of the moving average, RAdam applies plain momentum


def prepare_learning_rate(lr: Array, *tensors: Array) -> Array:
    """Check that the `tensors` of an update have one shape and float dtype. Return `lr` as a scalar of that dtype."""
    check_dtypes(*tensors, kinds="f")
    check_same_shape(*tensors)
    require(lr.size == 1, lambda: f"the learning rate must have one element, got shape {list(lr.shape)}")
    return lr.reshape(()).astype(tensors[0].dtype)


@operator(takes="unset", gradient="none")
def OptimizerState(param: Any, state: Any, *, extent: str = "elements", dtype: int | None = None) -> Array:
    """Return `state`, or zeros if it is unset.

    `extent` selects their shape: one value for each of the `elements` of `param`, `pairs` of values for each, one
    value for each of its `rows`, or just `one`.
    """
    if state is not None:
        return state
    param = as_array(param)
    shapes = {"elements": param.shape, "pairs": (*param.shape, 2), "rows": param.shape[:1], "one": ()}
    require(extent in shapes, lambda: f"extent must be one of {', '.join(shapes)}, got {extent!r}")
    return full(shapes[extent], 0, param.dtype if dtype is None else decode_dtype(dtype))


@operator(outputs=3, gradient="none", atomic=True)
def MomentumSGDUpdate(
    grad: Array, velocity: Array, lr: Array, param: Array, *, momentum: float = 0.0, nesterov: bool = False
) -> tuple[Array, Array, Array]:
    """Return the step, the new velocity, and `param` minus the step. `lr` is positive."""
    new_velocity = momentum * velocity + prepare_learning_rate(lr, grad, velocity, param) * grad
    step = (1 + momentum) * new_velocity - momentum * velocity if nesterov else new_velocity
    return step, new_velocity, param - step


@operator(outputs=(2, 4), gradient="none", atomic=True)
def Adagrad(
    param: Array,
    moment: Array,
    grad: Array,
    lr: Array,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> tuple[Array, ...]:
    """Return the new `param` and `moment`, the effective rates, and the step. It is added, so `lr` is negative."""
    lr = prepare_learning_rate(lr, param, moment, grad)
    if not isinstance(weight_decay, int | float) or weight_decay:  # a variable is traced
        grad = grad + weight_decay * param
    moment = decay * moment + grad * grad
    effective_lr = lr / (np.sqrt(moment) + epsilon)
    step = effective_lr * grad
    return param + step, moment, effective_lr, step


class AdamOptions(NamedTuple):
    """The arguments that the variants of Adam share."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5
    enableRAdam: bool = False


def compute_adam_direction(mean: Array, mean_square: Array, iteration: Array, options: AdamOptions) -> Array:
    """Return the bias-corrected update for a learning rate of 1."""
    step_count = iteration.reshape(()).astype(np.float64) + 1
    mean_correction = 1 - options.beta1**step_count
    square_correction = 1 - options.beta2**step_count
    correction = (np.sqrt(square_correction) / mean_correction).astype(mean.dtype)
    direction = correction * mean / (np.sqrt(mean_square) + options.epsilon)
    if not options.enableRAdam:
        return direction
    # The effective length of the moving average of squares, and its limit.
    max_length = 2 / (1 - options.beta2) - 1
    length = max_length - 2 * step_count * (1 - square_correction) / square_correction
    rectification = np.sqrt((length - 4) * (length - 2) * max_length / ((max_length - 4) * (max_length - 2) * length))
    return np.where(
        length >= _MIN_RECTIFIED_LENGTH,
        rectification.astype(mean.dtype) * direction,
        mean / mean_correction.astype(mean.dtype),
    )


@operator(outputs=(3, 4), gradient="none", atomic=True)
def Adam(
    param: Array, mean: Array, mean_square: Array, grad: Array, lr: Array, iteration: Array, *, options: AdamOptions
) -> tuple[Array, ...]:
    """Return the new `param` and moments, and the direction. `lr` times the direction is added, so `lr` is negative.

    `enableRAdam` rectifies the first steps, in which the estimate `mean_square` has a high variance.
    """
    lr = prepare_learning_rate(lr, param, mean, mean_square, grad)
    mean = options.beta1 * mean + (1 - options.beta1) * grad
    mean_square = options.beta2 * mean_square + (1 - options.beta2) * grad * grad
    direction = compute_adam_direction(mean, mean_square, iteration, options)
    return param + lr * direction, mean, mean_square, direction


@operator(outputs=3, gradient="none", atomic=True)
def RmsProp(
    grad: Array,
    mean_square: Array,
    velocity: Array,
    lr: Array,
    *,
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-5,
) -> tuple[Array, Array, Array]:
    """Return the step, the new mean square and the new velocity. Another operator must apply the step."""
    lr = prepare_learning_rate(lr, grad, mean_square, velocity)
    mean_square = mean_square + (1 - decay) * (grad * grad - mean_square)
    velocity = momentum * velocity + lr * grad / np.sqrt(epsilon + mean_square)
    return velocity, mean_square, velocity


class FtrlOptions(NamedTuple):
    """The arguments that Ftrl and SparseFtrl share."""

    alpha: float = 0.005
    beta: float = 1.0
    lambda1: float = 0.001
    lambda2: float = 0.001


@operator(outputs=2, gradient="none", atomic=True)
def Ftrl(param: Array, state: Array, grad: Array, lr: Array = None, *, options: FtrlOptions) -> tuple[Array, Array]:
    """Apply FTRL-Proximal. Return the new `param` and the new `state` of [n, z] pairs. `lr` overrides `alpha`."""
    alpha = prepare_learning_rate(as_array(options.alpha) if lr is None else lr, param, grad)
    check_dtypes(param, state)
    pairs = state.reshape(*param.shape, 2)
    n = pairs[..., 0] + grad * grad
    z = pairs[..., 1] + grad - (np.sqrt(n) - np.sqrt(pairs[..., 0])) / alpha * param
    minimizer = (options.lambda1 * np.sign(z) - z) / ((options.beta + np.sqrt(n)) / alpha + options.lambda2)
    new_pairs = np.concatenate([n[..., None], z[..., None]], -1)
    return np.where(np.abs(z) > options.lambda1, minimizer, 0), new_pairs.reshape(state.shape)
