"""The lifetime of a shell's outputs, and the display formatters that create them."""

import threading
from typing import Any

from netbuilder.control import Value
from netbuilder.core import Program
from netbuilder.printer import run_graphviz
from netbuilder.subscribe import Trace

from . import front_end
from .inspection import Inspection
from .output import Output
from .panels.plots import render_plot
from .record import release_originals
from .static_view import render_proxy_html

_MAX_IDLE_WIDGETS = 64


class OutputRegistry:
    """The live outputs of one shell. An output lasts until its cell runs again, or its program is replaced."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cell_ids: dict[Output, str | None] = {}  # oldest first
        self._current_cell_id: str | None = None
        self._published_states: dict[Output, object] = {}  # as of the end of the latest cell
        shell.events.register("pre_run_cell", self._handle_cell_start)
        shell.events.register("post_run_cell", self._handle_cell_end)
        shell.display_formatter.mimebundle_formatter.for_type(Program, self._build_program_bundle)
        shell.display_formatter.ipython_display_formatter.for_type(Program, self._display_program)
        html_formatter = shell.display_formatter.formatters["text/html"]
        html_formatter.for_type(Value, render_proxy_html)
        html_formatter.for_type(Trace, lambda trace: str(render_plot(trace)) or None)
        if front_end.has_kernel(shell):  # preload Graphviz, which takes a second
            threading.Thread(target=run_graphviz, args=("digraph {}",), daemon=True).start()

    def create_output(self, inspection: Inspection, is_open: bool = False) -> Output:
        idle_outputs = [output for output in self._cell_ids if not output.inspection.is_active]
        for output in idle_outputs[:-_MAX_IDLE_WIDGETS]:
            self._unregister_output(output)
            output.close_widget()
        output = Output(inspection, self._shell, is_open)
        self._cell_ids[output] = self._current_cell_id
        return output

    def list_cell_outputs(self) -> list[Output]:
        """Return the outputs of `%%netbuilder` cells, as opposed to those that display an existing program."""
        return [output for output in self._cell_ids if output.inspection.source]

    def is_from_current_cell(self, output: Output) -> bool:
        return self._cell_ids[output] == self._current_cell_id

    def close_output(self, output: Output) -> None:
        self._unregister_output(output)
        output.close()

    def close_all(self) -> None:
        for output in list(self._cell_ids):
            self.close_output(output)

    def _unregister_output(self, output: Output) -> None:
        del self._cell_ids[output]
        self._published_states.pop(output, None)

    def _handle_cell_start(self, info: Any) -> None:
        self._current_cell_id = info.cell_id or info.raw_cell
        release_originals()
        for output in list(self._cell_ids):
            if self.is_from_current_cell(output) and not output.inspection.source:
                self.close_output(output)

    def _handle_cell_end(self, _result: Any) -> None:
        outputs = list(self._cell_ids)
        is_own_run = bool(outputs) and self.is_from_current_cell(outputs[-1])
        release_originals(except_record=outputs[-1].inspection.recorded_values if is_own_run else None)
        if front_end.has_kernel(self._shell):
            for output in outputs:
                self._update_output(output)

    def _update_output(self, output: Output) -> None:
        """Display the changes that the output's own monitor does not deliver."""
        inspection = output.inspection
        # A run in another cell can extend the traces.
        state: list[object] = [trace.count for trace in inspection.watches.list_plotted_traces()]
        if output.inspector is None:  # nbconvert ignores the updates from a cell that has ended
            state.append(inspection.run and inspection.run.seconds)
        elif inspection.status == "running":
            return
        if state != self._published_states.setdefault(output, state):
            self._published_states[output] = state
            output.update()

    def _display_program(self, program: Program) -> None:
        """Display `program` in an output that later runs update."""
        if not front_end.is_jupyterlab(self._shell):
            raise NotImplementedError  # IPython continues with the other formatters
        self.create_output(Inspection(program), is_open=True).show()

    def _build_program_bundle(self, program: Program) -> dict[str, Any]:
        if "text/html" not in self._shell.display_formatter.active_types:
            return {}
        output = self.create_output(Inspection(program), is_open=True)
        return {**output.build_mime_bundle(), "text/plain": repr(program)}
