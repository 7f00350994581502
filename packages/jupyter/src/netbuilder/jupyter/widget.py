"""The inspector's controller. The kernel renders each part as HTML; the browser adds tabs, selection and zoom."""

import collections
import contextlib
import threading
import uuid
from collections.abc import Callable, Collection, Iterator
from typing import Any

from netbuilder.errors import NetBuilderError

from .inspection import Inspection
from .layout import collect_plugin_panels, render_layout
from .panel import InspectorState
from .panels.registry import PANEL_TYPES
from .widget_model import define_widget_type

_WIDGET_TYPE = define_widget_type(name for panel_type in PANEL_TYPES for name in panel_type.part_names)


class Inspector:
    """Synchronizes a widget with the panels of an inspection, and dispatches the user's actions to them.

    It calls `on_start` after it starts a run. Pause conditions are evaluated in `namespace`.
    """

    def __init__(
        self, inspection: Inspection, namespace: dict[str, Any], on_start: Callable[[], None], is_open: bool
    ) -> None:
        self.state = InspectorState(namespace, on_start, self.refresh)
        self._lock = threading.RLock()
        self._queues_actions = False
        self._queued_actions: collections.deque[dict[str, Any]] = collections.deque()
        panels = [panel_type(inspection, self.state) for panel_type in PANEL_TYPES]
        self._panels = [panel for panel in panels if panel.is_available()]
        self._actions = {name: action for panel in self._panels for name, action in panel.get_actions().items()}

        plugin_panels = collect_plugin_panels(inspection)
        if is_open:
            self.state.tab = "Graph"
        skeleton = render_layout(self._panels, plugin_panels)
        self.widget = _WIDGET_TYPE(output_id=uuid.uuid4().hex, skeleton=skeleton, tab=self.state.tab)
        self.widget.on_msg(lambda _widget, content, _buffers: self._receive_action(content))
        self.widget.observe(self._handle_tab_change, "tab")
        inspection.program_listeners.append(self._handle_program_change)

    def close(self) -> None:
        for panel in self._panels:
            panel.close()
        self.widget.layout.close()
        self.widget.close()

    def refresh(self, extra_tabs: Collection[str] = ()) -> None:
        """Render the panels that are always visible, and those in the open tab and in `extra_tabs`."""
        with self._lock, self.widget.hold_sync():
            parts: dict[str, str] = {}
            for panel in self._panels:
                if panel.tab in ("", self.state.tab, *extra_tabs):
                    parts.update(panel.render_parts())
            for name, html in parts.items():
                setattr(self.widget, name, html)
            self.widget.marks = {name: mark for panel in self._panels for name, mark in panel.get_marks().items()}

    def _handle_tab_change(self, change: dict[str, Any]) -> None:
        if self.state.tab != change["new"]:
            self.state.tab = change["new"]
            self.refresh()

    def _handle_program_change(self) -> None:
        self.state.selected_indices = []
        for panel in self._panels:
            panel.handle_program_change()

    # Actions

    @contextlib.contextmanager
    def enter_foreground(self, accepts_actions: bool) -> Iterator[None]:
        """Queue the actions during the block, in which a cell waits for the run.

        The cell handles them, because an action that waits for the run has to serve the run's host calls.
        """
        self.state.is_kernel_busy = not accepts_actions
        self.state.shows_error = False
        self._queues_actions = True
        try:
            yield
        finally:
            self.state.is_kernel_busy = self._queues_actions = False
            self.handle_queued_actions()

    def handle_queued_actions(self) -> bool:
        """Return whether there was an action to handle."""
        has_actions = bool(self._queued_actions)
        while self._queued_actions:
            self._handle_action(**self._queued_actions.popleft())
        if has_actions:
            self.refresh()
        return has_actions

    def _receive_action(self, message: dict[str, Any]) -> None:
        if self._queues_actions:
            self._queued_actions.append(message)
        else:
            self._handle_action(**message)
            self.refresh()

    def _handle_action(self, action: str, value: Any = None) -> None:
        self.state.action_error = ""
        try:
            with self._lock:
                self._actions[action](value)
        except NetBuilderError as error:
            self.state.action_error = str(error)
        except Exception as error:
            self.state.action_error = f"{type(error).__name__}: {error}"
        self.widget.tab = self.state.tab
