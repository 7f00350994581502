"""The Python functions of plugins that a plan refers to by name, which are sent to its node."""

from typing import Any, NamedTuple

from netbuilder import hooks, proto
from netbuilder.extend.building import walk_operators
from netbuilder.extend.operators import CALLBACK_FUNCTIONS
from netbuilder.extend.program_ir import OBSERVER_ARGUMENT, OBSERVERS
from netbuilder.operators import Operator


class PluginFunctions(NamedTuple):
    """The functions of Python operators are not among these, because their state is written back."""

    functions: dict[str, Any]
    observers: dict[bytes, Any]
    operators: list[Operator]  # those of plugins that are not installed, such as a notebook's own

    @staticmethod
    def from_plan(plan: proto.PlanDef) -> "PluginFunctions":
        ops = list(walk_operators((op for net in plan.network for op in net.op), enters_do=True))
        tokens = {argument.s for op in ops for argument in op.arg if argument.name in ("token", OBSERVER_ARGUMENT)}
        op_types = {op.type for op in ops}
        operators = []
        for plugin_name, list_operators in hooks.iter_hook_calls("netbuilder_operators"):
            if plugin_name not in hooks.manager().installed:
                operators += [operator for operator in list_operators() if operator.name in op_types]
        return PluginFunctions(
            functions={token: function for token, function in CALLBACK_FUNCTIONS.items() if token.encode() in tokens},
            observers={token: observer for token, observer in OBSERVERS.items() if token in tokens},
            operators=operators,
        )

    def register(self) -> None:
        """Register the functions in this process. The registries are weak, so keep `self` until the run ends."""
        CALLBACK_FUNCTIONS.update(self.functions)
        OBSERVERS.update(self.observers)
        if hooks.manager().has_plugin(__name__):
            hooks.manager().unregister(name=__name__)
        if self.operators:
            hooks.manager().register(_OperatorPlugin(self.operators), __name__)


class _OperatorPlugin:
    def __init__(self, operators: list[Operator]) -> None:
        self._operators = operators

    @hooks.hookimpl
    def netbuilder_operators(self) -> list[Operator]:
        return self._operators
