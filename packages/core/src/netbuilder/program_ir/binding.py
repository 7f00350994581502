"""Binding of a call to the function that executes it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netbuilder.operators.python.objects import HostObject, NoneValue, ObjectsRequired
from netbuilder.operators.random import Stream

from .structured import Call, Observer

BoundFunction: TypeAlias = Callable[..., Sequence[Any]]
_MAX_MEMOIZED_SIZE = 64  # elements


def bind_call(call: Call) -> BoundFunction:
    """Return the function from the values of `call.reads` to those of `call.writes`, for arrays and tracers alike."""
    operator = call.operator
    function = operator.bind(call.arguments, len(call.outputs))
    if call.host_site and "run" not in operator.supplied:
        function = _add_host_fallback(function)
    elif call.stream:
        function = _add_random_stream(function)
    elif operator.in_place == "same shape" and call.outputs[0] in call.inputs:
        function = _add_shape_check(function, call.inputs.index(call.outputs[0]))
    elif operator.traceable and not call.inputs:
        function = _memoize_constant(function)
    if call.observer is not None:
        function = _add_observer(function, call, call.observer)
    return function


def _add_observer(function: BoundFunction, call: Call, observer: Observer) -> BoundFunction:
    operand_count = len(call.reads) - 1 if call.iteration_counter else len(call.reads)

    def apply_and_notify(*values: Any, **supplied: Any) -> Sequence[Any]:
        results = function(*values[:operand_count], **supplied)
        iteration = values[-1] if call.iteration_counter else None
        observer(call, values[: len(call.inputs)], results[: len(call.outputs)], iteration)
        return results

    return apply_and_notify


def _add_random_stream(function: BoundFunction) -> BoundFunction:
    """Return a function that takes the RNG state as its last value, and returns the next state as its last result."""

    def apply_with_stream(*values: Any, **supplied: Any) -> Sequence[Any]:
        stream = Stream(values[-1])
        return [*function(*values[:-1], random=stream, **supplied), stream.state]

    return apply_with_stream


def _add_shape_check(function: BoundFunction, input_index: int) -> BoundFunction:
    """Return a function that rejects a result whose shape differs from that of the input that it overwrites."""

    def apply_in_place(*values: Any) -> Sequence[Any]:
        results = function(*values)
        input_shape = getattr(values[input_index], "shape", ())
        if results[0].shape != input_shape:
            raise ValueError(
                f"in place, its shape cannot change to {list(results[0].shape)}: "
                f"input {input_index} has shape {list(input_shape)}"
            )
        return results

    return apply_in_place


def _add_host_fallback(function: BoundFunction) -> BoundFunction:
    """Return a function that makes a host call if an input is not a tensor. Tracing passes no `run`."""

    def apply_or_call_host(*values: Any, run: Any = None) -> Sequence[Any]:
        if run is None:
            return function(*values)
        for value in values:
            if type(value) is HostObject or type(value) is NoneValue:
                break
        else:
            try:
                return function(*values)
            except ObjectsRequired:
                pass
        results: Sequence[Any] = run.call_host(values)
        return results

    return apply_or_call_host


def _memoize_constant(function: BoundFunction) -> BoundFunction:
    """Return a function that caches the results of `function`, which has no inputs, if they are small."""
    cached_results: Sequence[Any] | None = None

    def get_results() -> Sequence[Any]:
        nonlocal cached_results
        if cached_results is not None:
            return cached_results
        results = function()
        if all(map(_is_small_constant, results)):
            for result in results:
                if isinstance(result, np.ndarray):
                    result.flags.writeable = False  # host code then receives a copy
            cached_results = results
        return results

    return get_results


def _is_small_constant(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.size <= _MAX_MEMOIZED_SIZE
    return type(value) in (bool, int, float)
