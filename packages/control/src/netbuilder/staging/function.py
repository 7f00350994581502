"""`@staged` functions: built once for each kind of call, and cached."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

from netbuilder import hooks
from netbuilder.builders import get_current_builder
from netbuilder.core import BlobReference, NamingContext, Plan
from netbuilder.errors import BuildError
from netbuilder.extend.building import build_context, join_names
from netbuilder.extend.runtime import Explanation, interrupts

from .closures import Closure, find_definition
from .decisions import Key
from .driver import stage_program
from .errors import StagingError
from .evaluator.entry import create_entry_frame
from .evaluator.flow import BlockTerminated
from .execution import CompiledCall
from .markers import register_stand_in, takes_staged_values
from .object_model import StagedValue
from .pickling import FunctionSources, collect_sources, is_cloudpickling, restore_sources
from .session import Mode, Options, Session, get_active_session
from .syntax import SourceFile

_MAX_VERSIONS = 16  # of one function; the least recently used is dropped
_MAX_BUILDS_WITHOUT_REUSE = 32  # then the guards fail so often that eager calls are faster


@register_stand_in
class StagedFunction:
    """A function whose body is staged Python. In staged code or under a builder, a call adds its operators there."""

    is_staged_function = True
    __wrapped__: Any
    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], strict: bool = False) -> None:
        functools.update_wrapper(self, function)
        self._is_strict = strict
        self._versions: list[CompiledCall] = []  # the most recently used first
        self._dynamic_sources: set[Key] = set()
        self._builds_without_reuse = 0
        self._lock = threading.RLock()

    def __get__(self, instance: Any, _: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<staged function {self.__name__}>"

    def __reduce__(self) -> Any:
        """Pickle by name, like an undecorated function. `cloudpickle` serializes a function of `__main__` by value."""
        owner: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            owner = getattr(owner, name, None)
        is_by_value = self.__module__ == "__main__" and is_cloudpickling()
        if owner is self and not is_by_value:
            return self.__qualname__
        return _restore_function, (self.__wrapped__, self._is_strict, collect_sources(self.__wrapped__))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if build_context.builder is not None:
            return self._call_in_builder(arguments, keywords)
        for version in self._versions:
            objects = version.read_sources(arguments, keywords)
            if type(objects) is list:
                if version is not self._versions[0]:
                    self._versions = [version, *(other for other in self._versions if other is not version)]
                self._builds_without_reuse = 0
                return version.run_call(objects)
        return self._call_with_new_version(arguments, keywords)

    def _call_with_new_version(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._builds_without_reuse >= _MAX_BUILDS_WITHOUT_REUSE and all(x.can_run_as_python for x in self._versions):
            return self.__wrapped__(*arguments, **keywords)
        with self._lock:
            for version in self._versions[:1]:
                self._dynamic_sources.update(version.find_changed_paths(arguments, keywords))
            options = self._make_options(self.__name__, Mode.FUNCTION, arguments, keywords)
            with contextlib.closing(stage_program(options, self._stage_call)) as session, NamingContext():
                version = CompiledCall(Plan(session.step), session.interface, not session.has_used_ops)
            self._versions = [version, *self._versions[: _MAX_VERSIONS - 1]]
            self._builds_without_reuse += 1
        objects = version.read_sources(arguments, keywords)
        if isinstance(objects, int):
            label = version.interface.sources[objects].label
            raise StagingError(f"{label!r} changed while {self.__name__} was being built; call it again")
        return version.run_call(objects)

    def _make_options(self, name: str, mode: Mode, arguments: Sequence[Any], keywords: dict[str, Any]) -> Options:
        function = self.__wrapped__
        code = getattr(function, "__code__", None)
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        return Options(
            name,
            mode,
            staged,
            arguments=arguments,
            keywords=keywords,
            argument_names=code.co_varnames[: code.co_argcount] if code else (),
            entry=function,
            user_packages=() if package == "netbuilder" else (package,),
            is_strict=self._is_strict,
            dynamic_sources=self._dynamic_sources,
        )

    def _evaluate_call(self, session: Session) -> Any:
        importer, sources = session.importer, session.sources
        namespace = session.heap.get_globals(getattr(self.__wrapped__, "__globals__", {}))
        frame = create_entry_frame(session, SourceFile("", [], ""), namespace)
        function = importer.import_object(self.__wrapped__, self.__name__)
        arguments = importer.import_source(sources.arguments)
        keywords = session.heap.read_items(importer.import_source(sources.keywords))
        return frame.stage_call(function, arguments, keywords)

    def _stage_call(self, session: Session) -> None:
        with contextlib.suppress(BlockTerminated):  # the function always raises
            session.interface.result = session.publisher.build_recipe(self._evaluate_call(session))

    def _call_in_builder(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if session := get_active_session():
            return session.call_staged(session.importer.import_object(self, self.__name__), arguments, keywords)
        builder = get_current_builder()
        if builder is None:
            with build_context.override(builder=None):
                return self(*arguments, **keywords)
        results: list[Any] = []

        def stage_call(session: Session) -> None:
            results[:] = [_to_references(session, session.heap.read_nested(self._evaluate_call(session)))]

        name = build_context.naming.blobs.make_unique(join_names(builder.name, self.__name__))
        options = self._make_options(name, Mode.BUILDER, arguments, keywords)
        with interrupts.defer_interrupts(), contextlib.closing(stage_program(options, stage_call)) as session:
            builder.add(session.step)
        return results[0]

    def explain(self) -> Explanation:
        """Return what the latest call compiled, its fallback reasons, and the generated code."""
        if not self._versions:
            raise BuildError(f"{self.__name__} has not been called yet, so explain() has nothing to report")
        return self._versions[0].explain()


def _restore_function(function: Any, strict: bool, sources: FunctionSources) -> StagedFunction:
    hooks.manager()  # loads `netbuilder.control`, which provides `ops`
    restore_sources(sources)
    return StagedFunction(function, strict)


def _to_references(session: Session, item: Any) -> Any:
    """Return `item` with a reference to the blob of each run-time value, through tuples, lists and dicts."""
    if isinstance(item, dict):
        return {key: _to_references(session, value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        items = [_to_references(session, element) for element in item]
        return getattr(item, "_make", type(item))(items)
    if isinstance(item, StagedValue):
        blob = session.emitter.get_blob(item)
        session.emitter.keep_blob_names([blob])
        return BlobReference(blob)
    return item


@takes_staged_values
def staged(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Make the body of `function` staged Python: compiled, with the results and the side effects that it has in Python.

    It is built once for each structure, dtype and rank of its arguments. With `strict`, a host call in a loop is an
    error. Called in a `%%netbuilder` cell or under a `NetBuilder`, it adds its operators there.
    """
    if function is None:
        return functools.partial(staged, strict=strict)
    if isinstance(function, Closure):
        return function.copy_as_staged()
    if isinstance(function, StagedFunction):
        return function
    if isinstance(function, types.MethodType):
        return types.MethodType(staged(function.__func__, strict=strict), function.__self__)
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"@staged takes a function, got a {type(function).__name__}")
    if find_definition(function) is None:
        raise StagingError(f"{function.__name__} cannot be staged without its source. Define it in a cell or a file")
    return StagedFunction(function, strict)
