"""Learning rate schedules and layer-wise rate scaling."""

from collections.abc import Callable

import numpy as np

from netbuilder.primitives import Array, require

from ..checks import check_dtypes
from ..definition import operator

# For each policy, the arguments that must be positive.
_POSITIVE_ARGUMENTS = {
    "step": ("gamma", "stepsize"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("max_iter", "power"),
}


@operator(gradient="none")
def LearningRate(
    iteration: Array,
    *,
    base_lr: float,
    policy: str,
    gamma: float = 0.0,
    power: float = 0.0,
    stepsize: int = 0,
    max_iter: int = 0,
    num_iter: int = 0,
    start_multiplier: float = 0.0,
    multiplier: float = 0.5,
) -> Array:
    """Return `base_lr` times the factor of `policy` at the iteration `i`, as a float32 scalar.

    `fixed`: 1. `step`: `gamma ** (i // stepsize)`. `exp`: `gamma ** i`. `inv`: `(1 + gamma * i) ** -power`.
    `poly`: `(1 - i / max_iter) ** power`. `linearWarmup`: linear from `start_multiplier` to 1 at `num_iter`.
    `constantWarmup`: `multiplier` before `num_iter`, then 1.
    """
    check_dtypes(iteration, kinds="iu")
    schedules: dict[str, Callable[[Array], Array]] = {
        "fixed": lambda i: 0 * i + 1,
        "step": lambda i: gamma ** np.floor(i / stepsize),
        "exp": lambda i: gamma**i,
        "inv": lambda i: (1 + gamma * i) ** -power,
        "poly": lambda i: (1 - i / max_iter) ** power,
        "linearWarmup": lambda i: np.where(i < num_iter, start_multiplier + (1 - start_multiplier) * i / num_iter, 1),
        "constantWarmup": lambda i: np.where(i < num_iter, multiplier, 1),
    }
    require(policy in schedules, lambda: f"policy must be one of {', '.join(schedules)}, got {policy!r}")
    arguments = {"gamma": gamma, "power": power, "stepsize": stepsize, "max_iter": max_iter}
    for name in _POSITIVE_ARGUMENTS.get(policy, ()):
        if not arguments[name] > 0:
            raise ValueError(f"the policy {policy!r} needs a positive {name}, got {arguments[name]}")
    factor = schedules[policy](iteration.reshape(()).astype(np.float64))
    return (base_lr * factor).astype(np.float32)


@operator(gradient="none")
def Lars(
    param: Array, grad: Array, decay: Array, trust: Array, lr_max: Array, *, offset: float = 0.5, lr_min: float = 0.02
) -> Array:
    """Return a layer's rate factor `trust / (|grad| / |param| + decay + offset)`, clamped to `lr_min` and `lr_max`."""
    param_norm = np.sqrt((param * param).sum())
    grad_norm = np.sqrt((grad * grad).sum())
    factor = np.where(param_norm > 0, trust / (grad_norm / param_norm + decay + offset), 1)
    return np.clip(factor, lr_min, lr_max).astype(trust.dtype)
