"""The per-thread state of building: name allocators, scopes and the current builder."""

import itertools
from collections.abc import Callable, Container, Mapping
from typing import Any, Protocol

from netbuilder import forking, proto
from netbuilder.errors import get_caller_location
from netbuilder.process_state import ThreadState

_name_allocation_lock = forking.create_lock()


class NameAllocator:
    """Allocates unique names in amortized constant time."""

    def __init__(self) -> None:
        self.used_names: set[str] = set()
        self._next_attempts: dict[str, int] = {}  # by the name of attempt 0

    def allocate_name(self, format_name: Callable[[int], str], excluded_names: Container[str] = ()) -> str:
        """Return the first of `format_name(0)`, `format_name(1)`, ... that is neither used nor in `excluded_names`."""
        base = format_name(0)
        with _name_allocation_lock:
            attempt = self._next_attempts.get(base, 0)
            name = format_name(attempt)
            while name in self.used_names or name in excluded_names:
                attempt += 1
                name = format_name(attempt)
            self._next_attempts[base] = attempt + 1
            self.used_names.add(name)
        return name

    def make_unique(self, base: str) -> str:
        """Return the first unused one of `base`, `base_1`, `base_2`, ..."""
        return self.allocate_name(lambda attempt: f"{base}_{attempt}" if attempt else base)


class NamingContext:
    """A scope in which generated names are unique. The same code gets the same names in each new `NamingContext`."""

    def __init__(self) -> None:
        self.nets = NameAllocator()
        self.steps = NameAllocator()
        self.blobs = NameAllocator()
        self.step_suffixes = itertools.count(1)  # the suffixes of the steps of control functions

    def __enter__(self) -> "NamingContext":
        self._outer_context = build_context.naming
        build_context.naming = self
        return self

    def __exit__(self, *_: object) -> None:
        build_context.naming = self._outer_context


class OperatorContainer(Protocol):
    """The interface of `Net` that the modules below it use."""

    def add_operator(self, op_type: str, inputs: Any, outputs: Any, arguments: Mapping[str, Any]) -> Any: ...

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        """Return the method that adds an operator of this type."""


class Builder(Protocol):
    """The interface of an open `NetBuilder` that core uses."""

    name: str

    @property
    def parent(self) -> "Builder | None": ...

    def current_net(self) -> OperatorContainer: ...


class _BuildContext(ThreadState):
    naming = NamingContext()  # shared by all threads that have not entered their own
    name_scope = ""
    device_scope: proto.DeviceOption | None = None
    builder: Builder | None = None
    is_evaluating = False  # whether new operators get `is_test=True`, if they have that argument
    location: str | None = None  # the source location of staged code, whose frames are not on the Python stack

    def get_source_location(self) -> str:
        return get_caller_location() if self.location is None else self.location

    def get_builder_name(self) -> str:
        """Return the name of the current builder, or an empty string if there is none."""
        return self.builder.name if self.builder else ""


build_context = _BuildContext()


def join_names(*parts: str | None) -> str:
    """Join the non-empty `parts` with `/`."""
    return "/".join(filter(None, parts))
