"""Sessions, which run task groups."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from netbuilder import workspace
from netbuilder.core import Net, Plan, to_execution_step
from netbuilder.errors import RunError
from netbuilder.extend.runtime import Explanation
from netbuilder.staging import runs_programs
from netbuilder.workspace import Workspace

from .outputs import TaskOutput
from .task import Task, TaskGroup, WorkspaceType


class CompiledGroup(NamedTuple):
    """A snapshot of a task group, as the plans that one class of session runs."""

    rounds: Sequence[Mapping[str, Plan]]  # rounds run in sequence; the plans of one, keyed by node, run concurrently
    outputs: Sequence[TaskOutput]
    resources: Mapping[str, Mapping[str, Any]]  # by node


@runs_programs
class Session:
    """Runs nets, steps, plans, builders, tasks and task groups.

    A subclass implements `run_compiled`, and overrides `build_plans` if it runs nodes separately.
    """

    def __init__(self, ws: Workspace) -> None:
        self.workspace = ws
        self._is_open = True

    @classmethod
    def compile(
        cls, runnable: Any, workspace_type: str | None = None, setup_net_list: Sequence[Net] | None = None
    ) -> CompiledGroup:
        """Compile `runnable`. `workspace_type` applies if it has none. The nets of `setup_net_list` run first."""
        if isinstance(runnable, CompiledGroup):
            return runnable
        group = _to_task_group(runnable, workspace_type)
        if workspace_type and group.workspace_type() not in (None, workspace_type):
            raise RunError(
                f"workspace_type={workspace_type!r} differs from the tasks' workspace type {group.workspace_type()!r}"
            )
        setup_plan = Plan("session")
        for net in setup_net_list or ():
            setup_plan.AddStep(to_execution_step(net, net.Name()))
        rounds = cls.build_plans(group, workspace_type, setup_plan)
        return CompiledGroup(rounds, group.outputs(), group.get_resources())

    @classmethod
    def build_plans(cls, group: TaskGroup, workspace_type: str | None, setup: Plan) -> list[dict[str, Plan]]:
        """Return the rounds that run the plan `setup`, which may be extended, and then `group`."""
        setup.AddStep(group.build_step("local", group.used_nodes(), workspace_type))
        return [{"local": setup}]

    def run(
        self, runnable: Any, workspace_type: str | None = None, setup_net_list: Sequence[Net] | None = None
    ) -> None:
        """Compile and run `runnable`, and collect its outputs."""
        if not self._is_open:
            raise RunError(f"cannot run a {type(runnable).__name__}: this {type(self).__name__} is closed")
        compiled = self.compile(runnable, workspace_type, setup_net_list)
        for output in compiled.outputs:
            output.acquire_result_blobs(self.workspace)
            output.clear_values()
        self.run_compiled(compiled)
        for output in compiled.outputs:
            output.collect_values(self.workspace)
            for blob in output.result_blobs:
                self.workspace.remove(blob)

    def run_compiled(self, compiled: CompiledGroup) -> None:
        """Run the rounds of `compiled`, and leave its outputs in `self.workspace`."""
        raise NotImplementedError

    def close(self) -> None:
        self._is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _to_task_group(runnable: Any, workspace_type: str | None) -> TaskGroup:
    if isinstance(runnable, TaskGroup):
        return runnable
    if isinstance(runnable, Task) and (runnable.workspace_type() or not workspace_type):
        return runnable.get_singleton_group()
    group = TaskGroup(workspace_type or WorkspaceType.GLOBAL)
    group.add(runnable if isinstance(runnable, Task) else Task(runnable, group=group))
    return group


class LocalSession(Session):
    """Runs all nodes in one workspace of this process: `ws`, or else the current one."""

    def __init__(self, ws: Workspace | None = None) -> None:
        super().__init__(ws or workspace.current())
        self._latest_plan: Plan | None = None

    def run_compiled(self, compiled: CompiledGroup) -> None:
        for plans in compiled.rounds:
            if len(plans) > 1:
                raise RunError(f"the group was compiled for separate nodes {list(plans)}; compile it with LocalSession")
        for plans in compiled.rounds:
            for plan in plans.values():
                self._latest_plan = plan
                self.workspace.run(plan)

    def explain(self) -> Explanation:
        """Return which parts of this session's latest run were compiled, and which were interpreted."""
        if self._latest_plan is None:
            raise RunError("explain() requires a run, and this session has not run anything yet")
        return self.workspace.explain(self._latest_plan)
