"""The state that is synchronized with the browser, and the JavaScript and CSS that display it."""

import importlib.resources
import re
from collections.abc import Iterable
from typing import Any

import anywidget
import traitlets

_STATIC_DIRECTORY = importlib.resources.files(__package__) / "static"
# These come first, in this order. The other files of the directory follow them.
_BASE_SCRIPT_FILES = ("marks.js", "canvas.js", "view.js")
_BASE_STYLE_FILES = ("base.css", "header.css", "panels.css", "graph.css")


def _concatenate_files(base_names: tuple[str, ...], suffix: str) -> str:
    all_names = sorted(path.name for path in _STATIC_DIRECTORY.iterdir() if path.name.endswith(suffix))
    names = dict.fromkeys([*base_names, *all_names])
    return "".join((_STATIC_DIRECTORY / name).read_text("utf-8") for name in names)


def _bundle_scripts() -> str:
    """Return the scripts as the single module that anywidget requires. Their top-level names must be distinct."""
    scripts = _concatenate_files(_BASE_SCRIPT_FILES, ".js")
    return re.sub(r"^import .*\n|^export (?!default)", "", scripts, flags=re.MULTILINE)


def _create_string_trait(default: str = "") -> Any:
    return traitlets.Unicode(default).tag(sync=True)


class InspectorWidget(anywidget.AnyWidget):
    _esm = _create_string_trait(_bundle_scripts())
    _css = _create_string_trait(_concatenate_files(_BASE_STYLE_FILES, ".css"))

    output_id = _create_string_trait()  # see static/mounting.js
    skeleton = _create_string_trait()  # see layout.py
    tab = _create_string_trait()  # the title of the open tab, or empty
    marks = traitlets.Dict().tag(sync=True)  # see static/marks.js


def define_widget_type(part_names: Iterable[str]) -> type[InspectorWidget]:
    """Return a subclass that has a trait for the HTML of each part."""
    return type("InspectorWidget", (InspectorWidget,), {name: _create_string_trait() for name in part_names})
