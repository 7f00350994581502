"""The primitives that cannot be exported."""

from netbuilder.extend.tensor_ir import Node, Untraceable, primitives

from ..builder import GraphBuilder
from .table import register_rule


@register_rule(primitives.SOLVE, primitives.ERFC, primitives.GAMMA, primitives.LGAMMA)
def _reject_primitive(builder: GraphBuilder, node: Node) -> str:
    raise Untraceable(f"ONNX has no operator for {node.primitive.name}")
