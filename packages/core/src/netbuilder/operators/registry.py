"""Lookup of the operators that the installed plugins register."""

import functools
from collections.abc import Mapping

from netbuilder import hooks
from netbuilder.errors import BuildError, combine_error_types, suggest_names
from netbuilder.proto import OperatorDef
from netbuilder.proto.arguments import get_argument_value

from .definition import Operator
from .traits import ARGUMENT_DEPENDENT_TRAITS, Trait


def get_operators() -> Mapping[str, Operator]:
    """Return all registered operators by name."""
    return _collect_operators(tuple(hooks.manager().hook.netbuilder_operators.get_hookimpls()))


@functools.lru_cache(maxsize=1)
def _collect_operators(_hook_implementations: object) -> Mapping[str, Operator]:
    """Call the hook. The parameter is only the cache key, so that registering a plugin invalidates the cache."""
    return hooks.collect_contributions("netbuilder_operators", _get_operator_name)


def _get_operator_name(operator: object) -> str:
    if not isinstance(operator, Operator):
        raise TypeError(f"{operator!r} is not an operator; decorate its function with `@operator()`")
    return operator.name


def find_operator(name: str) -> Operator:
    """Return the operator `name`, or raise an error that is both a `BuildError` and an `AttributeError`."""
    operators = get_operators()
    if name not in operators:
        raise combine_error_types(BuildError, AttributeError)(
            f"there is no operator {name!r}.{suggest_names(name, operators)}{hooks.format_plugin_problems()}"
        )
    return operators[name]


def has_trait(op: OperatorDef, traits: Trait) -> bool:
    """Return whether the definition of `op` has any of `traits`. An unregistered operator has none."""
    definition = get_operators().get(op.type)
    if definition is None:
        return False
    if definition.argument_traits is None or not traits & ARGUMENT_DEPENDENT_TRAITS:
        return definition.has_trait(traits)
    return definition.has_trait(traits, read_arguments(definition, op))


def read_arguments(definition: Operator, op: OperatorDef) -> Mapping[str, object]:
    """Return the arguments of `op`, converted to the types that `definition` declares."""
    return definition.convert_arguments({argument.name: get_argument_value(argument) for argument in op.arg})
