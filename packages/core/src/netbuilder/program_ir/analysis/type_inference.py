"""Shape and type inference, by tracing an operator on placeholders."""

import contextvars
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.operators import Operator, Trait, find_operator
from netbuilder.operators.random import Stream, create_state_from_seed
from netbuilder.process_state import LRUCache
from netbuilder.proto.arguments import get_argument_value
from netbuilder.tensor_ir import Graph
from netbuilder.tracing import create_placeholder, to_tracer
from netbuilder.values import ValueType, get_value_type

from ..structured import Call

_CACHE_KEY_TYPES = frozenset([ValueType, bool, int, float, str, type(None)])

# Staging, its restarts and the backward pass infer the same calls many times.
_inferred_types: LRUCache[Hashable, list[Any]] = LRUCache(4096)


def infer_output_types(op: proto.OperatorDef, inputs: Sequence[Any]) -> list[Any]:
    """Return the abstract values of the outputs of `op`, given those of its `inputs`.

    An abstract value is a `ValueType`, a known Python number, or None if nothing is known.
    """
    operator = find_operator(op.type)
    if not _can_infer(operator, inputs):
        return [None] * len(op.output)
    arguments = operator.convert_arguments({argument.name: get_argument_value(argument) for argument in op.arg})
    return _infer_with_cache(operator, arguments, inputs, len(op.output))


def infer_call_types(call: Call, inputs: Sequence[Any]) -> list[Any]:
    """Return the abstract values of the outputs of `call`. See `infer_output_types`."""
    if not _can_infer(call.operator, inputs):
        return [None] * len(call.outputs)
    return _infer_with_cache(call.operator, call.arguments, inputs, len(call.outputs))


def _can_infer(operator: Operator, inputs: Sequence[Any]) -> bool:
    return operator.traceable and all(value is not None for value in inputs)


def _infer_with_cache(
    operator: Operator, arguments: Mapping[str, Any], inputs: Sequence[Any], output_count: int
) -> list[Any]:
    values = (*arguments.values(), *inputs)
    if not all(type(value) in _CACHE_KEY_TYPES for value in values):
        return _trace_in_isolation(operator, arguments, inputs, output_count)
    # Unlike `==`, `repr` distinguishes 1 from 1.0 and True, and 0.0 from -0.0.
    value_keys = tuple(value if type(value) is ValueType else repr(value) for value in values)
    key = (operator, tuple(arguments), value_keys, output_count)
    output_types = _inferred_types.get(key)
    if output_types is None:
        output_types = _inferred_types.add(key, _trace_in_isolation(operator, arguments, inputs, output_count))
    return list(output_types)


def _trace_in_isolation(
    operator: Operator, arguments: Mapping[str, Any], inputs: Sequence[Any], output_count: int
) -> list[Any]:
    function = operator.bind(arguments, output_count)

    def trace_outputs() -> list[Any]:
        try:
            with Graph().record_nodes(), np.errstate(all="ignore"):
                supplied = {}
                if operator.has_trait(Trait.USES_RANDOM_STREAM):
                    supplied["random"] = Stream(to_tracer(create_state_from_seed(0)))
                operands = [create_placeholder(value) if isinstance(value, ValueType) else value for value in inputs]
                results = function(*operands, **supplied)
        except Exception:  # the run reports the error, if it reaches this operator
            return [None] * output_count
        return [_to_abstract_value(result) for result in results[:output_count]]

    # Without a context of its own, an interrupt at the boundary of the `with` block would leave the graph active.
    return contextvars.copy_context().run(trace_outputs)


def _to_abstract_value(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float):
        return value
    return get_value_type(value)
