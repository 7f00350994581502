"""The builder of a nest's statements, which reuses the elements that it has already loaded or stored."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netbuilder.tensor_ir import INT64, DType, Node, primitives

from .nest import Access, Array, Carried, Check, FrameWord, InvariantElement, Loop, LoopRejected, Statement
from .polynomials import Polynomial
from .values import ValueGraph, list_conjuncts


class Memory(NamedTuple):
    """The contents of `array` after `version` updates."""

    array: Array
    version: int


class _AvailableElement(NamedTuple):
    value: Node
    loops: tuple[Loop, ...]  # those around its access
    predicate: Node


class NestBuilder:
    """Appends statements to the innermost of `loops`, under `predicate`."""

    def __init__(self) -> None:
        self.values = ValueGraph()
        self.inputs: dict[Node, FrameWord | InvariantElement] = {}
        self.loops: list[Loop] = []
        self.predicate = self.values.true
        self._versions: dict[Array, int] = {}
        self._frame_words: dict[int, Node] = {}
        self._elements: dict[tuple[Memory, tuple[Node, ...]], _AvailableElement] = {}

    def read_frame_word(self, offset: int, dtype: DType) -> Node:
        if offset not in self._frame_words:
            self._frame_words[offset] = self.values.create_leaf(dtype, 0)
            self.inputs[self._frame_words[offset]] = FrameWord(offset)
        return self._frame_words[offset]

    def add_statement(self, statement: Statement) -> None:
        self.loops[-1].body.append(statement)

    def add_check(self, condition: Node) -> None:
        if condition is not self.values.true:
            self.add_statement(Check(condition, self.predicate))

    def simplify_under_predicate(self, value: Node) -> Node:
        """Return `value` without the outer selections whose conditions the predicate decides."""
        conjuncts = list_conjuncts(self.predicate)
        while True:
            is_selection = value.primitive is primitives.WHERE
            condition = value.inputs[0] if is_selection else value
            if not conjuncts or condition.dtype.kind != "b":
                return value
            if condition in conjuncts:
                value = value.inputs[1] if is_selection else self.values.true
            elif self.values.invert(condition) in conjuncts:
                value = value.inputs[2] if is_selection else self.values.false
            else:
                return value

    # Loops

    @contextlib.contextmanager
    def enter_loop(self, trip_count: Node | None = None) -> Iterator[Loop]:
        """Direct statements to a new loop. The caller adds that loop as a statement, or discards it."""
        depth = len(self.loops) + 1
        index = self.values.create_leaf(INT64, depth)
        loop = Loop(index=index, depth=depth, predicate=self.predicate, trip_count=trip_count)
        self.loops.append(loop)
        self.predicate = self.values.true
        yield loop
        self.loops.pop()
        self.predicate = loop.predicate

    # Memory

    def get_memory(self, array: Array) -> Memory:
        return Memory(array, self._versions.get(array, 0))

    def invalidate_memory(self, array: Array) -> Memory:
        """Start a new version of `array`, and return it."""
        self._versions[array] = self._versions.get(array, 0) + 1
        return self.get_memory(array)

    def load_element(self, memory: Memory, indices: tuple[Node, ...]) -> Node:
        array = memory.array
        available = self._elements.get((memory, indices))
        if available and self._is_available(available):
            return available.value
        if memory != self.get_memory(array):
            raise LoopRejected("it reads a copy of an array after it has updated that array")
        if not array.is_written and not any(self.values.depths[index] for index in indices):
            value = self.values.create_leaf(array.dtype, 0)
            offset = compute_offset(self.values, array, indices)
            self.inputs[value] = InvariantElement(array, offset, compute_bounds_test(self.values, array, indices))
            self._elements[memory, indices] = _AvailableElement(value, (), self.values.true)
            return value
        value = self.values.create_leaf(array.dtype, len(self.loops))
        self.add_statement(Access(array, indices, value, self.predicate, is_store=False))
        self.record_element(memory, indices, value)
        return value

    def store_element(self, array: Array, indices: tuple[Node, ...], value: Node) -> None:
        """Add a store. The caller invalidates `array` after the last store of its statement."""
        self.add_statement(Access(array, indices, value, self.predicate, is_store=True))

    def record_element(self, memory: Memory, indices: tuple[Node, ...], value: Node) -> None:
        self._elements[memory, indices] = _AvailableElement(value, tuple(self.loops), self.predicate)

    def _is_available(self, element: _AvailableElement) -> bool:
        """Return whether the access of `element` has run wherever the current position runs."""
        depth = len(element.loops)
        if tuple(self.loops[:depth]) != element.loops:
            return False
        predicate = self.loops[depth].predicate if depth < len(self.loops) else self.predicate
        return set(list_conjuncts(element.predicate)) <= set(list_conjuncts(predicate))


def add_carried(values: ValueGraph, loop: Loop, dtype: DType, initial: Node | None) -> Carried:
    """Add a variable to `loop` that stays unchanged until the caller sets its `next`."""
    value = values.create_leaf(dtype, loop.depth)
    carried = Carried(value, values.create_leaf(dtype, loop.depth - 1), initial, value)
    loop.carried.append(carried)
    return carried


def compute_bounds_test(values: ValueGraph, array: Array, indices: Sequence[Node]) -> Node:
    conditions = []
    for index, size in zip(indices, array.sizes, strict=True):
        conditions += [values.apply(primitives.GREATER_EQUAL, index, 0), values.apply(primitives.LESS, index, size)]
    return values.conjoin(conditions)


def compute_offset_polynomial(values: ValueGraph, array: Array, indices: Sequence[Node]) -> Polynomial:
    offset = Polynomial.from_constant(0)
    for index, size in zip(indices, array.sizes, strict=True):
        offset = offset * values.to_polynomial(size) + values.to_polynomial(index)
    return offset


def compute_offset(values: ValueGraph, array: Array, indices: Sequence[Node]) -> Node:
    """Return the row-major offset of `indices` in `array`."""
    return values.from_polynomial(compute_offset_polynomial(values, array, indices))
