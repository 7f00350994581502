"""Definition of gradient operators, either written by hand or derived from the forward function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, Literal

from .definition import UNBOUNDED, Operator, operator
from .derivative import Derivative
from .gradient_rule import GradientRule

_ALL_INPUTS = "i*"


def gradient_of(
    forward: Operator,
    reads: str,
    writes: str = "i0",
    takes: Literal["arrays", "values"] = "arrays",
    **rule_fields: Any,
) -> Callable[[Callable[..., Any]], Operator]:
    """Return a decorator that turns a function into the gradient operator of `forward`.

    `reads` lists the function's inputs, as in `"g0 i0"`, and `writes` the forward inputs whose gradients it returns.
    `GradientRule` describes this notation and the further `rule_fields`.
    """

    def define_gradient(function: Callable[..., Any]) -> Operator:
        rule = GradientRule(function.__name__, tuple(reads.split()), (), **rule_fields)
        if writes == _ALL_INPUTS:
            forward.gradient = lambda op: rule._replace(writes=tuple(range(len(op.input))), requires_all_outputs=True)
            max_output_count = UNBOUNDED
        else:
            input_indices = _parse_indices(writes.split())
            forward.gradient = rule._replace(writes=input_indices)
            max_output_count = len(input_indices)
        decorator = operator(
            outputs=(1, max_output_count), takes=takes, forward=forward, compile_cost=forward.compile_cost
        )
        return decorator(function)

    return define_gradient


def derive_gradient(forward: Operator, reads: str, writes: str = "i0") -> Operator:
    """Return the operator `<forward>Gradient`, derived by differentiating the function of `forward`.

    `reads` and `writes` are as in `gradient_of`.
    """
    roles = reads.split()
    wrt_indices = _parse_indices(writes.split())
    seeded_indices = _parse_indices([role for role in roles if role.startswith("g")])

    @functools.lru_cache(maxsize=64)
    def get_derivative(output_count: int, **arguments: Any) -> Derivative:
        function = forward.bind(arguments, max(seeded_indices) + 1)
        return Derivative(function, wrt_indices[:output_count], seeded_indices)

    @functools.cache
    def get_operand_indices(value_count: int) -> list[int]:
        """Return the indices of the forward inputs, in order, and then those of the output gradients."""
        expanded_roles = _expand_roles(roles, value_count)
        input_roles = sorted((role for role in expanded_roles if role.startswith("i")), key=lambda role: int(role[1:]))
        seed_roles = [f"g{index}" for index in seeded_indices]
        return [expanded_roles.index(role) for role in input_roles + seed_roles]

    def compute_gradients(*values: Any, **arguments: Any) -> tuple[Any, ...]:
        operands = [values[index] for index in get_operand_indices(len(values))]
        return tuple(get_derivative(**arguments)(*operands))

    compute_gradients.__signature__ = _build_signature(forward, roles)  # type: ignore[attr-defined]
    compute_gradients.__name__ = f"{forward.name}Gradient"
    compute_gradients.__doc__ = f"Return the gradient of {forward.name}."
    return gradient_of(forward, reads, writes)(compute_gradients)


def _parse_indices(roles: Sequence[str]) -> tuple[int, ...]:
    return tuple(int(role[1:]) for role in roles)


def _expand_roles(roles: list[str], value_count: int) -> list[str]:
    """Replace `i*` in `roles` with `i0`, `i1` and so on, to a total of `value_count` roles."""
    if _ALL_INPUTS not in roles:
        return roles
    start = roles.index(_ALL_INPUTS)
    input_roles = [f"i{index}" for index in range(value_count - len(roles) + 1)]
    return [*roles[:start], *input_roles, *roles[start + 1 :]]


def _build_signature(forward: Operator, roles: list[str]) -> inspect.Signature:
    is_variadic = _ALL_INPUTS in roles
    leading_roles = roles[: roles.index(_ALL_INPUTS)] if is_variadic else roles
    parameters = [Parameter(role, Parameter.POSITIONAL_ONLY) for role in leading_roles]
    if is_variadic:
        parameters.append(Parameter("inputs", Parameter.VAR_POSITIONAL))
    parameters.extend(forward.arguments.values())
    parameters.append(Parameter("output_count", Parameter.KEYWORD_ONLY))
    return inspect.Signature(parameters)
