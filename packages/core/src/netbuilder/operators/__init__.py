"""Operators: their definition, traits and registry, and the built-in operators by subject."""

from .definition import UNBOUNDED, Operator, list_module_operators, operator
from .gradient_definition import derive_gradient, gradient_of
from .gradient_rule import GradientRule
from .registry import find_operator, get_operators, has_trait
from .traits import QUEUE_TRAITS, Trait

__all__ = [
    "QUEUE_TRAITS",
    "UNBOUNDED",
    "GradientRule",
    "Operator",
    "Trait",
    "derive_gradient",
    "find_operator",
    "get_operators",
    "gradient_of",
    "has_trait",
    "list_module_operators",
    "operator",
]
