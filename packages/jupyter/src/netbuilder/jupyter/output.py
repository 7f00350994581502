"""The cell output for one program: HTML and text, and a widget if the front end supports it."""

import copy
import threading
from typing import Any

from IPython.display import display
from markupsafe import Markup

from . import front_end
from .inspection import Inspection
from .layout import BUILTIN_TABS
from .markup import render_element
from .monitor import RunMonitor
from .panels.status import format_summary
from .static_view import render_static_html
from .widget import Inspector


class Output:
    """In JupyterLab, the widget mounts itself on the HTML (static/mounting.js), so a saved notebook never refers to it.

    Other front ends get the widget as a MIME type.
    """

    def __init__(self, inspection: Inspection, shell: Any, is_open: bool = False) -> None:
        self.inspection = inspection
        self.inspector: Inspector | None = None
        if front_end.is_interactive(shell):
            self.inspector = Inspector(inspection, shell.user_ns, self.monitor_in_background, is_open)
        self._shell = shell
        self._mounts_widget = front_end.is_jupyterlab(shell)
        self._display_handle: Any = None
        self._static_bundle: dict[str, str] = {}
        self._monitor: RunMonitor | None = None
        self._lock = threading.RLock()  # so that an earlier state never replaces a later one

    # Display

    @property
    def is_shown(self) -> bool:
        return self._display_handle is not None

    def build_mime_bundle(self, include_tabs: bool = True) -> dict[str, Any]:
        """Return the current representations by MIME type."""
        inspection = self.inspection
        if inspection.replayed_values:  # the static forms have the run's own values, not those of a past iteration
            inspection = copy.copy(inspection)
            inspection.replayed_values = None
        bundle = self._static_bundle = {"text/plain": format_summary(inspection)}
        if "text/html" in self._shell.display_formatter.active_types:
            bundle["text/html"] = str(render_static_html(inspection, include_tabs))
        inspector = self.inspector
        if inspector is None:
            return bundle
        inspector.refresh()
        if self._mounts_widget:
            element = render_element(
                "netbuilder-output", Markup(bundle["text/html"]), data_output_id=inspector.widget.output_id
            )
            return {**bundle, "text/html": str(element)}
        view = {"version_major": 2, "version_minor": 0, "model_id": inspector.widget.model_id}
        return {**bundle, "application/vnd.jupyter.widget-view+json": view}

    def show(self, include_tabs: bool = True) -> None:
        """Display the current state, in place of the previous one if there is one."""
        with self._lock:
            bundle = self.build_mime_bundle(include_tabs)
            if self._display_handle is None:
                self._display_handle = display(bundle, raw=True, display_id=True)
                return
            if self.inspector and not self._mounts_widget:
                # On an update from a widget to a widget, a front end may reuse its renderer and never dispose of the
                # old view. This replaces the renderer.
                self._display_handle.update(self._static_bundle, raw=True)
            self._display_handle.update(bundle, raw=True)

    def update(self) -> None:
        """Bring the output up to date. If a formatter has displayed it, only its widget can change."""
        if self.is_shown:
            self.show()
        elif self.inspector:
            self.inspector.refresh()

    # Monitoring a run

    def refresh_live_run(self, is_full: bool) -> None:
        inspector = self.inspector
        include_tabs = self.inspection.status == "paused"
        if inspector is None or (self.inspection.is_foreground and not self.is_shown):
            self.show(include_tabs)
            return
        # A kernel that is blocked cannot answer a request for a tab.
        is_blocked = inspector.state.is_kernel_busy or self.inspection.is_blocking_kernel
        inspector.refresh(BUILTIN_TABS if is_full and is_blocked else ())
        if is_full and self._mounts_widget:
            self.show(include_tabs)  # the notebook can be saved at any time

    def monitor_in_background(self) -> None:
        """Refresh the output until the current run has ended."""
        assert self.inspection.run
        self._monitor = RunMonitor(self.inspection.run, self.refresh_live_run, on_end=self.update)

    # Closing

    def close(self) -> None:
        """Stop the run, make the output static, and cancel the inspector's subscriptions."""
        if self.inspection.run:
            self.inspection.run.stop()
        if self._monitor:
            self._monitor.join()
        self.close_widget()
        self.inspection.close()

    def close_widget(self) -> None:
        """Replace the widget with the static representations."""
        inspector = self.inspector
        if inspector is None:
            return
        self.inspector = None
        inspector.close()
        if self.is_shown:
            self._display_handle.update(self._static_bundle, raw=True)
