"""Breakpoints, which pause a run before one of its operators."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from netbuilder import proto
from netbuilder.extend.program_ir import INSERTED_OPERATOR_NAME, Origin
from netbuilder.extend.runtime import InstrumentedPlan
from netbuilder.extend.values import BlobSlot

from .insertion import make_operator
from .subscription import Subscription, register_subscriptions
from .targets import resolve_program


class Breakpoint(Subscription):
    def __init__(self, origins: Sequence[Origin], is_temporary: bool) -> None:
        super().__init__()
        self._origins = origins
        self._is_temporary = is_temporary
        self._is_hit = BlobSlot(False)

    def apply(self, instrumented: InstrumentedPlan, nets: Sequence[proto.NetDef], index: int) -> None:
        if instrumented.is_for_saving:
            return
        if self._is_temporary:
            is_hit = f"subscription/breakpoint{index}.is_hit"
            instrumented.state[is_hit] = self._is_hit
            halt_net = proto.NetDef(op=[_make_halt([is_hit], "")])
            halt = make_operator("If", [is_hit], [is_hit], then_net=proto.NetDef(), else_net=halt_net)
            halt.name = INSERTED_OPERATOR_NAME
        else:
            halt = _make_halt([], "it came to a breakpoint")
        nets_by_name = {net.name: net for net in nets}
        indices_by_path: dict[Origin, set[int]] = defaultdict(set)
        for origin in self._origins:
            indices_by_path[origin[:-1]].add(int(origin[-1]))
        for (net_name, *path), original_indices in indices_by_path.items():
            if net_name in nets_by_name:
                nested_net = _find_nested_net(nets_by_name[str(net_name)], path)
                instrumented_indices = _list_original_operator_indices(nested_net)
                for original_index in sorted(original_indices, reverse=True):
                    nested_net.op.insert(instrumented_indices[original_index], halt)


def _make_halt(outputs: Sequence[str], reason: str) -> proto.OperatorDef:
    return make_operator("WatchHalt", [], outputs, reason=reason, pause=True, name=INSERTED_OPERATOR_NAME)


def _find_nested_net(net: proto.NetDef, path: Sequence[str | int]) -> proto.NetDef:
    """Follow `path`, in which the index of an operator alternates with the name of its argument that holds a net."""
    for operator_index, argument_name in zip(path[::2], path[1::2], strict=True):
        op = net.op[_list_original_operator_indices(net)[int(operator_index)]]
        net = next(argument.n for argument in op.arg if argument.name == argument_name)
    return net


def _list_original_operator_indices(net: proto.NetDef) -> list[int]:
    """Return the indices in `net` of the operators that are not inserted."""
    return [index for index, op in enumerate(net.op) if op.name != INSERTED_OPERATOR_NAME]


def break_at(program: Any, origin: Origin, *other_origins: Origin, temporary: bool = False) -> Breakpoint:
    """Pause runs of `program` before the operator at `origin`, such as `("train_net", 3)`, until `cancel()`.

    It also pauses before each of `other_origins`. A `temporary` breakpoint pauses only once.
    """
    program = resolve_program(program)
    origins = [tuple(origin), *other_origins]
    operator_counts = {net.Name(): len(net) for net in program.Nets()}
    for net_name, operator_index, *_ in origins:
        if not 0 <= int(operator_index) < operator_counts.get(str(net_name), 0):
            raise ValueError(f"{program!r} has no operator {operator_index} in a net {net_name!r}")
    subscription = Breakpoint(origins, temporary)
    register_subscriptions({subscription: [program]})
    return subscription
