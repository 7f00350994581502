"""The plugin's entry point."""

from collections.abc import Iterator

from netbuilder.extend.runtime import InstrumentedPlan
from netbuilder.hooks import hookimpl
from netbuilder.operators import Operator, list_module_operators

from . import conditions, curves, operators
from .history import attach_history
from .subscription import apply_subscriptions


@hookimpl
def netbuilder_operators() -> Iterator[Operator]:
    yield from list_module_operators(operators)
    yield from list_module_operators(curves)
    yield from list_module_operators(conditions)


@hookimpl
def netbuilder_revise(revision: InstrumentedPlan) -> None:
    apply_subscriptions(revision)
    attach_history(revision)
