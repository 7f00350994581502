"""Conversion of any runnable program to the input of a `Run`."""

from typing import Any

from netbuilder import proto
from netbuilder.core import to_plan
from netbuilder.core.plan import find_proto_owner
from netbuilder.core.resource_ownership import find_resources, iter_top_level_operators
from netbuilder.core.weights import get_weight_claims
from netbuilder.runtime.plan_snapshot import take_plan_snapshot
from netbuilder.runtime.plan_source import PlanSource


def get_plan_source(program: Any, refresh: bool = True) -> PlanSource:
    """Return a snapshot of an operator, net, step, plan or builder. With `refresh`, rebuild a stale cell first."""
    if isinstance(program, proto.OperatorDef):
        program = proto.NetDef(name=program.type, op=[program])
    if isinstance(program, proto.PlanDef) and not find_proto_owner(program):
        callbacks = find_resources(iter_top_level_operators(program)).values()
        return PlanSource(take_plan_snapshot(program), {}, (), list_programs=tuple, callbacks=callbacks)
    plan = to_plan(program)
    if refresh:
        plan.refresh()
    nets = plan.Nets()
    return PlanSource(
        snapshot=take_plan_snapshot(plan.Proto()),
        captured=dict(plan.captured),
        confined_nets={net.Name() for net in nets if net.is_confined},
        list_programs=plan.list_subprograms,
        weight_claims=get_weight_claims(nets),
        interfaces=list(plan.interfaces),
    )
