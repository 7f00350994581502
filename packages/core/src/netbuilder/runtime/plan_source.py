"""The input of a run: a plan's snapshot, and the Python objects that belong to the plan."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .interface import Interface
from .plan_snapshot import PlanSnapshot


class PlanSource(NamedTuple):
    snapshot: PlanSnapshot
    captured: Mapping[str, Any]  # the arrays that the plan owns, by blob name
    confined_nets: Collection[str]  # the names of the nets that come from untrusted files
    list_programs: Callable[[], Iterable[Any]]  # the plan, its steps and nets, and their builders and tasks
    callbacks: Collection[Any] = ()  # keeps alive the callbacks of a `PlanDef` that has no `Plan`
    weight_claims: Sequence[Any] = ()  # see `core.weights.WeightClaim`
    interfaces: Collection[Interface] = ()  # between its staged code and Python objects
