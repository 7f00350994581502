"""The line magic `%netbuilder`, whose commands apply to the whole notebook."""

import inspect
import os
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from IPython.core.error import UsageError

from netbuilder import hooks, workspace
from netbuilder.control import Value
from netbuilder.core import Plan, Program
from netbuilder.errors import suggest_names
from netbuilder.extend.building import WeightClaim, get_weight_claims
from netbuilder.printer import to_source

from .formatting import align_columns, format_count
from .inspection import Inspection
from .options import check_variable_name
from .output_registry import OutputRegistry
from .tensors import format_preview, format_type

_MAX_INLINED_ELEMENTS = 10_000  # beyond this, generated source reads a program's arrays from the workspace


class Commands:
    """The implementations of the commands. Their signatures and docstrings are also the help text."""

    def __init__(self, shell: Any, outputs: OutputRegistry) -> None:
        self._shell = shell
        self._outputs = outputs

    def list_blobs(self) -> None:
        """List the blobs of the current workspace."""
        rows = []
        for name in workspace.Blobs():
            value = workspace.current().peek(name, required=False)
            rows.append((name, format_type(value), format_preview(value)))
        _print_table(rows, "no blobs")

    def load_model(self, init: str, predict: str, name: str = "model") -> workspace.Predictor:
        """Open a model's two files in the current workspace, as a Predictor in a variable."""
        check_variable_name(name)
        try:
            predictor = workspace.Predictor(os.path.expanduser(init), os.path.expanduser(predict), workspace.current())
        except OSError as error:
            raise UsageError(f"cannot read {error.filename!r}: {error.strerror}") from None
        self._shell.user_ns[name] = predictor
        return predictor

    def list_plugins(self) -> None:
        """List the plugins, the hooks that each implements, and their errors."""
        manager = hooks.manager()
        rows = []
        for name, plugin in sorted(manager.list_name_plugin()):
            entry_point = manager.installed.get(name)
            distribution = (
                f"{entry_point.dist.name} {entry_point.dist.version}" if entry_point and entry_point.dist else ""
            )
            hook_names = [hook.name.removeprefix("netbuilder_") for hook in manager.get_hookcallers(plugin) or ()]
            rows.append((name, distribution, ", ".join(hook_names)))
        _print_table(rows, "no plugins")
        for problem in manager.problems:
            print(problem)

    def list_programs(self) -> None:
        """List the notebook's variables that hold programs."""
        statuses = {output.inspection.program: output.inspection.status for output in self._outputs.list_cell_outputs()}
        rows = []
        for name in list_program_names(self._shell.user_ns):
            value = self._shell.user_ns[name]
            type_name = "Plan" if isinstance(value, Plan) else type(value).__name__
            operator_count = len(Inspection(value).operators)  # as in the inspector's header
            rows.append((name, type_name, format_count(operator_count, "operator"), statuses.get(value, "")))
        _print_table(rows, "no programs")

    def reset_workspace(self) -> None:
        """Stop all runs, empty the workspace, and remove the proxies of its blobs."""
        self._outputs.close_all()
        workspace.ResetWorkspace()
        for name, value in list(self._shell.user_ns.items()):
            if isinstance(value, Value) and value.peek_remote() is None:
                del self._shell.user_ns[name]

    def stop_runs(self) -> None:
        """Stop all runs of the current workspace. The blobs keep their values."""
        workspace.current().stop_runs()

    def insert_source(self, program: str) -> None:
        """Put the source of a program in a new cell."""
        try:
            target = self._shell.ev(program)
        except Exception as error:
            suggestion = suggest_names(program, list_program_names(self._shell.user_ns))
            raise UsageError(f"cannot evaluate PROGRAM {program!r}: {error}.{suggestion}") from None
        if isinstance(target, workspace.Predictor):
            target = target.net
        if isinstance(target, Program):
            _bind_program_weights(target)
        captured_arrays = target.read_captured() if isinstance(target, Plan) else {}
        inline_arrays = sum(np.size(array) for array in captured_arrays.values()) <= _MAX_INLINED_ELEMENTS
        if not inline_arrays:
            for name, array in captured_arrays.items():
                workspace.current().put(name, array)
        cell_name = f"{program}_edited" if program.isidentifier() else "edited"
        try:
            source = to_source(target, arrays=inline_arrays)
        except TypeError as error:
            raise UsageError(f"PROGRAM {program!r} has no source: {error}") from None
        self._shell.set_next_input(f"%%netbuilder {cell_name} --no-run\n{source}".rstrip())


COMMAND_METHODS: dict[str, Callable[..., Any]] = {
    "blobs": Commands.list_blobs,
    "load": Commands.load_model,
    "plugins": Commands.list_plugins,
    "programs": Commands.list_programs,
    "reset": Commands.reset_workspace,
    "source": Commands.insert_source,
    "stop": Commands.stop_runs,
}


def register_line_magic(shell: Any, outputs: OutputRegistry) -> None:
    commands = Commands(shell, outputs)
    help_text = "\n".join(f"{_format_usage(name)}\n    {method.__doc__}" for name, method in COMMAND_METHODS.items())

    def run_command(line: str) -> Any:
        try:
            name, *arguments = shlex.split(line, comments=True, posix=os.name == "posix") or [""]
        except ValueError as error:
            raise UsageError(f"cannot parse the arguments {line!r}: {error}") from None
        if not name:
            raise UsageError(f"a command is required. A cell starts with `%%netbuilder`.\n{help_text}")
        if name not in COMMAND_METHODS:
            suggestion = suggest_names(name, COMMAND_METHODS) or (
                f" A cell starts with `%%netbuilder`, and the commands are {', '.join(COMMAND_METHODS)}."
            )
            raise UsageError(f"there is no command {name!r}.{suggestion}")
        method = COMMAND_METHODS[name]
        try:
            inspect.signature(method).bind(commands, *arguments)
        except TypeError:
            raise UsageError(f"invalid arguments {arguments}; usage: {_format_usage(name)}") from None
        return method(commands, *arguments)

    run_command.__doc__ = help_text
    shell.register_magic_function(run_command, "line", "netbuilder")


def _format_usage(command_name: str) -> str:
    method = COMMAND_METHODS[command_name]
    _, *parameters = inspect.signature(method).parameters.values()
    words = ["%netbuilder", command_name]
    for parameter in parameters:
        placeholder = parameter.name.upper()
        words.append(placeholder if parameter.default is parameter.empty else f"[{placeholder}]")
    return " ".join(words)


def list_program_names(namespace: dict[str, Any]) -> list[str]:
    """Return the public variables that hold a program or a loaded model."""
    return [
        name
        for name, value in namespace.items()
        if isinstance(value, Program | workspace.Predictor) and not name.startswith("_")
    ]


def _bind_program_weights(program: Program) -> None:
    """Make the blob names of the current workspace refer to the weights of `program`, as its source expects."""
    current_workspace = workspace.current()
    owners = [claim.owner for claim in get_weight_claims(program.Nets())]
    current_workspace.bind_weights([WeightClaim(owner, frozenset()) for owner in owners])
    for owner in owners:
        if owner and owner.private_workspace:
            slots = owner.private_workspace.weights.get_slots(owner)
            current_workspace.bind_weights([WeightClaim(None, frozenset(slots))])
            for name, slot in slots.items():
                current_workspace.put(name, slot.value)


def _print_table(rows: Sequence[Sequence[str]], empty_message: str) -> None:
    print("\n".join(align_columns(rows)) or empty_message)
