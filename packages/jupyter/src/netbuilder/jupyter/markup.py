"""HTML construction. Every string is escaped unless it is `Markup`."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup, escape

from netbuilder.printer import escape_unprintable

_VOID_ELEMENTS = ("img", "input")


def render_element(tag: str, /, *children: Any, **attributes: Any) -> Markup:
    """Return an element. In attribute names, `_` stands for `-`. Attributes that are None or False are omitted."""
    attribute_text = ""
    for name, value in attributes.items():
        if value is not None and value is not False:
            attribute_name = name.strip("_").replace("_", "-")
            attribute_text += f' {attribute_name}="{"" if value is True else escape(value)}"'
    closing_tag = "" if tag in _VOID_ELEMENTS else f"</{tag}>"
    return Markup(f"<{tag}{attribute_text}>{join_markup(*children)}{closing_tag}")


def join_markup(*children: Any) -> Markup:
    """Concatenate strings, numbers and nested iterables of those, skipping None."""
    fragments = []
    for child in children:
        if isinstance(child, str | int | float):
            fragments.append(escape(child))
        elif child is not None:
            fragments.append(join_markup(*child))
    return Markup("").join(fragments)


def render_button(label: str, action: str, value: Any = None, **attributes: Any) -> Markup:
    """Return a button that sends `action` and `value` to the kernel."""
    return render_element("button", label, type="button", data_action=action, data_value=value, **attributes)


def render_toggle(label: str, action: str, value: Any = None, *, is_pressed: bool, **attributes: Any) -> Markup:
    return render_button(label, action, value, **attributes, aria_pressed="true" if is_pressed else "false")


def render_table(headers: Sequence[str], rows: Iterable[Markup], **attributes: Any) -> Markup:
    header_row = render_element("tr", [render_element("th", header) for header in headers])
    return render_element("table", render_element("thead", header_row), render_element("tbody", rows), **attributes)


def render_row(*cells: Any, **attributes: Any) -> Markup:
    return render_element("tr", [render_element("td", cell) for cell in cells], **attributes)


def render_note(text: str) -> Markup:
    return render_element("p", text, class_="note")


def render_code(text: str) -> Markup:
    return render_element("code", escape_unprintable(text))


def render_bar(fraction: float) -> Markup:
    return render_element("span", render_element("i", style=f"width:{fraction:.1%}"), class_="bar")


def render_image(data: bytes, subtype: str, alt_text: str, **attributes: Any) -> Markup:
    source = f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"
    return render_element("img", src=source, alt=alt_text, **attributes)


def format_operator_indices(indices: Iterable[int]) -> str:
    """Return the value of `data-ops`, the attribute that links all elements which represent the same operators."""
    return " ".join(map(str, indices))
