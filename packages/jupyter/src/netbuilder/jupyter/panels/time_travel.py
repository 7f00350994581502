"""The bar below the plots, which leads to a past iteration and back to the present."""

from typing import Any

import numpy as np
from markupsafe import Markup

from netbuilder.errors import ReplayError
from netbuilder.subscribe import Trace

from ..inspection import Inspection
from ..markup import join_markup, render_button, render_code, render_element
from ..panel import Action, InspectorState, Panel, render_part
from ..time_travel import Destination, ReplayedValues, TimeTravel


class TimeTravelPanel(Panel):
    part_names = ("time_travel",)

    def __init__(self, inspection: Inspection, state: InspectorState) -> None:
        super().__init__(inspection, state)
        self._time_travel = TimeTravel(inspection, state.refresh)

    def is_available(self) -> bool:
        return self.inspection.can_run

    def close(self) -> None:
        self._time_travel.close()

    # Rendering

    def render_layout(self) -> Markup:
        return render_part("time_travel")

    def render_parts(self) -> dict[str, str]:
        time_travel = self._time_travel
        displayed = time_travel.displayed
        has_history = bool(self._list_replayable_traces())
        if not (has_history or displayed or time_travel.error):
            return {"time_travel": Markup()}
        problems = [time_travel.error] if time_travel.error else []
        problems += displayed.warnings if displayed else []
        bar = render_element(
            "div",
            render_element("div", self._render_position(displayed), self._render_buttons(displayed), class_="row"),
            [render_element("div", problem[0].upper() + problem[1:], class_="problem") for problem in problems],
            class_="time-travel past" if displayed else "time-travel",
            data_selects_iteration=has_history,
        )
        return {"time_travel": bar}

    def _render_position(self, displayed: ReplayedValues | None) -> Markup:
        if pending := self._time_travel.pending:
            content = join_markup(f"Replaying iteration {pending.iteration:,}…")
        elif displayed:
            check = [" · ", render_code(displayed.blob), " matches the curve"] if displayed.replay.matches_curve else []
            content = join_markup(
                render_element("b", f"Values after iteration {displayed.iteration:,}"),
                render_element("span", check, class_="note"),
            )
        else:
            content = render_element("span", "Click a curve to see the variables at that iteration.", class_="note")
        return render_element("span", content, class_="spacer", aria_live="polite")

    def _render_buttons(self, displayed: ReplayedValues | None) -> list[Markup]:
        buttons = []
        if self._time_travel.pending:
            buttons.append(render_button("Cancel", "cancel_replay"))
        if displayed:
            buttons += self._render_navigation(displayed)
        if first_non_finite := self._find_first_non_finite():
            label, destination = first_non_finite
            title = f"Go to iteration {destination.iteration:,} of {destination.blob}"
            buttons.append(render_button(label, "replay_first_non_finite", title=title))
        if displayed:
            buttons.append(render_button("Back to the present", "return_to_present", class_="present"))
        return buttons

    def _render_navigation(self, displayed: ReplayedValues) -> list[Markup]:
        counts = self._time_travel.count_iterations(displayed.blob)
        if not counts:  # the snapshots have been freed
            return []
        is_first = displayed.iteration == 0
        is_last = displayed.iteration + 1 >= counts[displayed.replay.loop_index]
        return [
            render_button("‹", "move_iteration", -1, aria_label="Previous iteration", disabled=is_first),  # noqa: RUF001
            render_element(
                "input", value=displayed.iteration, data_enter_action="go_to_iteration", aria_label="Iteration"
            ),
            render_button("›", "move_iteration", 1, aria_label="Next iteration", disabled=is_last),  # noqa: RUF001
        ]

    def _list_replayable_traces(self) -> list[Trace]:
        traces = self.inspection.watches.list_plotted_traces()
        return [trace for trace in traces if any(self._time_travel.count_iterations(trace.blob))]

    def _find_first_non_finite(self) -> tuple[str, Destination] | None:
        """Return the label and the destination of the earliest NaN or infinity on a curve."""
        points = []
        for trace in self._list_replayable_traces():
            curve = trace.read_curve()
            for series in curve.series:
                for index in np.flatnonzero(~np.isfinite(series.values) & (series.iterations >= 0))[:1]:
                    write_index = int(series.indices[index]) * curve.write_stride if curve.write_stride else None
                    label = "First NaN" if np.isnan(series.values[index]) else "First infinity"
                    points.append((label, Destination(trace.blob, int(series.iterations[index]), None, write_index)))
        return min(points, key=lambda point: point[1].iteration, default=None)

    # Actions

    def get_actions(self) -> dict[str, Action]:
        return {
            "select_iteration": self._select_point,
            "replay_first_non_finite": self._replay_first_non_finite,
            "move_iteration": self._move_iteration,
            "go_to_iteration": self._go_to_iteration,
            "cancel_replay": lambda _: self._time_travel.cancel_replay(),
            "return_to_present": lambda _: self._time_travel.return_to_present(),
        }

    def _select_point(self, point: dict[str, Any]) -> None:
        if point["iteration"] is None:
            raise ReplayError(f"this value of {point['blob']!r} was assigned outside a loop, so it has no iteration")
        self._time_travel.start_replay(Destination(point["blob"], point["iteration"], None, point["write_index"]))

    def _replay_first_non_finite(self, _: Any) -> None:
        if first_non_finite := self._find_first_non_finite():
            self._time_travel.start_replay(first_non_finite[1])

    def _move_iteration(self, offset: str) -> None:
        if current := self._time_travel.pending or self._time_travel.displayed:
            self._replay_in_displayed_loop(max(current.iteration + int(offset), 0))

    def _go_to_iteration(self, text: str) -> None:
        digits = text.strip().replace(",", "").replace("_", "")
        if not digits.isdecimal():
            raise ReplayError(f"the iteration must be a non-negative integer, got {text!r}")
        self._replay_in_displayed_loop(int(digits))

    def _replay_in_displayed_loop(self, iteration: int) -> None:
        if displayed := self._time_travel.displayed:
            self._time_travel.start_replay(Destination(displayed.blob, iteration, displayed.replay.loop_index))
