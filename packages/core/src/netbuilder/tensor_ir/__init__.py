"""The tensor IR: graphs of primitives, which are all that a back end implements."""

from . import primitives
from .core import Dim, FusionClass, Node, Primitive, Shape, Untraceable, VerificationError, topological_sort
from .dtypes import BOOL, FLOAT64, INT64, DType
from .evaluator import evaluate_nodes
from .graph import Graph, get_active_graph, is_exporting, is_tracing
from .printer import format_graph, format_node
from .verifier import verify_graph

__all__ = [
    "BOOL",
    "FLOAT64",
    "INT64",
    "DType",
    "Dim",
    "FusionClass",
    "Graph",
    "Node",
    "Primitive",
    "Shape",
    "Untraceable",
    "VerificationError",
    "evaluate_nodes",
    "format_graph",
    "format_node",
    "get_active_graph",
    "is_exporting",
    "is_tracing",
    "primitives",
    "topological_sort",
    "verify_graph",
]
