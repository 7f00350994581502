"""Reverse-mode differentiation of a graph, by the VJP of each primitive."""

from collections.abc import Mapping, Sequence
from typing import Any

from netbuilder.tensor_ir import Node, Primitive, Shape, topological_sort
from netbuilder.values import Array

from .numpy_rules import strong_zero
from .numpy_rules.broadcasting import broadcast_to_shape, create_iota
from .tracer import Tracer, apply_primitive, get_constant_value, to_dim, to_tracer


class _TracerVjpContext:
    """Implements `VjpContext` on tracers."""

    get_constant_value = staticmethod(get_constant_value)
    strong_multiply = staticmethod(strong_zero.strong_multiply)
    strong_divide = staticmethod(strong_zero.strong_divide)
    strong_matmul = staticmethod(strong_zero.strong_matmul)

    def to_tracer(self, node: Node) -> Tracer:
        return Tracer(node)

    def broadcast_to_shape(self, x: Array, shape: Shape) -> Tracer:
        return broadcast_to_shape(to_tracer(x), shape)

    def create_iota(self, size: Any) -> Tracer:
        return create_iota(to_dim(size))

    def apply_primitive(
        self, primitive: Primitive, operands: Sequence[Array], *params: Any, shape: Shape | None = None
    ) -> Tracer:
        return apply_primitive(primitive, operands, *params, shape=shape)


_CONTEXT = _TracerVjpContext()


def backpropagate(seeds: Mapping[Node, Array], wrt_nodes: Sequence[Node]) -> list[Array]:
    """Return the adjoint of each of `wrt_nodes`, given the cotangents `seeds` of later nodes."""
    nodes = topological_sort(seeds)
    varied = set(wrt_nodes)
    for node in nodes:
        if node.dtype.kind == "f" and not varied.isdisjoint(node.inputs):
            varied.add(node)

    adjoints = dict(seeds)
    for node in reversed(nodes):
        if node not in adjoints or node not in varied:
            continue
        for input_index, operand in enumerate(node.inputs):
            if operand in varied and operand.dtype.kind == "f":
                cotangent = node.primitive.compute_vjp(_CONTEXT, node, input_index, adjoints[node])
                if cotangent is not None:
                    _accumulate_cotangent(adjoints, operand, cotangent)
    return [adjoints[node] if node in adjoints else _create_zeros(node) for node in wrt_nodes]


def _accumulate_cotangent(adjoints: dict[Node, Array], node: Node, cotangent: Array) -> None:
    is_scalar_operand = cotangent.ndim > len(node.shape)
    cotangent = cotangent.sum() if is_scalar_operand else broadcast_to_shape(cotangent, node.shape)
    adjoints[node] = adjoints[node] + cotangent if node in adjoints else cotangent


def _create_zeros(node: Node) -> Tracer:
    return broadcast_to_shape(to_tracer(node.dtype.type(0)), node.shape)
