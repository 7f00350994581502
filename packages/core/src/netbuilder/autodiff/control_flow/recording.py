"""The calls that the forward pass gains: counters, and pushes onto tapes."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from netbuilder.operators import Operator
from netbuilder.operators.python.statements import Constant
from netbuilder.program_ir.from_proto import create_call
from netbuilder.program_ir.structured import Call, Node
from netbuilder.proto.tensors import encode_tensor
from netbuilder.values import ValueCategory, ValueType

from ..tapes import PyCount, PyForget, PyRemember


class Environment(Protocol):
    """What a front end provides around the loop or branch that is differentiated."""

    source_location: str  # for the calls that belong to no forward operator
    requires_all_cotangents: bool  # see `build_vjp`

    def create_blob(self, stem: str) -> str:
        """Return an unused blob name."""

    def read_entry_value(self, blob: str) -> str:
        """Return a blob that holds, during the backward pass, the value that `blob` had at the entry."""

    def read_exit_value(self, blob: str) -> str:
        """Return a blob that holds, during the backward pass, the value that `blob` had at the exit."""


class ProgramPoint(NamedTuple):
    """The position immediately before or after a node of the forward pass."""

    node: Node
    is_after: bool = False


@dataclasses.dataclass(frozen=True)
class ExecutionCounter:
    count: str  # the forward pass increments this blob
    cursor: str  # starts at the final count, and the backward pass decrements it


class Recorder:
    """Collects the calls to insert into the forward pass, whose outermost node is `root`."""

    def __init__(self, root: Node, environment: Environment) -> None:
        self.environment = environment
        self.declarations: list[Call] = []
        self.before: dict[Node, list[Call]] = defaultdict(list)
        self.after: dict[Node, list[Call]] = defaultdict(list)
        self.cursor_initializers: list[Call] = []  # these start the backward pass
        self._root = root

    def create_call(self, operator: Operator, inputs: Iterable[str], outputs: Iterable[str], **arguments: Any) -> Call:
        location = self.environment.source_location
        return create_call(operator, inputs, outputs, source_location=location, is_gradient=True, **arguments)

    def create_constant(self, blob: str, value: int | NDArray[Any]) -> Call:
        kind = "array" if isinstance(value, np.ndarray) else "number"
        return self.create_call(Constant, [], [blob], value=encode_tensor(np.asarray(value)), kind=kind)

    def add_tape(self, blob: str, point: ProgramPoint, abstract_value: Any, is_shape_only: bool = False) -> str:
        """Return a new tape, onto which the forward pass pushes `blob` at `point`."""
        tape = self.environment.create_blob("tape")
        self.declarations.append(self.create_constant(tape, _create_empty_tape(abstract_value, is_shape_only)))
        self.before[self._root].append(self.create_call(PyForget, [tape], [tape]))
        self._insert_call(point, self.create_call(PyRemember, [tape, blob], [tape], outline=is_shape_only or None))
        return tape

    def add_counter(self, nodes: Iterable[Node]) -> ExecutionCounter:
        """Return a new counter of how often the forward pass reaches any of `nodes`."""
        count = self.environment.create_blob("count")
        cursor = self.environment.create_blob("cursor")
        self.before[self._root].append(self.create_constant(count, 0))
        self.cursor_initializers.append(self.create_call(PyCount, [count], [cursor], by=0))
        for node in nodes:
            self._insert_call(ProgramPoint(node), self.create_call(PyCount, [count], [count], by=1))
        return ExecutionCounter(count, cursor)

    def _insert_call(self, point: ProgramPoint, call: Call) -> None:
        insertions = self.after if point.is_after else self.before
        insertions[point.node].append(call)


def _create_empty_tape(abstract_value: Any, is_shape_only: bool) -> NDArray[Any]:
    """Return a tape in the type that it is likely to keep, because a change of type leaves compiled code."""
    is_tensor = isinstance(abstract_value, ValueType) and len(abstract_value.parts) == 1
    if not is_tensor or abstract_value.parts[0].dtype == object:
        return np.zeros(0, bool)  # promotes to the dtype of any entry
    dtype, shape, category = abstract_value.parts[0]
    if category is ValueCategory.NUMBER:
        return np.zeros(0, dtype)
    stored_count = 0 if is_shape_only and shape else 1
    return np.zeros([0, stored_count, *(size or 0 for size in shape)], dtype)
