"""Iterators that exist only at build time. One that outlives the code that creates it is made by a host call."""

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from netbuilder.errors import NetBuilderError
from netbuilder.extend.building import build_context

from ..errors import ConcretizationSignal, Unstageable
from ..markers import register_stand_in
from ..operands import Operands
from ..session import Session

DELEGATED_ITEM = "_delegated_item_"  # the variable of the loop that a `yield from` stands for


@register_stand_in
class StagedIterator:
    """An iterator whose items are produced at build time."""

    is_built_by_host = False

    def __init__(self, session: Session) -> None:
        self._session, self._node = session, session.node
        self._regions = tuple(session.emitter.regions)
        self.is_reserved = False
        self.static_items: Iterator[Any] | None = None  # once it is being consumed at build time

    def fall_back_to_python(self, reason: str) -> NoReturn:
        self._session.run_as_python(self._node, reason)

    def check_position(self) -> None:
        """Fall back to Python unless the run reaches this position exactly once for each creation of the iterator."""
        added = [region for region in self._session.emitter.regions if region not in self._regions]
        if self.is_reserved or any(not region.is_entered_once for region in added):
            self.fall_back_to_python("the iterator is consumed in a later loop or branch")

    def reserve_for_loop(self) -> None:
        """Reserve the iterator for one loop, which may be a run-time loop."""
        self.check_position()
        if self.static_items is not None:
            self.fall_back_to_python("the iterator has several consumers")
        self.is_reserved = True

    def build_recipe(self, session: Session, operands: Operands | None) -> NoReturn:
        self.fall_back_to_python("Python code uses the iterator")


class DeferredIterator(StagedIterator):
    """The result of `iter`, `enumerate`, `zip`, `reversed`, `product`, `map` or `filter`."""

    def __init__(self, session: Session, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        super().__init__(session)
        self.function, self.arguments, self.keywords = function, list(arguments), dict(keywords)

    def get_parts(self) -> list[Any]:
        """Return what it iterates over."""
        if self.function in (map, filter):
            return self.arguments[1:]
        if self.function is itertools.product:
            return self.arguments * int(self.keywords.get("repeat", 1))
        return self.arguments if self.function is zip else self.arguments[:1]


class GeneratorObject(StagedIterator):
    """A call of a generator function, whose statements are staged on demand."""

    def __init__(self, session: Session, execution: Generator[Any, None, Any]) -> None:
        super().__init__(session)
        self._execution = execution
        self._position = self._get_position()
        session.cleanup.callback(execution.close)  # else garbage collection would exit its blocks in a later build

    def _get_position(self) -> tuple[Any, ...]:
        session = self._session
        return session.node, session.python_location, session.call_path, session.calls.copy(), build_context.location

    def _set_position(self, position: tuple[Any, ...]) -> None:
        session = self._session
        session.node, session.python_location, session.call_path, session.calls, build_context.location = position

    def stage_next_item(self, termination: BaseException | None = None) -> tuple[bool, Any]:
        """Stage up to the next `yield`, and return whether there is one and its item.

        `termination` says that the run has left the innermost block since the last one.
        """
        caller = self._get_position()
        self._set_position(self._position)
        try:
            item = self._execution.throw(termination) if termination else next(self._execution)
        except StopIteration:
            self._set_position(caller)
            return False, None
        except (Exception, ConcretizationSignal) as error:
            if isinstance(error, NetBuilderError):
                raise
            self.fall_back_to_python(str(error) if isinstance(error, Unstageable) else f"staging it raised {error!r}")
        self._position = self._get_position()
        self._set_position(caller)
        return True, item

    def iterate_static_items(self) -> Iterator[Any]:
        while True:
            regions = tuple(self._session.emitter.regions)
            has_item, item = self.stage_next_item()
            if tuple(self._session.emitter.regions) != regions:
                self.fall_back_to_python(
                    "it yields inside a run-time loop or branch, which only a `for` statement can consume"
                )
            if not has_item:
                return
            yield item
