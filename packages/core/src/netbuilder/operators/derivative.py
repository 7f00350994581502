"""The vector-Jacobian product of an operator's function, derived by tracing it."""

from collections.abc import Callable, Sequence
from typing import Any

from netbuilder.primitives import Array, Composite, as_array
from netbuilder.process_state import LRUCache
from netbuilder.tensor_ir import Node
from netbuilder.tracing import TracedFunction, Tracer, backpropagate, broadcast_to_shape, get_constant_value, to_tracer
from netbuilder.values import ValueCategory, get_value_type

_MAX_CACHED_TRACES = 64


class Derivative:
    """A callable that returns the gradients of the inputs of `forward` at `wrt_indices`.

    It takes the inputs of `forward`, followed by the gradients of the outputs at `seeded_indices`.
    """

    def __init__(
        self, forward: Callable[..., Sequence[Any]], wrt_indices: Sequence[int], seeded_indices: Sequence[int]
    ) -> None:
        self._forward = forward
        self._wrt_indices = wrt_indices
        self._seeded_indices = seeded_indices
        self._traces: LRUCache[tuple[Any, ...], TracedFunction] = LRUCache(_MAX_CACHED_TRACES)

    def __call__(self, *values: Any) -> list[Any]:
        values = tuple(map(_densify_composite, values))
        signature = [self._get_abstract_value(index, value) for index, value in enumerate(values)]
        key = tuple((type(item), item) for item in signature)  # the type distinguishes 1, 1.0 and True
        trace = self._traces.get(key)
        if trace is None:
            trace = self._traces.add(key, TracedFunction(self._compute_gradients, signature))
        return trace(*values)

    def _get_abstract_value(self, index: int, value: Any) -> Any:
        """Return the type of `value`, or the number itself if it is a constant of a compiled program.

        Keeping constants lets common subexpression elimination merge the forward and backward computations.
        """
        if isinstance(value, Tracer) and value.category is ValueCategory.NUMBER and index not in self._wrt_indices:
            constant = get_constant_value(value)
            if constant is not None:
                return constant
        return get_value_type(value)

    def _compute_gradients(self, *values: Any) -> list[Array]:
        input_count = len(values) - len(self._seeded_indices)
        inputs = list(map(to_tracer, values[:input_count]))
        outputs = self._forward(*inputs)
        cotangents: dict[Node, Array] = {}
        for index, seed in zip(self._seeded_indices, map(to_tracer, values[input_count:]), strict=True):
            output = to_tracer(_densify_composite(outputs[index]))
            if output.dtype.kind == "f":
                cotangent = _conform_to_output(seed, output)
                if output.node in cotangents:
                    cotangent = cotangents[output.node] + cotangent
                cotangents[output.node] = cotangent
        gradients = backpropagate(cotangents, [inputs[index].node for index in self._wrt_indices])
        return [Tracer(gradient.node) for gradient in gradients]


def _densify_composite(value: Any) -> Any:
    return as_array(value) if isinstance(value, Composite) else value


def _conform_to_output(seed: Array, output: Tracer) -> Array:
    """Return `seed` with the dtype and shape of `output`."""
    seed = seed.astype(output.dtype)
    if seed.ndim == output.ndim:
        return broadcast_to_shape(seed, output.node.shape)
    return seed.reshape(output.shape)
