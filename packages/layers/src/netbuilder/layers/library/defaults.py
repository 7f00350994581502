"""Default arguments and initializers of the built-in layers."""

import math
from typing import Any

Initializer = tuple[str, dict[str, float]]  # an operator type and its arguments


def make_uniform_initializer(fan_in: int, numerator: float = 1.0) -> Initializer:
    """Return an initializer that is uniform within `±sqrt(numerator / fan_in)`."""
    bound = math.sqrt(numerator / max(fan_in, 1))
    return "UniformFill", {"min": -bound, "max": bound}


def make_constant_initializer(value: float) -> Initializer:
    return "ConstantFill", {"value": float(value)}


def apply_default(value: Any, default: Any) -> Any:
    """Return `value`, or `default` if it is None. Unlike `or`, this accepts arrays and zero."""
    return default if value is None else value
