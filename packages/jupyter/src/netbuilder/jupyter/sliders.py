"""Setting a scalar blob from a widget, also during a run."""

import contextlib
import weakref
from typing import Any, TypeVar

import numpy as np
from traitlets import TraitError

from netbuilder import workspace
from netbuilder.extend.building import Blob, find_linked_blob, get_blob_name
from netbuilder.workspace import Workspace

from .tensors import format_type, is_numeric_scalar

Control = TypeVar("Control")


class _Binding:
    def __init__(self, target: Workspace, name: str) -> None:
        self._workspace = target
        self._name = name
        self._is_updating = False

    def handle_change(self, change: dict[str, Any]) -> None:
        if not self._is_updating:  # otherwise a control's limits would clamp the blob
            set_scalar(self._workspace, self._name, change["new"])

    def update_control(self, widget: Any) -> None:
        value = self._workspace.peek(self._name, required=False)
        if not is_numeric_scalar(value) or np.asarray(widget.value).astype(np.asarray(value).dtype) == value:
            return
        self._is_updating = True
        with contextlib.suppress(TraitError):  # a selection control has only some values
            widget.value = np.asarray(value).item()
        self._is_updating = False


_bindings: weakref.WeakKeyDictionary[Any, _Binding] = weakref.WeakKeyDictionary()  # by control


def bind(blob: Blob, control: Control) -> Control:
    """Make an ipywidgets `control` set the scalar `blob`, also during a run, and return the control.

    The control starts at the blob's value. The blob keeps its type, so nothing is recompiled.
    """
    if isinstance(blob, int | float) and find_linked_blob(blob) is None:
        raise TypeError(f"blob must be a variable of a %%netbuilder cell, or a blob's name, got the number {blob!r}")
    current_workspace = workspace.current()
    name = get_blob_name(blob)
    value = current_workspace.peek(name)
    if not is_numeric_scalar(value):
        raise ValueError(f"blob {name!r} must be a single number, got {format_type(value)}")
    widget: Any = control
    widget.value = np.asarray(value).item()
    widget.description = widget.description or name
    binding = _Binding(current_workspace, name)
    widget.observe(binding.handle_change, "value")
    _bindings[widget] = binding
    return control


def update_bound_controls() -> None:
    """Make each control that `bind` has returned show the current value of its blob."""
    for widget, binding in list(_bindings.items()):
        binding.update_control(widget)


def set_scalar(target: Workspace, name: str, number: float) -> None:
    """Set the blob `name` to `number`, preserving its type."""
    with target.paused():
        old_value = target.peek(name)
        new_value = np.full_like(old_value, number) if isinstance(old_value, np.ndarray) else type(old_value)(number)
        target.put(name, new_value)
