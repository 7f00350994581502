"""Running a host call: the write-back before it, and the checks after it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder.errors import (
    HostCallError,
    NetBuilderError,
    RunError,
    append_source_location,
    combine_error_types,
    skip_library_frames,
)
from netbuilder.extend.runtime import is_scalar
from netbuilder.extend.values import BlobSlot, to_host
from netbuilder.primitives import make_writable

from .accessors import MISSING
from .call_sites import HostCall, ReadEntry, Synchronization
from .connection import WriteBackConnection
from .conversion import import_object
from .recipes import SharedArray, SourceObject

_CONTAINER_TYPES: list[Any] = [list, dict, set, tuple, str]
_BUILTIN_CONTAINERS = frozenset([*_CONTAINER_TYPES, *(type(iter(container())) for container in _CONTAINER_TYPES)])


def run_host_call(connection: WriteBackConnection, site: HostCall, inputs: Sequence[Any]) -> Sequence[Any]:
    access = connection.access
    positions = site.operand_positions
    operands = [to_host(value) for value in (inputs if positions is None else map(inputs.__getitem__, positions))]
    if site.updates_first_operand and type(operands[0]) is np.ndarray:
        operands[0] = make_writable(operands[0])
    with access.lock_blobs():
        connection.exporter.is_in_call = True
        try:
            call, is_isolated = _prepare_call(connection, site, operands)
        finally:
            connection.exporter.is_in_call = False
    is_open = site.synchronization is Synchronization.ALL and not is_isolated
    entries = _read_entries(connection, site) if is_open else ()
    lists = connection.lists.take_snapshot() if is_open else []
    try:
        result = call() if is_isolated else access.call_user_code(call)
    except BaseException as error:
        if not isinstance(error, NetBuilderError):
            error.__traceback__ = skip_library_frames(error.__traceback__)
        raise HostCallError(error) from None
    with access.lock_blobs():
        if is_open:
            _check_entries(site, entries)
            connection.lists.reload_lists(lists)
        if site.declared_changes:
            connection.invalidate_published(site.declared_changes)
        if not is_isolated:
            connection.arrays.reload_arrays()
        outputs = _import_outputs(connection, site, result, operands)
        if is_open and access.is_background:
            connection.install_proxies()
    return outputs


def _prepare_call(
    connection: WriteBackConnection, site: HostCall, operands: list[Any]
) -> tuple[Callable[[], Any], bool]:
    """Return the call, and whether it only accesses an item of a built-in container that staging does not model."""
    connection.arrays.write_back(cells := list(map(BlobSlot, operands)))
    operands[:] = [cell.value for cell in cells]
    function = site.function.build_object(connection, operands)
    arguments = [recipe.build_object(connection, operands) for recipe in site.arguments]
    keywords = {name: recipe.build_object(connection, operands) for name, recipe in site.keywords.items()}
    for item in (function, *arguments, *keywords.values()):
        if item is MISSING:
            raise combine_error_types(RunError, NameError)(
                "a variable that the call uses has no value: nothing has assigned it"
            )
    is_container = site.is_item_access and type(arguments[0]) in _BUILTIN_CONTAINERS
    is_isolated = is_container and not connection.is_modelled(arguments[0])
    if site.synchronization is Synchronization.ALL and not is_isolated:
        connection.write_back_objects()
    return functools.partial(site.trampoline, function, arguments, keywords), is_isolated


def _import_outputs(connection: WriteBackConnection, site: HostCall, result: Any, operands: Sequence[Any]) -> list[Any]:
    if site.updates_first_operand and isinstance(result, np.ndarray) and type(operands[0]) is np.ndarray:
        return [operands[0]]
    if site.result_count is None:
        objects = [result]
    elif site.result_count:
        objects = list(result)
    else:
        objects = []
    objects += [recipe.build_object(connection, operands) for recipe in site.stored_entries]
    outputs = []
    for index, item in enumerate(objects):
        if isinstance(item, np.ndarray):
            connection.exporter.add_foreign_array(item)
            connection.arrays.check_result(item)
        shared = site.shared_outputs.get(index)
        outputs.append(connection.arrays.attach_result(shared, item) if shared else import_object(item))
    for recipe in site.written_arrays:
        if isinstance(recipe, SharedArray):
            outputs.append(connection.arrays.get_blob_value(recipe))
        else:
            outputs.append(import_object(recipe.build_object(connection, operands)))
    return outputs


def _read_entries(connection: WriteBackConnection, site: HostCall) -> list[tuple[ReadEntry, Any, Any]]:
    values = []
    for entry in site.guarded_entries:
        if isinstance(entry.holder, SourceObject):
            holder = connection.objects[entry.holder.source_index]
        elif (holder := connection.allocated.get(entry.holder)) is None:  # type: ignore[call-overload]
            continue
        values.append((entry, holder, entry.accessor.read_entry(holder, entry.key)))
    return values


def _check_entries(site: HostCall, entries: Sequence[tuple[ReadEntry, Any, Any]]) -> None:
    for entry, holder, before in entries:
        after = entry.accessor.read_entry(holder, entry.key)
        if after is not before and not (is_scalar(before) and type(after) is type(before) and after == before):
            message = (
                f"this call changed {entry.label!r}, which staged code reads afterwards. Make the change in the staged "
                "code itself, or move the call to a cell of its own"
            )
            raise HostCallError(RunError(append_source_location(site.source_location, message)))
