"""Tracing: running NumPy code on tracers, to record a graph of primitives."""

from .backward_pass import backpropagate
from .finite_guards import require_finite
from .numpy_rules.broadcasting import broadcast_to_shape, create_iota, create_view
from .numpy_rules.elementwise import apply_elementwise
from .numpy_rules.selection import Selection
from .traced_function import TracedFunction
from .tracer import (
    RULES,
    Tracer,
    apply_primitive,
    create_placeholder,
    get_constant_value,
    require,
    to_dim,
    to_dims,
    to_size,
    to_tracer,
)

__all__ = [
    "RULES",
    "Selection",
    "TracedFunction",
    "Tracer",
    "apply_elementwise",
    "apply_primitive",
    "backpropagate",
    "broadcast_to_shape",
    "create_iota",
    "create_placeholder",
    "create_view",
    "get_constant_value",
    "require",
    "require_finite",
    "to_dim",
    "to_dims",
    "to_size",
    "to_tracer",
]
