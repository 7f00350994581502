"""Jobs: task groups that run in epochs."""

from collections.abc import Sequence
from typing import Any, Self

from netbuilder import core

from .contexts import Context
from .outputs import TaskOutput
from .session import Session
from .task import Task, TaskGroup, WorkspaceType


class Job(Context, core.Program):
    """Runs `init_group` once, `epoch_group` until a stop condition is true, then `download_group` and `exit_group`.

    Tasks created within its `with` block are added to `epoch_group`.
    """

    def __init__(
        self,
        init_group: TaskGroup | None = None,
        epoch_group: TaskGroup | None = None,
        download_group: TaskGroup | None = None,
        exit_group: TaskGroup | None = None,
        stop_conditions: Sequence[TaskOutput] | None = None,
        nodes_to_checkpoint: Sequence[str] | None = None,
    ) -> None:
        self.init_group = init_group or TaskGroup(WorkspaceType.GLOBAL)
        self.epoch_group = epoch_group or TaskGroup()
        self.download_group = download_group or TaskGroup()
        self.exit_group = exit_group or TaskGroup()
        self.stop_conditions = list(stop_conditions or ())
        self.max_epochs: int | None = None
        self._nodes_to_checkpoint = nodes_to_checkpoint

    def __enter__(self) -> Self:
        self.epoch_group.__enter__()
        return super().__enter__()

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        super().__exit__(error_type)
        self.epoch_group.__exit__(error_type)

    def add_stop_condition(self, output: Any) -> None:
        """End the job after the first epoch at whose end `output`, a bool blob or a `TaskOutput`, is true."""
        if not isinstance(output, TaskOutput):
            task = Task.get_innermost() or Task(group=self.epoch_group)
            output = task.add_output(output)
        self.stop_conditions.append(output)

    def nodes_to_checkpoint(self) -> list[str]:
        if self._nodes_to_checkpoint is None:
            nodes = [*self.init_group.used_nodes(), *self.epoch_group.used_nodes()]
        else:
            nodes = list(map(str, self._nodes_to_checkpoint))
        return list(dict.fromkeys(nodes))

    def _get_groups(self) -> dict[str, TaskGroup]:
        return {
            "init": self.init_group,
            "epoch": self.epoch_group,
            "download": self.download_group,
            "exit": self.exit_group,
        }

    def Nets(self) -> list[core.Net]:
        return [net for group in self._get_groups().values() for net in group.Nets()]

    def to_preview_step(self) -> core.ExecutionStep:
        """Return a step for printing, which contains each non-empty group once."""
        stop_blobs = ", ".join(name for output in self.stop_conditions for name in output.names)
        steps = []
        for name, group in self._get_groups().items():
            if not group.tasks():
                continue
            step = core.execution_step(name, group.to_preview_step())
            step.heading = f"Job.epoch_group(until=[{stop_blobs}])" if name == "epoch" else f"Job.{name}_group()"
            steps.append(step)
        return core.execution_step("job", steps)

    def compile(self, session_class: type[Session]) -> None:
        """Check that `session_class` can run the job. This freezes the job's groups."""
        for group in self._get_groups().values():
            session_class.compile(group)


def epoch_limiter(job: Job, num_epochs: int) -> None:
    """End `job` after `num_epochs` epochs. With a higher limit, a later run resumes from its last checkpoint."""
    job.max_epochs = num_epochs if job.max_epochs is None else min(num_epochs, job.max_epochs)
