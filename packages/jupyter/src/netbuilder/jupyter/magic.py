"""The cell magic `%%netbuilder`, which builds a cell, runs it and displays its inspector."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from IPython.core.magic import no_var_expand

from netbuilder import workspace
from netbuilder.control import Cell, build_cell
from netbuilder.core import Plan
from netbuilder.errors import BuildError, suggest_names
from netbuilder.extend.runtime import interrupts, take_plan_snapshot
from netbuilder.operators import Trait, has_trait
from netbuilder.staging import DEFAULT_CELL_NAME
from netbuilder.subscribe import transfer_watches
from netbuilder.workspace import RunHandle

from .awaiting import CellAwaiter
from .foreground import ForegroundRun
from .inspection import FIRST_SOURCE_LINE, Inspection
from .options import format_option_help, parse_options
from .output_registry import OutputRegistry


class _RunInterrupt(KeyboardInterrupt):
    """An interrupt that IPython reports in one line, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[31mKeyboardInterrupt\x1b[0m: {self}, and its blobs have their latest values"]


_RunInterrupt.__name__ = "KeyboardInterrupt"


def register_cell_magic(shell: Any, outputs: OutputRegistry) -> None:
    awaiter = CellAwaiter(shell)
    awaited_executions: list[_CellExecution] = []  # has the one whose result has not been taken

    def run_magic(line: str, cell: str) -> Any:
        __tracebackhide__ = True  # IPython omits this frame
        with interrupts.defer_interrupts():  # only the build and the run, which take the time, are interruptible
            execution = _CellExecution(shell.user_ns, outputs, parse_options(line), cell)
            with execution.start(accepts_actions=False) as foreground:
                while foreground and foreground.poll():
                    pass
            return execution.get_result()

    async def run_async(line: str, cell: str) -> None:
        __tracebackhide__ = True
        with awaiter.enter_cell(), interrupts.defer_interrupts():
            execution = _CellExecution(shell.user_ns, outputs, parse_options(line), cell)
            with execution.start(accepts_actions=True) as foreground:
                while foreground and foreground.poll():
                    await awaiter.dispatch_messages()
            awaited_executions[:] = [execution]

    def take_result() -> Any:
        __tracebackhide__ = True
        return awaited_executions.pop().get_result()

    run_magic.__doc__ = f"Build the cell as staged Python, run it and show it.\n\n{format_option_help()}"
    vars(run_magic).update(run_async=run_async, take_result=take_result)
    shell.register_magic_function(no_var_expand(run_magic), "cell", "netbuilder")


class _CellExecution:
    """One execution of a cell. The constructor builds its program."""

    def __init__(
        self, namespace: dict[str, Any], outputs: OutputRegistry, options: argparse.Namespace, source: str
    ) -> None:
        self._namespace = namespace
        self._options = options
        self._foreground: ForegroundRun | None = None
        self._cell, inspection = _replace_cell(namespace, outputs, options, source)
        if options.name not in self._cell.assigned:
            namespace[options.name] = self._cell.program
        for blob in dict.fromkeys(options.watch):
            inspection.watches.toggle(blob)
            namespace[f"{options.name}_traces"] = inspection.watches.traces
        self._output = outputs.create_output(inspection)

    @contextlib.contextmanager
    def start(self, accepts_actions: bool) -> Iterator[ForegroundRun | None]:
        """Start the run that the options request. Yield it if the block has to wait for it."""
        output = self._output
        inspection = output.inspection
        if self._options.no_run:
            output.show()
            yield None
            return

        if any(has_trait(op.proto, Trait.PRINTS | Trait.CALLS_HOST) for op in inspection.operators):
            output.show(include_tabs=False)  # otherwise it would appear in the middle of what the program prints
        if self._options.background:
            run = inspection.start_run()
            output.show(include_tabs=False)
            self._continue_in_background(run)
            yield None
            return

        with inspection.start_foreground_run() as run:
            self._foreground = ForegroundRun(output, run, accepts_actions)
            with self._foreground.attach():
                yield self._foreground
        if not run.is_done():
            self._continue_in_background(run)

    def _continue_in_background(self, run: RunHandle) -> None:
        self._namespace[f"{self._options.name}_run"] = run
        self._output.monitor_in_background()

    def get_result(self) -> Any:
        """Return the value of the cell's last line, or raise the error of its foreground run."""
        __tracebackhide__ = True
        if self._foreground is None:
            return None
        run = self._foreground.run
        if self._foreground.was_interrupted:
            state = "stopped" if run.is_done() else f"paused, as {self._options.name}_run"
            raise _RunInterrupt(f"the run is {state}")
        return self._cell.result if run.wait(0) else None


def _replace_cell(
    namespace: dict[str, Any], outputs: OutputRegistry, options: argparse.Namespace, source: str
) -> tuple[Cell, Inspection]:
    """Build the cell, and close the outputs that it replaces.

    This is a separate function so that the traceback of a failed run does not keep those outputs alive.
    """
    replaced_outputs = [
        output for output in outputs.list_cell_outputs() if output.inspection.outline.name == options.name
    ]
    if options.name == DEFAULT_CELL_NAME:  # an unnamed cell replaces only itself
        replaced_outputs = [
            output
            for output in replaced_outputs
            if outputs.is_from_current_cell(output) or output.inspection.source == source
        ]

    def approve_program(program: Plan) -> None:
        _check_watched_blobs(program, options.watch)
        for output in replaced_outputs:
            if output.inspection.run:
                output.inspection.run.stop()
        if not options.no_run:
            workspace.current().check_write_conflicts(program)

    cell = build_cell(
        source,
        namespace,
        options.name,
        seed=options.seed,
        first_line=FIRST_SOURCE_LINE,
        approve=approve_program,
        strict=options.strict,
        watched=options.watch,
    )
    inspection = Inspection(cell.program, source, cell.assigned, options.backend)
    for output in replaced_outputs:
        interrupts.call_interruptibly(outputs.close_output, output)
        transfer_watches(output.inspection.program, cell.program)
        inspection.debugging.copy_from(output.inspection.debugging)
    return cell, inspection


def _check_watched_blobs(program: Plan, watched_names: list[str]) -> None:
    blob_names = set().union(*take_plan_snapshot(program.Proto()).read_write_sets)
    for name in watched_names:
        if name not in blob_names:
            raise BuildError(f"the cell has no blob {name!r} to watch.{suggest_names(name, blob_names)}")
