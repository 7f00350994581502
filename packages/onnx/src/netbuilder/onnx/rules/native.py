"""A primitive that stands for one elementwise ONNX operator, so that a formula can bypass other formulas."""

from typing import NamedTuple

from netbuilder.extend.tensor_ir import FusionClass, Node, Primitive
from netbuilder.extend.tracing import apply_primitive, to_tracer
from netbuilder.extend.values import Array

from ..builder import GraphBuilder
from .table import register_rule


class _NativeParams(NamedTuple):
    op_type: str


class _Native(Primitive):
    fusion_class = FusionClass.ELEMENTWISE
    params_type = _NativeParams
    is_export_only = True
    input_count = None


_NATIVE = _Native("onnx_operator")


def apply_native(op_type: str, x: Array, *scalars: float) -> Array:
    """Apply the ONNX operator `op_type` to `x` and to `scalars` of the same dtype."""
    return apply_primitive(_NATIVE, [x, *(to_tracer(x.dtype.type(scalar)) for scalar in scalars)], op_type)


@register_rule(_NATIVE)
def _translate_native(builder: GraphBuilder, node: Node) -> str:
    return builder.emit(node.params.op_type, *map(builder.emit_compact, node.inputs))
