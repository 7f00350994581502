"""Graphs of primitives, which are all that a back end or an exporter has to implement."""

from netbuilder.tensor_ir import (
    BOOL,
    FLOAT64,
    INT64,
    Dim,
    DType,
    FusionClass,
    Graph,
    Node,
    Primitive,
    Shape,
    Untraceable,
    evaluate_nodes,
    format_graph,
    get_active_graph,
    primitives,
    topological_sort,
    verify_graph,
)
from netbuilder.tensor_ir.primitives import ScatterMode
from netbuilder.tensor_ir.strong_zero import compute_strong_product, compute_strong_quotient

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
    "ScatterMode",
    "Shape",
    "Untraceable",
    "compute_strong_product",
    "compute_strong_quotient",
    "evaluate_nodes",
    "format_graph",
    "get_active_graph",
    "primitives",
    "topological_sort",
    "verify_graph",
]
