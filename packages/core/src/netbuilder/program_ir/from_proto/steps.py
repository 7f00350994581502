"""Conversion of a top-level step to the structured IR."""

import dataclasses
import json
from collections.abc import Collection, Mapping

from netbuilder import proto
from netbuilder.errors import RunError
from netbuilder.operators.python.statements import PyRaise

from ..passes.stream_splitting import split_streams
from ..structured import Block, Branch, Break, Call, Loop, Node, Parallel, StepIR
from .conventions import is_loop_step, list_temporaries
from .scopes import Scope, SymbolTable
from .step_nets import Context, NetConverter

_TASK_PHASES = ("init", "instance", "exit")  # the steps of a task are named <node>/<task>:<phase>
_MAX_THREAD_COUNT = 1 << 14


def build_structured_ir(
    step: proto.ExecutionStep,
    nets: Mapping[str, proto.NetDef],
    existing_blobs: Collection[str],
    temporaries: frozenset[str] | None = None,
) -> StepIR:
    """Validate a top-level step, and return its IR for a workspace that has `existing_blobs`.

    `temporaries` are those of all `nets`. Passing them avoids collecting them again for each step of a plan.
    """
    if temporaries is None:
        temporaries = frozenset(name for net in nets.values() for name in list_temporaries(net))
    symbols = SymbolTable(nets, temporaries, existing_blobs)
    if not step.create_workspace:
        symbols.declare_step(step, symbols.root)
    body = _StepConverter(symbols).convert_step(step, Context(symbols.root))
    return symbols.create_step_ir(split_streams(body, symbols.streams))


class _StepConverter:
    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._nets = NetConverter(symbols)

    def convert_step(self, step: proto.ExecutionStep, context: Context) -> Node:
        if not step.create_workspace:
            return self._convert_with_reporters(step, context)
        scope = Scope(context.scope.find_blob, self._symbols.create_private_blob, context.scope)
        try:
            self._symbols.declare_step(step, scope)
            reset = scope.build_reset()
            body = self._convert_with_reporters(step, dataclasses.replace(context, scope=scope))
        except RunError as error:
            # An error in a child workspace is raised only if execution reaches the step.
            arguments = {"error": "RuntimeError", "template": json.dumps([str(error)])}
            return Call(PyRaise, (), (), arguments, task=context.task)
        return Block(step.name, (*reset, body))

    def _convert_with_reporters(self, step: proto.ExecutionStep, context: Context) -> Node:
        _validate_step(step)
        if task := _parse_task_name(step.name):
            context = dataclasses.replace(context, task=task)

        node: Node
        if is_loop_step(step):
            body_context = self._nets.enter_loop(context)
            iteration_count = step.num_iter if step.HasField("num_iter") else None
            loop = Loop(step.name, self._convert_children(step, body_context), iteration_count)
            node = self._nets.add_iteration_counter(loop, body_context)
        else:
            node = Block(step.name, self._convert_children(step, context))

        reporters: list[tuple[Node, float]] = []
        for substep in step.substep:
            if _is_reporter(substep):
                reporters.append((self.convert_step(substep, context), substep.run_every_ms / 1000))
        if step.HasField("report_net"):
            reporters.append((self._nets.convert_top_level_net(step.report_net, context), step.report_interval))
        return Parallel((node,), tuple(reporters)) if reporters else node

    def _convert_children(self, step: proto.ExecutionStep, context: Context) -> tuple[Node, ...]:
        substeps = [substep for substep in step.substep if not _is_reporter(substep)]
        instance_count = step.num_concurrent_instances if step.HasField("num_concurrent_instances") else 1
        children: list[Node]
        if step.network:
            children = [self._nets.convert_top_level_net(name, context) for name in step.network]
        elif instance_count > 1 or (step.concurrent_substeps and len(substeps) > 1):
            children = [self._convert_threads(step.name, substeps, instance_count, context)]
        else:
            children = [self.convert_step(substep, context) for substep in substeps]
        if not step.HasField("should_stop_blob"):
            return tuple(children)

        label = f"step {step.name!r}"
        stop_blob = self._symbols.resolve_input(step.should_stop_blob, context.scope, f"{label} stops on")
        exit_branch = Branch(stop_blob, then=(Break(),), unset_is_false=True, source_location=label)
        return tuple(node for child in children for node in (child, exit_branch))

    def _convert_threads(
        self, step_name: str, substeps: list[proto.ExecutionStep], instance_count: int, context: Context
    ) -> Parallel:
        thread_count = context.thread_count * instance_count * len(substeps)
        if thread_count > _MAX_THREAD_COUNT:
            raise RunError(
                f"step {step_name!r} may need {thread_count:,} threads at once; the limit is {_MAX_THREAD_COUNT:,}"
            )
        context = dataclasses.replace(context, thread_count=thread_count)
        return Parallel(tuple([self.convert_step(substep, context) for substep in substeps * instance_count]))


def _is_reporter(step: proto.ExecutionStep) -> bool:
    return step.HasField("run_every_ms")


def _parse_task_name(step_name: str) -> str | None:
    """Return the task of which `step_name` names a phase, or None for any other step."""
    task, _, phase = step_name.rpartition(":")
    is_task_phase = phase in _TASK_PHASES and "/" in task and ":instance" not in task
    return task if is_task_phase else None


def _validate_step(step: proto.ExecutionStep) -> None:
    has_stop_blob = step.HasField("should_stop_blob")
    is_empty = not step.network and all(map(_is_reporter, step.substep))
    if step.network and step.substep:
        problem = "has both nets and substeps"
    elif has_stop_blob and step.HasField("num_iter"):
        problem = f"has both num_iter and should_stop_blob ({step.num_iter} and {step.should_stop_blob!r})"
    elif step.HasField("only_once") and not has_stop_blob:
        problem = "has only_once but no should_stop_blob"
    elif has_stop_blob and is_empty and not step.only_once:
        problem = f"has should_stop_blob={step.should_stop_blob!r} but nothing to run, so it would never end"
    elif step.HasField("report_net") and not step.HasField("report_interval"):
        problem = f"has report_net={step.report_net!r} but no report_interval"
    elif step.HasField("criteria_network"):
        problem = f"has criteria_network={step.criteria_network!r}; use should_stop_blob instead"
    else:
        return
    raise RunError(f"step {step.name!r} {problem}")
