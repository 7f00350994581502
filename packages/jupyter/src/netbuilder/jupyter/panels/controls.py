"""The buttons that run, pause and step a program."""

import contextlib
import functools
from typing import Any

from markupsafe import Markup

from netbuilder.extend.program_ir import Origin
from netbuilder.extend.runtime import PausePoint
from netbuilder.workspace import RunHandle

from ..markup import join_markup, render_button, render_element, render_toggle
from ..panel import Action, Panel
from ..tensors import sample_elements

_STEP_WAIT_SECONDS = 0.2  # a step that ends sooner is never displayed as running
_NAN_SAMPLE_SIZE = 10_000


class ControlsPanel(Panel):
    part_names = ("controls",)

    def render_parts(self) -> dict[str, str]:
        return {"controls": self._render_buttons()}

    def get_actions(self) -> dict[str, Action]:
        names = ("run", "step", "pause", "resume", "stop")
        actions: dict[str, Action] = {name: functools.partial(self._control_run, name) for name in names}
        return actions | {"toggle_numerics_check": self._toggle_numerics_check}

    def _render_buttons(self) -> Markup:
        if self.state.is_kernel_busy:  # it does not process clicks
            return render_element("span", "Interrupt the kernel to pause", class_="note")
        if not self.inspection.can_run:
            return render_element("span", class_="note")
        stop_button = render_button("Stop", "stop")
        step_button = render_button("Step", "step", "operator", title="Run one operator")
        check_button = render_toggle(
            "Check NaN",
            "toggle_numerics_check",
            is_pressed=bool(self.inspection.debugging.numerics_check),
            title="Stop at the first NaN or infinity. If the results have one, run again to find its cause.",
        )
        pause_points = self.inspection.run.list_pause_points() if self.inspection.run else []
        if pause_points:
            resume_button = render_button("Resume", "resume", data_key="main")
            step_buttons = _render_step_buttons(pause_points[0])
            return join_markup(resume_button, step_button, step_buttons, stop_button, check_button)
        if self.inspection.is_active:
            return join_markup(render_button("Pause", "pause", data_key="main"), stop_button, check_button)
        return join_markup(render_button("Run", "run", data_key="main"), step_button, check_button)

    def _control_run(self, action: str, step_mode: Any) -> None:
        """Apply a run control. One that does not apply in the run's current state is ignored."""
        run = self.inspection.run
        self.inspection.replayed_values = None
        if run is None or not self.inspection.is_active:
            if action in ("run", "step"):
                self._start_run(paused=action == "step")
        elif action == "pause":
            run.pause()
        elif action == "stop":
            run.stop()
        elif action == "resume":
            self.inspection.debugging.set_step_targets([])
            run.resume()
        elif action == "step" and (pause_points := run.list_pause_points()):
            self._step_run(run, pause_points[0], step_mode)

    def _start_run(self, paused: bool) -> None:
        self.state.shows_error = True
        self.inspection.start_run(paused=paused)
        self.state.on_start()

    def _step_run(self, run: RunHandle, pause_point: PausePoint, mode: Any) -> None:
        """A step over a line or an outer iteration uses a temporary breakpoint, so that loops run as native code."""
        debugging = self.inspection.debugging
        if mode in ("operator", "pass"):
            debugging.set_step_targets([])
            run.step(mode)
            return
        debugging.set_step_targets(self._list_step_targets(pause_point, mode))
        run.resume()
        with contextlib.suppress(Exception):  # the run stores its error
            run.wait(_STEP_WAIT_SECONDS)

    def _list_step_targets(self, pause_point: PausePoint, mode: str) -> list[Origin]:
        if mode == "outer":
            loop_start = pause_point.find_outer_loop_start()
            return [loop_start] if loop_start else []
        debugging = self.inspection.debugging
        origin = pause_point.instruction.call.origin or ()
        statement = debugging.source_map.find_current_statement(origin, debugging.line_breakpoints)
        return debugging.source_map.list_entries_up_to_depth(statement.call_depth if statement else 0)

    def _toggle_numerics_check(self, _value: None) -> None:
        debugging = self.inspection.debugging
        debugging.toggle_numerics_check()
        has_ended = self.inspection.run is not None and not self.inspection.is_active
        if debugging.numerics_check and has_ended and not debugging.fault and self._has_non_finite_results():
            self._start_run(paused=False)

    def _has_non_finite_results(self) -> bool:
        values = self.inspection.values
        samples = (sample_elements(values.get_value(name), _NAN_SAMPLE_SIZE) for name in self.inspection.blob_names)
        return any(sample and sample.non_finite_count for sample in samples)


def _render_step_buttons(pause_point: PausePoint) -> list[Markup]:
    loops = {instruction.loop for instruction in pause_point.cfg.instructions if instruction.loop}
    buttons = [render_button("Next line", "step", "line", title="Run to the next source line, over calls")]
    if loops:
        buttons.append(render_button("Next pass", "step", "pass", title="Run to the next iteration of any loop"))
    if any(loop.parent for loop in loops):
        title = "Run to the next iteration of the outermost loop"
        is_disabled = pause_point.find_outer_loop_start() is None
        buttons.append(render_button("Next outer pass", "step", "outer", title=title, disabled=is_disabled))
    return buttons
