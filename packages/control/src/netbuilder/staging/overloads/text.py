"""Strings that contain run-time values, for `print`, for the messages of errors, and for host calls."""

import functools
import itertools
import json
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..constant_folding import to_static
from ..errors import Unsupported
from ..host_calls import Access
from ..importing import is_constant
from ..interface.recipes import Derived, Recipe
from ..markers import register_stand_in
from ..object_model import StagedValue
from ..operands import Operands
from ..session import Session

_CONVERSIONS = {"": lambda item: item, "s": str, "r": repr, "a": ascii}
_PERCENT = re.compile(r"%(?:\((\w+)\))?([-+ #0]*)(\d*)(\.\d+)?(.?)")


class Field(NamedTuple):
    """A replacement field, as in `{value!conversion:specification}`."""

    value: StagedValue
    conversion: str
    specification: str


def _format_item(item: Any, conversion: str, specification: str) -> str:
    return format(_CONVERSIONS[conversion](item), specification)


def _format_pieces(pieces: Sequence[str | tuple[str, str]], *values: Any) -> str:
    remaining = iter(values)
    return "".join(piece if isinstance(piece, str) else _format_item(next(remaining), *piece) for piece in pieces)


@register_stand_in
class Text:
    """A string that consists of literals, and of fields that are formatted at run time."""

    python_type = str

    def __init__(self, pieces: Iterable[str | Field]) -> None:
        self.pieces = list(pieces)

    @staticmethod
    def from_item(session: Session, item: Any, conversion: str = "", specification: Any = "") -> "Text":
        """Return `f"{item!conversion:specification}"`."""
        item = session.heap.resolve_item(item)
        if isinstance(specification, str):
            if isinstance(item, Text) and not specification and conversion in ("", "s"):
                return item
            if is_constant(item):
                return Text([_format_item(item, conversion, specification)])
            if isinstance(item, StagedValue) and (item.object_type is str or not (item.object_type or item.is_foreign)):
                # Snapshot the value, because the array may be updated before it is printed.
                snapshot = session.emitter.emit("PyAssign", [item])
                snapshot.may_be_object = item.may_be_object or item.holder is not None
                return Text([Field(snapshot, conversion, specification)])
            if type(item) in (list, tuple, dict) and not specification:
                return Text._from_container(session, item)
        options: dict[str, Any] = {
            "title": "format",
            "reason": "it formats a Python object",
            "access": Access.READS,
            "result_type": str,
        }
        return Text.from_item(
            session, session.host.emit_call(_format_item, [item, conversion, specification], **options)
        )

    @staticmethod
    def _from_container(session: Session, container: Any) -> "Text":
        items = session.heap.read_items(container)
        if isinstance(items, dict):
            parts = [Text([f"{key!r}: ", *Text.from_item(session, value, "r").pieces]) for key, value in items.items()]
        else:
            parts = [Text.from_item(session, element, "r") for element in items]
        brackets = repr(type(container)())
        end = ",)" if brackets == "()" and len(items) == 1 else brackets[1]
        return Text([brackets[0], *Text.join_items(session, parts, ", ").pieces, end])

    @staticmethod
    def join_items(session: Session, items: Iterable[Any], separator: str) -> "Text":
        return Text([piece for item in items for piece in (separator, *Text.from_item(session, item, "s").pieces)][1:])

    @staticmethod
    def from_percent(session: Session, pattern: str, arguments: Any) -> "Text":
        """Return `pattern % arguments`."""
        arguments = session.heap.read_nested(arguments)
        items = arguments if isinstance(arguments, tuple) else (arguments,)
        if any(isinstance(item, StagedValue) and item.may_be_object for item in items):
            raise Unsupported(f"an argument of the format string {pattern!r} may be a Python object")
        pattern % (
            dict.fromkeys(arguments, 0) if isinstance(arguments, dict) else (0,) * len(items)
        )  # validates the count
        text, end, remaining = Text([]), 0, iter(items)
        for match in _PERCENT.finditer(pattern):
            key, conversion = match.group(1), match.group(5)
            item: Any = ()
            if conversion != "%":
                item = arguments[key] if key else next(remaining)
            text = text + pattern[end : match.start()] + Text._from_directive(session, match, item)
            end = match.end()
        return text + pattern[end:]

    @staticmethod
    def _from_directive(session: Session, match: re.Match[str], item: Any) -> "str | Text":
        _, flags, width, precision, conversion = match.groups("")
        if conversion == "%" or is_constant(item):
            return f"%{flags}{width}{precision}{conversion}" % (item if conversion == "%" else (item,))
        alignment = ""
        if width and "-" in flags:
            alignment = "<"
        elif width and conversion in "sr":
            alignment = ">"
        if conversion in "sr":
            return Text.from_item(session, item, conversion, alignment + width + precision)
        if not (
            isinstance(item, StagedValue) and (conversion in "eEfFgG" or (conversion in "dixXo" and not precision))
        ):
            raise Unsupported(f"it formats a run-time value with {match.group()}")
        number = session.emitter.emit("PyNumber", [item], to="int" if conversion in "dixXo" else "float")
        sign = next((flag for flag in "+ " if flag in flags), "")
        style = sign + ("#" if "#" in flags else "") + ("0" if "0" in flags and not alignment else "")
        return Text.from_item(session, number, "", alignment + style + width + precision + conversion.replace("i", "d"))

    @staticmethod
    def from_format(session: Session, pattern: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> "Text":
        """Return `pattern.format(*arguments, **keywords)`."""
        text, formatter, indices = Text([]), string.Formatter(), itertools.count()
        fields = list(formatter.parse(pattern))
        if any(re.search(r"[.\[]", name or "") or "{" in (specification or "") for _, name, specification, _ in fields):
            raise Unsupported(f"the format string {pattern!r} has a nested field, an attribute or an index")
        for literal, name, specification, conversion in fields:
            text += literal
            if name is not None:
                item, _ = formatter.get_field(name or str(next(indices)), arguments, keywords)
                text += Text.from_item(session, item, conversion or "", specification or "")
        return text

    @property
    def values(self) -> list[StagedValue]:
        return [piece.value for piece in self.pieces if isinstance(piece, Field)]

    staged_parts = values

    @property
    def _layout(self) -> list[str | tuple[str, str]]:
        return [piece if isinstance(piece, str) else piece[1:] for piece in self.pieces]

    @property
    def template(self) -> str:
        return json.dumps(self._layout)

    def fold_if_static(self) -> "str | Text":
        return self if self.values else _format_pieces(self._layout)

    def to_static(self, session: Session, is_required: bool) -> str:
        return _format_pieces(self._layout, *to_static(session, tuple(self.values), is_required))

    def build_recipe(self, session: Session, operands: Operands | None) -> Recipe:
        parts = [session.publisher.build_recipe(value, operands) for value in self.values]
        return Derived(functools.partial(_format_pieces, self._layout), parts)

    def __add__(self, other: "str | Text") -> "Text":
        return Text([*self.pieces, *(other.pieces if isinstance(other, Text) else [other + ""])])

    def __radd__(self, other: str) -> "Text":
        return Text([other + "", *self.pieces])
