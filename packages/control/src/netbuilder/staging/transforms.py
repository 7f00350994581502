"""Function transformations, with JAX's conventions."""

from collections.abc import Callable, Sequence
from typing import Any

from .closures import Closure
from .function import StagedFunction
from .gradients import compute_gradients, map_leaves
from .markers import always_inline, takes_staged_objects
from .session import get_active_session


@always_inline
def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """Return a staged function that returns the scalar result of `function` and its gradient.

    The gradient is with respect to the positional argument `argnums`, and has its structure; for a sequence of indices
    it is a tuple. With `has_aux`, `function` returns a pair, whose first item is differentiated.
    """
    indices = _check_argnums(argnums)

    def compute_value_and_gradient(*arguments: Any, **keywords: Any) -> Any:
        arguments = _mark_arguments(arguments, indices)
        result = function(*arguments, **keywords)
        return result, _differentiate_result(result, has_aux, arguments, argnums)

    return _stage_transformed(compute_value_and_gradient, function)


@always_inline
def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """Return `value_and_grad` without the value. With `has_aux`, the result is `(gradient, aux)`."""
    indices = _check_argnums(argnums)

    def compute_gradient(*arguments: Any, **keywords: Any) -> Any:
        arguments = _mark_arguments(arguments, indices)
        result = function(*arguments, **keywords)
        gradient = _differentiate_result(result, has_aux, arguments, argnums)
        return (gradient, result[1]) if has_aux else gradient

    return _stage_transformed(compute_gradient, function)


@takes_staged_objects
def _check_argnums(argnums: Any) -> tuple[int, ...]:
    indices = tuple(argnums) if isinstance(argnums, tuple | list) else (argnums,)
    if not all(type(index) is int for index in indices):
        raise TypeError(f"argnums must be an integer or a sequence of integers, got {argnums!r}")
    return indices


@takes_staged_objects
def _stage_transformed(transformed: Callable[..., Any], function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"expected a function to differentiate, got a {type(function).__name__}")
    if isinstance(transformed, Closure):
        return transformed.copy_as_staged()
    staged_function = StagedFunction(transformed)
    staged_function.__name__ = f"gradient_of_{getattr(function, '__name__', 'function').strip('<>')}"
    return staged_function


@takes_staged_objects
def _mark_arguments(arguments: tuple[Any, ...], indices: tuple[int, ...]) -> tuple[Any, ...]:
    """Return `arguments` with a value of its own for each leaf at `indices`, which nothing else refers to."""
    session = get_active_session()
    assert session
    if not all(-len(arguments) <= index < len(arguments) for index in indices):
        raise TypeError(f"argnums={indices} needs more than the {len(arguments)} positional arguments of the call")
    marked = list(arguments)
    for index in indices:
        marked[index] = map_leaves(session, arguments[index], lambda leaf: session.emitter.emit("PyAssign", [leaf]))
    return tuple(marked)


@takes_staged_objects
def _differentiate_result(result: Any, has_aux: bool, arguments: tuple[Any, ...], argnums: int | Sequence[int]) -> Any:
    session = get_active_session()
    assert session
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"with has_aux=True, the function must return a pair, got a {type(result).__name__}")
    targets = arguments[argnums] if isinstance(argnums, int) else tuple(arguments[index] for index in argnums)
    return compute_gradients(session, result[0] if has_aux else result, targets, allows_unused=True)
