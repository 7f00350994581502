"""The values that an `If` returns or a `Loop` carries."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from netbuilder.extend.tensor_ir import INT64, Node, get_active_graph
from netbuilder.extend.tracing import Tracer, to_tracer
from netbuilder.extend.values import ValueType, assemble_parts, get_value_type

from .builder import GraphBuilder
from .states import State, TypedSlot, UnrepresentableValue, Version, list_nodes


class CarriedValue(NamedTuple):
    """What is known outside a subgraph about a value inside it."""

    layout: ValueType
    invariant: Any  # the value itself, if it is in scope outside and so need not be carried, or else None
    shapes: tuple[tuple[int | Node | None, ...], ...]  # of each part, with None for a size that is not in scope outside

    @staticmethod
    def from_value(value: Any, parent: GraphBuilder) -> "CarriedValue":
        nodes = list_nodes(value)
        shapes = tuple(
            tuple(dim if isinstance(dim, int) or parent.has_value(dim) else None for dim in node.shape)
            for node in nodes
        )
        invariant = value if all(map(parent.has_value, nodes)) else None
        return CarriedValue(get_value_type(value).layout, invariant, shapes)

    def join(self, other: "CarriedValue") -> "CarriedValue":
        """Return the least upper bound, which is `self` itself if that covers `other`."""
        shapes = tuple(
            tuple(a if a == b else None for a, b in zip(shape, other_shape, strict=True))
            for shape, other_shape in zip(self.shapes, other.shapes, strict=True)
        )
        covers_value = self.invariant is None or _are_identical(self.invariant, other.invariant)
        return self if covers_value and shapes == self.shapes else CarriedValue(self.layout, None, shapes)

    def create_placeholder(self) -> Any:
        """Return the value after it has crossed the boundary. Unless it is invariant, it consists of new inputs."""
        if self.invariant is not None:
            return self.invariant
        if not self.layout.is_traceable:
            return UnrepresentableValue()
        graph = get_active_graph()
        parts = []
        for part, shape in zip(self.layout.parts, self.shapes, strict=True):
            dims = [graph.add_input(INT64, ()) if dim is None else dim for dim in shape]
            parts.append(Tracer(graph.add_input(part.dtype, dims), part.category))
        return assemble_parts(self.layout.container, parts)


def _are_identical(a: Any, b: Any) -> bool:
    if b is None:
        return False
    return a is b or (get_value_type(a).is_traceable and list_nodes(a) == list_nodes(b))


def join_carried_values(
    states: Iterable[State], parent: GraphBuilder, initial: Mapping[TypedSlot, CarriedValue] | None = None
) -> dict[TypedSlot, CarriedValue]:
    """Return, for each typed slot, the least upper bound of its values in `states` and in `initial`."""
    result = dict(initial or {})
    for state in states:
        for typed_slot, value in state.values.items():
            carried = CarriedValue.from_value(value, parent)
            result[typed_slot] = result[typed_slot].join(carried) if typed_slot in result else carried
    return result


class SubgraphSignature:
    """The outputs of an `If`, or the carried values of a `Loop`: the selector, then all that is not invariant."""

    def __init__(self, versions: Collection[Version], carried_values: Mapping[TypedSlot, CarriedValue]) -> None:
        values = {typed_slot: carried.create_placeholder() for typed_slot, carried in carried_values.items()}
        selector = Tracer(get_active_graph().add_input(INT64, ()))
        self._state = State(frozenset(versions), selector, values)
        self._nodes_by_slot = {
            typed_slot: list_nodes(values[typed_slot])
            for typed_slot, carried in carried_values.items()
            if carried.invariant is None
        }
        self.nodes = [selector.node, *(node for nodes in self._nodes_by_slot.values() for node in nodes)]

    def emit_values(self, state: State, builder: GraphBuilder) -> list[str]:
        """Return the value in `state` for each of `nodes`. Slots that `state` lacks get empty arrays."""
        values = [builder.emit_full(to_tracer(state.selector).node)]
        for typed_slot, nodes in self._nodes_by_slot.items():
            if typed_slot in state.values:
                values += map(builder.emit_full, list_nodes(state.values[typed_slot]))
            else:
                values += (builder.emit_constant(np.zeros([0] * len(node.shape)), node.dtype) for node in nodes)
        return values

    def bind_values(self, values: Iterable[str], builder: GraphBuilder) -> State:
        """Define `nodes` as `values`, and return the state that they describe."""
        for node, value in zip(self.nodes, values, strict=True):
            builder.bind_input(node, value)
        return self._state.restrict_versions(self._state.versions)
