"""The slider that sets the selected blob, if that is a scalar and setting it has an effect."""

import functools
import math
from typing import Any

import numpy as np
from markupsafe import Markup

from ..blob_uses import find_exposed_reads, find_loop_carried_blobs
from ..markup import render_element
from ..panel import Action, Panel
from ..sliders import set_scalar
from ..tensors import is_numeric_scalar

_DECADES = 2  # on each side of the current value
_STEP_COUNT = 80


class SliderPanel(Panel):
    tab = "Blobs"
    part_names = ("slider",)
    _rendered_key: Any = None

    def handle_program_change(self) -> None:
        for cached_property in ("_read_blobs", "_loop_carried_blobs", "_inputs"):
            vars(self).pop(cached_property, None)

    def render_parts(self) -> dict[str, str]:
        """Render the slider only if something else has changed the blob, so that it does not move while in use."""
        key = self._get_key()
        if key == self._rendered_key:
            return {}
        self._rendered_key = key
        return {"slider": self._render_control()}

    def _render_control(self) -> Markup:
        name = self.state.selected_blob
        number = self._read_number()
        if number is None:
            return Markup()
        if self._is_settable() or name in self._loop_carried_blobs:
            return _render_slider(number, is_enabled=self._is_settable())
        if self.inspection.is_active and name not in self._read_blobs:
            return render_element("div", "It has no slider, because no operator reads it.", class_="note")
        return Markup()

    def get_actions(self) -> dict[str, Action]:
        return {"set_scalar": self._set_scalar}

    def _set_scalar(self, number: float) -> None:
        if self._is_settable():
            set_scalar(self.inspection.workspace, self.state.selected_blob, number)
            self._rendered_key = self._get_key()

    def _get_key(self) -> tuple[Any, ...]:
        return self.state.selected_blob, self._is_settable(), self.inspection.is_active, self._read_number()

    def _read_number(self) -> float | None:
        name = self.state.selected_blob
        value = self.inspection.values.get_value(name) if name else None
        number = np.asarray(value).item() if is_numeric_scalar(value) else math.nan
        return number if math.isfinite(number) else None

    def _is_settable(self) -> bool:
        """Return whether the program would read a new value of the selected blob before it overwrites it."""
        if self.inspection.replayed_values or not self.inspection.can_run:
            return False
        if self.inspection.status == "paused":
            return self.state.selected_blob in self._read_blobs
        return self.state.selected_blob in (self._loop_carried_blobs if self.inspection.is_active else self._inputs)

    @functools.cached_property
    def _read_blobs(self) -> set[str]:
        return {name for op in self.inspection.operators for name in op.inputs}

    @functools.cached_property
    def _loop_carried_blobs(self) -> set[str]:
        return find_loop_carried_blobs(self.inspection.outline)

    @functools.cached_property
    def _inputs(self) -> set[str]:
        return find_exposed_reads(self.inspection.outline.parts)


def _render_slider(number: float, is_enabled: bool) -> Markup:
    """Return a logarithmic slider for a positive float, and a linear one for any other number."""
    is_logarithmic = isinstance(number, float) and number > 0
    low: float
    high: float
    if isinstance(number, bool):
        position: float = int(number)
        low, high = 0, 1
    else:
        position = math.log10(number) if is_logarithmic else number
        radius = _DECADES if is_logarithmic else 2 * abs(number) or 1
        low, high = position - radius, position + radius
    slider = render_element(
        "input",
        type="range",
        min=low,
        max=high,
        value=position,
        step=(high - low) / _STEP_COUNT if isinstance(number, float) else 1,
        data_scale="log" if is_logarithmic else "linear",
        data_key="slider",
        disabled=not is_enabled,
        title=None if is_enabled else "It can be set while the program runs",
    )
    return render_element("label", "Set ", slider, class_="toolbar")
