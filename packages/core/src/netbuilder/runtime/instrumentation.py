"""Instrumentation: plugins edit a copy of a plan just before it runs or is saved. The original never changes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from netbuilder import hooks, proto
from netbuilder.errors import NetBuilderError
from netbuilder.values.slots import BlobSlot

from .bound_step import MonitorFactory
from .plan_snapshot import take_plan_snapshot
from .plan_source import PlanSource
from .store import Store


class InstrumentedPlan:
    """The argument of the hook `netbuilder_revise`. Without a `store`, the plan is to be saved and not run.

    A plugin may insert operators that are named `INSERTED`, and add the argument `OBSERVER` to others. It must keep the
    program's own operators and steps, because on-stack replacement matches them by their order.

    If a plugin raises after it has accessed `plan`, or raises a `NetBuilderError`, the exception propagates: the
    program would run partly edited, or without a check. Any other exception is reported, and the run continues.
    """

    def __init__(self, source: PlanSource, store: Store | None, compiles_eagerly: bool = False) -> None:
        self.list_programs = source.list_programs
        self.staged_programs = {interface.name for interface in source.interfaces}  # by name
        self.compiles_eagerly = compiles_eagerly  # a named back end compiles all of the run
        self.is_for_saving = store is None
        self.state: dict[str, BlobSlot] = {}  # blobs that belong to a plugin, and are not in the workspace
        self.start_callbacks: list[Callable[[], None]] = []  # called at the start of each execution
        self.pause_runs: Callable[[], AbstractContextManager[None]]
        self.pause_runs = store.safepoint_lock.acquire_exclusive if store else nullcontext
        self.create_monitor: MonitorFactory | None = None  # for each step of the run
        self._original = source.snapshot
        self._plan: proto.PlanDef | None = None
        self._is_plan_accessed = False
        for plugin_name, call_hook in hooks.iter_hook_calls("netbuilder_revise", revision=self):
            self._apply_plugin(plugin_name, call_hook)
        self.snapshot = self._original if self._plan is None else take_plan_snapshot(self._plan)

    @property
    def plan(self) -> proto.PlanDef:
        """The copy to edit."""
        self._is_plan_accessed = True
        if self._plan is None:
            self._plan = proto.PlanDef()
            self._plan.CopyFrom(self._original.plan)
        return self._plan

    def _apply_plugin(self, plugin_name: str, call_hook: Callable[[], None]) -> None:
        self._is_plan_accessed = False
        try:
            call_hook()
        except NetBuilderError:
            raise
        except Exception as error:
            if self._is_plan_accessed:
                error.add_note(f"in netbuilder_revise of {hooks.manager().describe(plugin_name)}")
                raise
            hooks.manager().report_failure(plugin_name, "netbuilder_revise", error)
