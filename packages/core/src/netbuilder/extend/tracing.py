"""Tracers, which record NumPy code as a graph of primitives."""

from netbuilder.primitives import get_capacity
from netbuilder.tracing import (
    RULES,
    Selection,
    Tracer,
    apply_primitive,
    create_iota,
    create_placeholder,
    create_view,
    get_constant_value,
    require_finite,
    to_dim,
    to_size,
    to_tracer,
)

__all__ = [
    "RULES",
    "Selection",
    "Tracer",
    "apply_primitive",
    "create_iota",
    "create_placeholder",
    "create_view",
    "get_capacity",
    "get_constant_value",
    "require_finite",
    "to_dim",
    "to_size",
    "to_tracer",
]
