"""The iterables of counted loops: ranges, arrays, run-time lists, and `enumerate`, `zip`, `reversed` and `product`."""

import functools
import itertools
import math
from typing import Any

from .. import updates
from ..object_model import StagedValue
from ..overloads.numpy import Range, emit_shape_query
from . import operators
from .frame import Frame
from .generators import DeferredIterator


def is_countable(frame: Frame, items: Any) -> bool:
    if isinstance(items, StagedValue):
        return items.holder is not None or not items.may_be_object
    if not isinstance(items, DeferredIterator):
        return isinstance(items, range | Range)
    parts = items.get_parts()
    if items.function is itertools.product:  # it copies its arguments, so they must be immutable
        return bool(parts) and all(isinstance(part, range | Range) for part in parts)
    if items.function is reversed:
        return not isinstance(parts[0], DeferredIterator) and is_countable(frame, parts[0])
    return items.function in (enumerate, zip, iter) and bool(parts) and all(is_countable(frame, x) for x in parts)


class CountedIterable:
    """Emits the operators for the length of `items`, and for the item of each iteration."""

    def __init__(self, frame: Frame, items: Any) -> None:
        self._frame, self._items = frame, items
        if isinstance(items, DeferredIterator):
            items.reserve_for_loop()
        self._parts = (
            [CountedIterable(frame, part) for part in items.get_parts()] if isinstance(items, DeferredIterator) else []
        )
        self._length: Any = None
        is_list = isinstance(items, StagedValue) and items.holder is not None
        is_reversed = isinstance(items, DeferredIterator) and items.function is reversed
        self.may_grow: bool = is_list or (any(part.may_grow for part in self._parts) and not is_reversed)

    def get_static_length(self) -> int | None:
        """Return the number of items, if it is the same in every run without a guard."""
        items, lengths = self._items, [part.get_static_length() for part in self._parts]
        if not isinstance(items, DeferredIterator) or None in lengths:
            return len(items) if isinstance(items, range) else None
        static_lengths = [length for length in lengths if length is not None]
        return math.prod(static_lengths) if items.function is itertools.product else min(static_lengths)

    def emit_length(self) -> StagedValue:
        session, items = self._frame.session, self._items
        emitter, lengths = session.emitter, [part.emit_length() for part in self._parts]
        if isinstance(items, range | Range):
            self._length = emitter.emit("PyRangeLength", [items.start, items.stop, items.step])
        elif not isinstance(items, DeferredIterator):
            self._length = emitter.emit("PyRangeLength", [0, emit_shape_query(session, items, "length"), 1])
        elif items.function is itertools.product:
            self._length = functools.reduce(functools.partial(self._apply_operator, "mul"), lengths)
        elif items.keywords.get("strict"):
            self._length = emitter.emit("PyCommonLength", lengths)
        else:
            self._length = lengths[0] if len(lengths) == 1 else emitter.emit("PyLeastLength", lengths)
        length: StagedValue = self._length
        return length

    def _apply_operator(self, op: str, *operands: Any) -> Any:
        return operators.apply_operator(self._frame, op, *operands)

    def emit_item(self, count: Any) -> Any:
        """Return the item of iteration `count`, the first being 1."""
        session, items = self._frame.session, self._items
        emitter = session.emitter
        if isinstance(items, range | Range):
            return emitter.emit("PyRangeItem", [count, items.start, items.step])
        if not isinstance(items, DeferredIterator):
            return updates.get_item(session, items, emitter.emit("PyRangeItem", [count, 0, 1]))
        if items.function is enumerate:
            start = [*items.arguments[1:], *items.keywords.values(), 0][0]
            return emitter.emit("PyRangeItem", [count, start, 1]), self._parts[0].emit_item(count)
        if items.function is reversed:
            return self._parts[0].emit_item(emitter.emit("PyRangeItem", [count, self._length, -1]))
        if items.function is iter:
            return self._parts[0].emit_item(count)
        if items.function is zip:
            return tuple(part.emit_item(count) for part in self._parts)
        return self._emit_product_item(count)

    def _emit_product_item(self, count: Any) -> tuple[Any, ...]:
        """Return an item of `itertools.product`, by writing its index in the mixed radix of the lengths."""
        quotient = self._apply_operator("sub", count, 1)
        elements: list[Any] = []
        for part in reversed(self._parts):
            index = self._apply_operator("mod", quotient, part._length)
            elements.insert(0, part.emit_item(self._apply_operator("add", index, 1)))
            quotient = self._apply_operator("floordiv", quotient, part._length)
        return tuple(elements)
