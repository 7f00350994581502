"""Printing a program as a listing, as source or as SVG, and checking it statically."""

from .analysis import analyze
from .graph import Graph
from .graph_nodes import Node
from .grouping import get_source_line
from .operator_types import OperatorTypes, format_abstract_type
from .outline import NetOutline, Op, Outline, StepOutline, build_outline, iter_operators, walk_outline
from .source import to_source
from .svg import render_svg, run_graphviz, to_svg
from .text import Printer, debug_net, escape_unprintable, to_string

__all__ = [
    "Graph",
    "NetOutline",
    "Node",
    "Op",
    "OperatorTypes",
    "Outline",
    "Printer",
    "StepOutline",
    "analyze",
    "build_outline",
    "debug_net",
    "escape_unprintable",
    "format_abstract_type",
    "get_source_line",
    "iter_operators",
    "render_svg",
    "run_graphviz",
    "to_source",
    "to_string",
    "to_svg",
    "walk_outline",
]
