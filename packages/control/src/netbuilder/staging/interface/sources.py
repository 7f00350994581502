"""Sources: the paths by which staging reached existing Python objects, and the guards on what it assumed of them."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.runtime import is_scalar
from netbuilder.extend.values import get_value_type

from .accessors import MISSING, Accessor, read_cell, read_member

# From the arguments and the keywords of a call to the object of each source, or the index of one whose guard fails.
SourceReader = Callable[[Sequence[Any], dict[str, Any]], list[Any] | int]


@dataclasses.dataclass(eq=False)
class Source:
    """A path from a root to an existing object, with the guards on that object."""

    index: int
    path: Hashable  # equal in each build that reaches an object the same way
    label: str  # such as `model.layers[0]`
    value: Any  # the object at build time
    parent: "Source | None" = None
    accessor: Accessor | None = None
    key: Any = None
    guards: dict[str, Any] = dataclasses.field(default_factory=dict)

    def add_guard(self, condition: str, expected: Any = None) -> None:
        """Assume `condition`, a Python expression in `{value}` and `{expected}`."""
        self.guards[condition] = expected

    def guard_identity(self) -> None:
        self.add_guard("{value} is {expected}", self.value)

    def guard_type(self) -> None:
        self.add_guard("type({value}) is {expected}", type(self.value))

    def guard_equality(self) -> None:
        self.guard_type()
        if self.value != self.value or (self.value == 0 and not isinstance(self.value, int)):  # NaN, and -0.0
            self.add_guard("repr({value}) == {expected}", repr(self.value))
        else:
            self.add_guard("{value} == {expected}", self.value)


class SourceTable:
    """The sources of one program. A parent comes before its children."""

    def __init__(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        self.sources: list[Source] = []
        self.distinct: dict[Source, None] = {}  # those that staging assumed to be different objects
        self._by_path: dict[Hashable, Source] = {}
        self.arguments = self._add_source(Source(0, "arguments", "arguments", arguments))
        self.keywords = self._add_source(Source(1, "keywords", "keywords", keywords))

    def _add_source(self, source: Source) -> Source:
        self.sources.append(source)
        self._by_path[source.path] = source
        return source

    def get_root(self, value: Any, label: str) -> Source:
        """Return the source of an object that is the same in every run, such as a module's globals."""
        return self._by_path.get(id(value)) or self._add_source(Source(len(self.sources), id(value), label, value))

    def get_child(self, parent: Source, accessor: Accessor, key: Any, label: str) -> Source:
        path = (parent.path, accessor, key)
        value = accessor.read_entry(parent.value, key)
        return self._by_path.get(path) or self._add_source(
            Source(len(self.sources), path, label, value, parent, accessor, key)
        )

    def guard_alias(self, source: Source, earlier: Source) -> None:
        """Assume that two sources refer to the same object."""
        first, second = sorted([source, earlier], key=lambda item: item.index)
        if first is not second:
            second.add_guard(f"{{value}} is s{first.index}")

    def compile_reader(self) -> SourceReader:
        """Generate the function that follows the paths and checks the guards. Keys and values are passed as objects."""
        constants: dict[str, Any] = {
            "MISSING": MISSING,
            "read_cell": read_cell,
            "read_member": read_member,
            "get_value_type": get_value_type,
            "is_scalar": is_scalar,
            "array_equal": functools.partial(np.array_equal, equal_nan=True),
        }

        def name_constant(value: Any) -> str:
            name = f"c{len(constants)}"
            constants[name] = value
            return name

        lines = ["def read_sources(s0, s1):"]
        for source in self.sources:
            variable = f"s{source.index}"
            if source.parent and source.accessor:
                holder, key = f"s{source.parent.index}", name_constant(source.key)
                lines.append(f"    {variable} = {source.accessor.value.format(holder=holder, key=key)}")
            elif source not in (self.arguments, self.keywords):
                lines.append(f"    {variable} = {name_constant(source.value)}")
            conditions = [
                condition.format(value=variable, expected=name_constant(expected))
                for condition, expected in source.guards.items()
            ]
            if conditions:
                lines.append(f"    if not ({' and '.join(conditions)}): return {source.index}")
        if len(self.distinct) > 1:
            identities = ", ".join(f"id(s{source.index})" for source in self.distinct)
            last_index = max(source.index for source in self.distinct)
            lines.append(f"    if len({{{identities}}}) < {len(self.distinct)}: return {last_index}")
        lines.append(f"    return [{', '.join(f's{source.index}' for source in self.sources)}]")
        exec("\n".join(lines), constants)
        reader: SourceReader = constants.pop("read_sources")
        return reader
