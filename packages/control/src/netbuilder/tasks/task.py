"""Tasks and task groups."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from netbuilder import workspace
from netbuilder.builders import NetBuilder, get_current_builder, make_build_error
from netbuilder.core import BlobReference, DataType, ExecutionStep, Net, Program, execution_step, to_execution_step
from netbuilder.extend.building import NameAllocator, build_context, join_names, to_list

from . import setup
from .contexts import Context, Node, get_node_resources
from .outputs import TaskOutput


class WorkspaceType:
    """Where the blobs that a task group creates are stored."""

    PRIVATE = "private"  # new blobs are removed after the run, and existing ones are updated
    GLOBAL = "global"  # all blobs persist


def _validate_workspace_type(workspace_type: str | None) -> None:
    if workspace_type not in (None, WorkspaceType.PRIVATE, WorkspaceType.GLOBAL):
        raise make_build_error(f"workspace_type must be 'private' or 'global', got {workspace_type!r}")


class Task(Context, Program):
    """A step that runs concurrently with the others of its group. Pass `step`, or build it in a `with` block.

    `num_instances` runs that many instances concurrently, each with its own blobs.
    """

    TASK_SETUP = setup.TASK_SETUP
    TASK_INSTANCE_SETUP = setup.TASK_INSTANCE_SETUP
    always_runs = True

    def __init__(
        self,
        step: Any = None,
        outputs: Any = None,
        workspace_type: str | None = None,
        group: "TaskGroup | None" = None,
        node: str | Node | None = None,
        name: str | None = None,
        num_instances: int | None = None,
    ) -> None:
        if num_instances is not None and num_instances < 1:
            raise make_build_error(f"num_instances must be at least 1, got {num_instances}")
        _validate_workspace_type(workspace_type)
        node = node or Node.current()
        self.node = str(node)
        self.resources = get_node_resources(node)
        self.group = group or TaskGroup.get_innermost()
        if not name and isinstance(step, ExecutionStep):
            name = step.Name()
        self.name = self._allocate_name(f"{self.node}/{name or 'task'}")
        self._workspace_type = workspace_type
        self._instance_count = num_instances or 1
        self._body: ExecutionStep | None = None
        self._outputs: list[TaskOutput] = []
        self._step: ExecutionStep | None = None  # the body with its setup code; once it is built, the task is frozen
        self._singleton_group: TaskGroup | None = None
        self._enclosing_builder_name = build_context.get_builder_name()
        self._naming = build_context.naming  # `_step` is built later, possibly under another `NamingContext`
        if step is not None:
            self.set_step(step)
        self.add_outputs(to_list(outputs))
        if self.group:
            self.group.add(self)

    def _allocate_name(self, base: str) -> str:
        allocator = self.group.task_names if self.group else build_context.naming.steps
        return allocator.allocate_name(lambda attempt: f"{base}:{attempt}" if attempt else base)

    def __enter__(self) -> Self:
        if self._body is not None:
            raise make_build_error(f"task {self.name!r} already has a step, so it cannot be used in a `with` block")
        if self.group:
            self.group.remove_task(self)  # it is added again if the block succeeds
        self._builder = NetBuilder(_fullname=self.name).__enter__()
        return super().__enter__()

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        super().__exit__(error_type)
        self._builder.__exit__(error_type, *details)
        if error_type is None:
            self.set_step(self._builder)
            if self.group:
                self.group.add(self)

    def _check_not_frozen(self) -> None:
        if self._step is not None:
            raise make_build_error(f"task {self.name!r} has been used, so it cannot be modified")

    def set_step(self, step: Any) -> None:
        self._check_not_frozen()
        self._body = to_execution_step(step, self.name)

    def add_output(self, output: Any) -> TaskOutput:
        self._check_not_frozen()
        task_output = output if isinstance(output, TaskOutput) else TaskOutput(output)
        self._outputs.append(task_output)
        return task_output

    def add_outputs(self, outputs: Any) -> Any:
        if isinstance(outputs, list | tuple):
            return [self.add_output(output) for output in outputs]
        return self.add_output(outputs)

    def outputs(self) -> list[TaskOutput]:
        return list(self._outputs)

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def get_step(self) -> ExecutionStep:
        """Return the step with the task's setup code and reporters, but not its node's. This freezes the task."""
        if self._step is None:
            with build_context.override(builder=None, name_scope="", naming=self._naming):
                self._step = self._build_step(self._body or execution_step(self.name, []))
            output_names = ", ".join(blob for output in self._outputs for blob in output.names)
            self._step.origin = self
            self._step.heading = f"Task(node={self.node}, name={self.name}, outputs=Output[{output_names}])"
        return self._step

    def _build_step(self, body: ExecutionStep) -> ExecutionStep:
        instances = self._build_instances_step(body)
        init_step, exit_step = setup.build_setup_steps(setup.TASK_SETUP, [instances], self.name)
        output_step = execution_step(f"{self.name}:exit", self._build_output_net())
        return execution_step(self.name, [init_step, instances, exit_step, output_step])

    def _build_instances_step(self, body: ExecutionStep) -> ExecutionStep:
        """Return the step that runs each instance of `body`, with its reporters and its instance setup."""
        reporters = setup.collect_attributes(setup.TASK_REPORTER, [body])
        body = execution_step(f"{self.name}:body", [body, *reporters])
        instance_name = f"{self.name}:instance"
        init_step, exit_step = setup.build_setup_steps(setup.TASK_INSTANCE_SETUP, [body], instance_name)
        is_parallel = self._instance_count > 1
        instance = execution_step(instance_name, [init_step, body, exit_step], create_workspace=is_parallel)
        if not is_parallel:
            return instance
        return execution_step(f"{self.name}:parallel", instance, num_concurrent_instances=self._instance_count)

    def _build_output_net(self) -> Net:
        """Return the net that writes the result blobs. A task without outputs gets a constant one."""
        # These blobs outlive the run, so they get the prefix of the enclosing builder or cell.
        net = Net(join_names(self._enclosing_builder_name, f"{self.name}:output"))
        for output in self._outputs:
            output.result_blobs = [net.Alias(BlobReference(blob)).name for blob in output.names]
        if not self._outputs:
            completion_marker = self.add_output(net.ConstantFill([], value=0, dtype=DataType.INT32))
            completion_marker.result_blobs = completion_marker.names
        return net

    @property
    def is_finished(self) -> bool:  # type: ignore[override]
        return self._body is not None

    def Nets(self) -> list[Net]:
        programs: list[Program] = []
        if self._body:
            programs.append(self._body.origin or self._body)
        if self._step:
            programs.append(self._step)
        return list(dict.fromkeys(net for program in programs for net in program.Nets()))

    def get_singleton_group(self) -> "TaskGroup":
        """Return a group that contains only this task."""
        if self._singleton_group is None:
            self._singleton_group = TaskGroup(self._workspace_type or WorkspaceType.GLOBAL)
            self._singleton_group.add(self)
        return self._singleton_group

    def to_preview_step(self) -> ExecutionStep:
        return self.get_singleton_group().to_preview_step().Substeps()[-1]

    def to_step(self, default_name: str | None = None) -> ExecutionStep:
        return self.get_singleton_group().to_step(default_name)

    def __repr__(self) -> str:
        return f"<Task {self.name!r}>"


class TaskGroup(Context, Program):
    """Tasks that run concurrently. Those created within its `with` block are added to it. It ends when all have."""

    LOCAL_SETUP = setup.LOCAL_SETUP
    always_runs = True

    def __init__(self, workspace_type: str | None = None) -> None:
        _validate_workspace_type(workspace_type)
        self.task_names = NameAllocator()
        self._naming = build_context.naming
        self._workspace_type = workspace_type
        self._tasks: list[Task] = []
        self._reporters: list[tuple[str, ExecutionStep]] = []  # each with its node
        self._is_frozen = False
        self._step_cache: dict[tuple[str, tuple[str, ...], bool], ExecutionStep] = {}

    def _check_not_frozen(self) -> None:
        if self._is_frozen:
            raise make_build_error(f"{self!r} has been used, so nothing can be added to it; create a new TaskGroup")

    def add(self, task: Task) -> None:
        self._check_not_frozen()
        task_type = task.workspace_type()
        if self._workspace_type and task_type and task_type != self._workspace_type:
            raise make_build_error(
                f"task {task.name!r} has workspace_type={task_type!r}, but its group has {self._workspace_type!r}"
            )
        self._workspace_type = self._workspace_type or task_type
        if task not in self._tasks:
            self._tasks.append(task)

    def remove_task(self, task: Task) -> None:
        self._tasks.remove(task)

    def tasks(self) -> list[Task]:
        """Return the tasks. This freezes the group."""
        self._is_frozen = True
        return list(self._tasks)

    def used_nodes(self) -> list[str]:
        return list(dict.fromkeys(task.node for task in self._tasks))

    def get_resources(self) -> dict[str, dict[str, Any]]:
        """Return the keyword arguments of each node. If a keyword was given twice, the first value is used."""
        resources_by_node: dict[str, dict[str, Any]] = {}
        for task in self._tasks:
            resources_by_node[task.node] = task.resources | resources_by_node.get(task.node, {})
        return resources_by_node

    def workspace_type(self) -> str | None:
        return self._workspace_type

    def report_step(self, step: Any = None, node: str | Node | None = None, interval_ms: int = 1000) -> None:
        """Run `step` every `interval_ms` while any task of `node` runs, and once more at the end."""
        self._check_not_frozen()
        self._reporters.append((str(node or Node.current()), setup.build_reporter_step(step, interval_ms)))

    def tasks_by_node(self, node_remap: Any = None) -> "TaskGroup":
        """Return a group with one task for each node. `node_remap`, a function or a mapping, renames the nodes."""
        rename_node = node_remap.__getitem__ if isinstance(node_remap, Mapping) else node_remap or str
        nodes_by_target: dict[str, list[str]] = {}
        for node in self.used_nodes():
            nodes_by_target.setdefault(rename_node(node), []).append(node)
        merged_group = TaskGroup(WorkspaceType.GLOBAL)
        for target, nodes in nodes_by_target.items():
            outputs = [TaskOutput(list(map(BlobReference, output.result_blobs))) for output in self._get_outputs(nodes)]
            Task(self.build_step(target, nodes), outputs, group=merged_group, node=target, name="grouped_by_node")
        return merged_group

    def to_task(self, node: str | Node | None = None) -> Task:
        """Return one task on `node` that runs all the tasks."""
        node_name = str(node or Node.current())
        tasks = self.tasks_by_node(lambda _: node_name).tasks()
        return tasks[0] if tasks else Task(group=TaskGroup(), node=node_name)

    def _get_outputs(self, nodes: Sequence[str]) -> list[TaskOutput]:
        tasks = [task for task in self.tasks() if task.node in nodes]
        for task in tasks:
            task.get_step()  # assigns the result blobs
        return [output for task in tasks for output in task.outputs()]

    def outputs(self) -> list[TaskOutput]:
        return self._get_outputs(self.used_nodes())

    def build_step(self, name: str, nodes: Sequence[str], workspace_type: str | None = None) -> ExecutionStep:
        """Return one step that runs the tasks of `nodes` in one workspace, with their setup code."""
        _validate_workspace_type(workspace_type)
        is_private = (self._workspace_type or workspace_type) != WorkspaceType.GLOBAL
        key = (name, tuple(nodes), is_private)
        if key not in self._step_cache:
            with build_context.override(builder=None, name_scope="", naming=self._naming):
                self._step_cache[key] = self._build_uncached_step(name, nodes, is_private)
        return self._step_cache[key]

    def _build_uncached_step(self, name: str, nodes: Sequence[str], is_private: bool) -> ExecutionStep:
        task_steps = [task.get_step() for task in self.tasks() if task.node in nodes]
        threads = [execution_step(step.Name(), step, create_workspace=is_private) for step in task_steps]
        reporters = [step for node, step in self._reporters if node in nodes]
        reporters += setup.collect_attributes(setup.LOCAL_REPORTER, task_steps)
        body = execution_step(f"{name}:body", [*threads, *reporters], concurrent_substeps=True)
        init_step, exit_step = setup.build_setup_steps(setup.LOCAL_SETUP, [body], name)
        run_step = execution_step(f"{name}:run", [init_step, body, exit_step], create_workspace=is_private)

        # The result blobs are declared outside the private workspace, so that they outlive it.
        declaration_net = Net(f"{name}:outputs")
        result_blobs = [BlobReference(blob) for output in self._get_outputs(nodes) for blob in output.result_blobs]
        if result_blobs:
            declaration_net.Unset([], result_blobs)

        step = execution_step(name, [execution_step(declaration_net.Name(), declaration_net), run_step])
        step.runs_setup = True
        step.origin = self
        step.heading = "TaskGroup()"
        return step

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        super().__exit__(error_type)
        self.mark_as_latest()

    @property
    def is_finished(self) -> bool:  # type: ignore[override]
        return self not in self._stack.items

    def Nets(self) -> list[Net]:
        programs = [*self._tasks, *(step for _, step in self._reporters), *self._step_cache.values()]
        return list(dict.fromkeys(net for program in programs for net in program.Nets()))

    def to_preview_step(self) -> ExecutionStep:
        return self.build_step("local", self.used_nodes())

    def to_step(self, default_name: str | None = None) -> ExecutionStep:
        """Return the group as one step, whose outputs are read from the current workspace."""
        for output in self.outputs():
            output.bind_to_workspace(workspace.current())
        return self.build_step(default_name or "local", self.used_nodes())

    def __repr__(self) -> str:
        return f"<TaskGroup of {', '.join(task.name for task in self._tasks) or 'no tasks'}>"


class InlineGroup(TaskGroup):
    """A task group that becomes the next step of the current builder."""

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        super().__exit__(error_type)
        builder = get_current_builder()
        if error_type is None and builder:
            builder.add(self.to_step())


def final_output(blob_or_record: Any) -> TaskOutput:
    """Return the output with the value that a blob, a list of blobs or a record has when the current task ends."""
    task = Task.get_innermost() or Task()
    return task.add_output(blob_or_record)
