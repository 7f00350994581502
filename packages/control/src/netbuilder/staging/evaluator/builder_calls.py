"""Calls of netbuilder's own building functions, such as those of `ops`. These happen at build time."""

import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder import workspace
from netbuilder.builders import NetBuilder
from netbuilder.core import BlobReference, Net
from netbuilder.errors import BuildError, NetBuilderError, append_source_location, combine_error_types
from netbuilder.extend.building import build_context, make_operator_method

from ..closures import Closure
from ..constant_folding import to_static
from ..emitter import NUMBERS
from ..errors import ConcretizationError, ConcretizationSignal, Restart, StagingError, Unstageable
from ..markers import CallKind, get_call_kind, runs_programs, takes_staged_values
from ..object_model import Instance, StagedValue, is_structural_tuple
from ..overloads.numpy import Range
from ..overloads.text import Text
from ..ownership import (
    get_build_time_attributes,
    is_build_time_object,
    is_netbuilder_function,
    is_netbuilder_module,
)
from .bound_method import BoundMethod
from .frame import Frame


def _mark_core_functions() -> None:
    """Set the markers of core's functions and classes, since core cannot import this package."""
    for name in workspace.__all__:
        exported = getattr(workspace, name)
        runs_programs(exported if callable(exported) else type(exported))
    for function in (Net, BlobReference, make_operator_method):
        takes_staged_values(function)


_mark_core_functions()


def is_builder_function(function: Any) -> bool:
    return is_netbuilder_function(function) and get_call_kind(function) is not CallKind.RUNS_PROGRAMS


def is_builder_object(item: Any) -> bool:
    return isinstance(item, NetBuilder) or is_build_time_object(item)


def is_builder_context(manager: Any) -> bool:
    """Return whether the context manager `manager` affects only the build, as a name scope does."""
    if isinstance(manager, BlobReference):
        return is_builder_object(manager)
    if isinstance(manager, np.errstate):  # staged operators report no floating-point errors
        modes = [getattr(manager, f"_{name}") for name in ("all", "divide", "over", "under", "invalid")]
        return all(mode in (None, "ignore") for mode in modes)
    generator_frame = getattr(getattr(manager, "gen", None), "gi_frame", None)  # of `contextlib.contextmanager`
    if generator_frame:
        return is_netbuilder_module(generator_frame.f_globals["__name__"])
    return is_builder_object(manager)


def to_build_error(error: BaseException) -> NetBuilderError:
    if isinstance(error, NetBuilderError):
        return error
    if isinstance(error, Unstageable | ConcretizationSignal):
        reason = f"{error.args[0]!r} is a run-time value" if isinstance(error, ConcretizationSignal) else str(error)
        return StagingError(f"netbuilder's own functions run at build time, but {reason}")
    return combine_error_types(BuildError, type(error))(
        append_source_location(build_context.get_source_location(), str(error))
    )


def call_builder_function(frame: Frame, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = frame.session
    kind = get_call_kind(function)
    if kind is CallKind.TAKES_STAGED_OBJECTS:
        native_arguments, native_keywords = arguments, keywords
    else:
        session.record_builder_use()
        convert = functools.partial(to_builder_argument, frame, keeps_names=kind is not CallKind.TAKES_STAGED_VALUES)
        native_arguments = [convert(argument) for argument in arguments]
        native_keywords = {name: convert(argument) for name, argument in keywords.items()}
    node = session.node
    if node in session.decisions.constant_calls:
        native_arguments, native_keywords = _evaluate_arrays(frame, (native_arguments, native_keywords))
    try:
        return session.heap.adopt_object(function(*native_arguments, **native_keywords))
    except (Exception, ConcretizationSignal) as error:
        if isinstance(error, ConcretizationSignal) and node not in session.decisions.constant_calls:
            session.decisions.constant_calls.add(node)
            raise Restart from None
        raise to_build_error(error) from None


def _evaluate_arrays(frame: Frame, item: Any) -> Any:
    """Return `item` with a constant for each run-time value that follows from the inputs of the program."""
    if type(item) in (list, tuple):
        return type(item)(_evaluate_arrays(frame, element) for element in item)
    if type(item) is dict:
        return {key: _evaluate_arrays(frame, value) for key, value in item.items()}
    try:
        return to_static(frame.session, item, is_required=True) if isinstance(item, StagedValue) else item
    except ConcretizationError:
        return item


def to_builder_argument(frame: Frame, item: Any, keeps_names: bool = True) -> Any:
    """Return `item` as netbuilder's own functions take it. With `keeps_names`, they may keep the names of its blobs."""
    session = frame.session
    item = session.heap.unwrap_optional(item)
    if type(item) in (list, dict) or is_structural_tuple(item):
        elements = session.heap.read_items(item)
        if isinstance(elements, dict):
            return {key: to_builder_argument(frame, value, keeps_names) for key, value in elements.items()}
        converted = [to_builder_argument(frame, element, keeps_names) for element in elements]
        return converted if type(item) is list else tuple.__new__(type(item), converted)
    if isinstance(item, StagedValue):
        return _expose_value(frame, item, keeps_names)
    if isinstance(item, Range | Text):
        return to_static(session, item, is_required=True)
    if isinstance(item, BoundMethod) and (holder := session.heap.get_holder(item.owner)) and holder.source:
        holder.source.guard_identity()
        return getattr(holder.source.value, item.name)
    if isinstance(item, Instance):
        source = item.holder.source
    else:
        _, source = session.importer.sources_of_items.get(id(item), (None, None))
    if source and keeps_names:
        condition = "{value} == {expected}" if isinstance(item, types.MethodType) else "{value} is {expected}"
        source.add_guard(condition, source.value)
        return source.value
    if isinstance(item, Closure):
        if item.source:
            item.real_function = item.source.value
        else:
            item.create_real_function(session)
    return item


def _expose_value(frame: Frame, value: StagedValue, keeps_names: bool) -> Any:
    session, emitter = frame.session, frame.session.emitter
    session.containers.request_static_list(value.replaced)
    if not keeps_names:
        return value
    if value.source and value.object_type:
        value.source.guard_identity()
        return value.source.value
    blob, version = emitter.get_blob(value), emitter.peek_version(value)
    if blob in emitter.anonymous_blobs and version.is_exact and isinstance(version.abstract_value, NUMBERS):
        return to_static(session, value)
    session.emitter.keep_blob_names([blob])
    session.exposed_values.append(value)
    return value


def stage_callback(frame: Frame, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Stage a call that one of netbuilder's own functions makes, such as that of a pipe's processor."""
    heap = frame.session.heap
    staged_arguments = [heap.adopt_object(argument) for argument in arguments]
    staged_keywords = {name: heap.adopt_object(argument) for name, argument in keywords.items()}
    return to_builder_argument(frame, frame.stage_call(function, staged_arguments, staged_keywords))


def set_builder_attribute(frame: Frame, owner: Any, name: str, item: Any) -> None:
    """Assign an attribute of one of netbuilder's own objects: for the rest of the build, and again in the run."""
    session = frame.session
    is_build_time = name in get_build_time_attributes(owner)
    if session.emitter.regions and is_build_time:
        raise StagingError(
            f"{type(owner).__name__}.{name} is read while the program is built, so it cannot change in a loop or a "
            "branch. Give it a blob, as in `rate = ops.Const(0.1)`, and update that"
        )
    if not session.emitter.regions:
        if is_build_time:
            session.cleanup.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, to_builder_argument(frame, item))
    if session.emitter.regions or is_build_time:
        session.host.emit_call(
            setattr, [owner, name, item], title=f".{name} =", reason=f"it assigns the attribute {name!r}"
        )
