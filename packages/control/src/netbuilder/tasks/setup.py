"""Setup code and reporters, which may be written anywhere in a task and are hoisted out of it.

A net requests them through attributes under the keys defined here. The attribute of a reporter key is a step. That of
a setup key may have the methods `setup(net)` and `exit(net)`, which add operators to `net`, or return additional nets,
steps or builders.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from netbuilder.builders import Block, NetBuilder
from netbuilder.core import ExecutionStep, Net, execution_step, to_execution_step
from netbuilder.extend.building import to_list

LOCAL_SETUP = "local_setup"
TASK_SETUP = "task_setup"
TASK_INSTANCE_SETUP = "task_instance_setup"
TASK_REPORTER = "task_reporter"
LOCAL_REPORTER = "local_reporter"


class SetupNets(NamedTuple):
    """A setup attribute: nets, steps or builders to run before and after a task or a node."""

    init_nets: Any = None
    exit_nets: Any = None

    def setup(self, init_net: Net) -> Any:
        return self.init_nets

    def exit(self, exit_net: Net) -> Any:
        return self.exit_nets


def collect_attributes(key: str, steps: Iterable[ExecutionStep]) -> list[Any]:
    """Return the attributes under `key` of all nets in `steps`, deduplicated by identity."""
    attributes = (attribute for step in steps for net in step.Nets() for attribute in net.get_attributes(key))
    return list({id(attribute): attribute for attribute in attributes}.values())


def build_setup_steps(key: str, steps: Iterable[ExecutionStep], prefix: str) -> tuple[ExecutionStep, ExecutionStep]:
    """Return the steps `<prefix>:init` and `<prefix>:exit`, with the setup code that `steps` request under `key`."""
    init_name = f"{prefix}:init"
    exit_name = f"{prefix}:exit"
    init_steps: list[ExecutionStep] = []
    exit_steps: list[ExecutionStep] = []
    visited_ids: set[int] = set()

    def visit_steps(requesting_steps: Iterable[ExecutionStep]) -> None:
        for attribute in collect_attributes(key, requesting_steps):
            if id(attribute) in visited_ids:
                continue
            visited_ids.add(id(attribute))
            new_init_steps = _call_setup_method(attribute, "setup", init_name)
            new_exit_steps = _call_setup_method(attribute, "exit", exit_name)
            visit_steps([*new_init_steps, *new_exit_steps])  # setup code may request setup code of its own
            init_steps.extend(new_init_steps)
            exit_steps.extend(new_exit_steps)

    visit_steps(steps)
    return execution_step(init_name, init_steps), execution_step(exit_name, exit_steps)


def _call_setup_method(attribute: Any, method_name: str, step_name: str) -> list[ExecutionStep]:
    """Return the steps that the method builds, or an empty list if `attribute` does not have it."""
    if not hasattr(attribute, method_name):
        return []
    net = Net(step_name)
    programs = [net, *to_list(getattr(attribute, method_name)(net))]
    return [
        to_execution_step(program, step_name)
        for program in programs
        if not (isinstance(program, Net) and program.is_empty())
    ]


def build_reporter_step(program: Any, interval_ms: int) -> ExecutionStep:
    return execution_step("reporter", to_execution_step(program), run_every_ms=interval_ms)


class HoistedBlock(Block):
    """A block of `ops` that becomes setup code under `key`, or with `interval_ms` a reporter."""

    always_runs = True

    def __init__(
        self, key: str, is_exit: bool = False, interval_ms: int | None = None, name: str | None = None
    ) -> None:
        super().__init__(name)
        self._key = key
        self._is_exit = is_exit
        self._interval_ms = interval_ms

    def attach_to_parent(self) -> None:
        net = self.parent.current_net()
        self.parent.hoisted_blocks.append(self)
        if self._interval_ms is not None:
            net.add_attribute(self._key, build_reporter_step(self, self._interval_ms))
        elif self._is_exit:
            net.add_attribute(self._key, SetupNets(exit_nets=self))
        else:
            net.add_attribute(self._key, SetupNets(init_nets=self))
        net.missing_setup_message = f"the setup or reporter block at {self.source_location} runs only as part of a Task"
        ancestor: NetBuilder | None = self.parent
        while ancestor:
            ancestor.used_blobs |= self.used_blobs
            ancestor = ancestor.parent
