"""Indexing and in-place updates of run-time values."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.operators import build_index_key
from netbuilder.primitives import ValueCategory

from .decisions import Key
from .emitter import Update, iterate_values
from .errors import StagingError, Unsupported
from .host_calls import Access, prepare_host_update
from .object_model import StagedValue, View
from .session import Session

_SHARED_REASON = "it updates an array that Python code holds too"


def encode_key(session: Session, key: Any) -> tuple[str, list[StagedValue]]:
    """Return a key as the pattern and the operands of `PyIndex`."""
    patterns, operands = [], []
    for item in key if type(key) is tuple else [key]:
        if item is None or item is ...:
            patterns.append("None" if item is None else "...")
        elif isinstance(item, slice):
            bounds = [item.start, item.stop, item.step]
            item_pattern = ":".join("" if bound is None else "_" for bound in bounds)
            patterns.append(item_pattern.removesuffix(":") if item.step is None else item_pattern)
            operands += [bound for bound in bounds if bound is not None]
        else:
            patterns.append("_")
            item = session.heap.read_nested(item)
            operands.append(np.zeros(0, int) if isinstance(item, list) and not item else item)
    return ", ".join(patterns), [session.emitter.to_value(operand) for operand in operands]


# Reading


def get_item(session: Session, array: StagedValue, key: Any) -> StagedValue:
    """Return `array[key]`."""
    array, key = _compose_indices(session, array, key)
    try:
        item = session.host.emit_with_fallback(
            lambda: _emit_index(session, array, key), operator.getitem, [array, key], is_item_access=True
        )
    except Unsupported as error:
        options: dict[str, Any] = {
            "is_item_access": True,
            "access": Access.PURE,
            "reason": str(error),
            "title": "[]",
        }
        result: StagedValue = session.host.emit_call(operator.getitem, [array, key], **options)
        return result
    if array.holder and isinstance(key, slice):
        return session.containers.adopt_list(item)
    item.may_be_object |= array.holder is not None
    item.is_foreign = array.may_be_object
    item.list_holder = array.holder
    return item


def _emit_index(session: Session, array: StagedValue, key: Any) -> StagedValue:
    emitter = session.emitter
    pattern, operands = encode_key(session, key)
    types = [emitter.get_tensor_type(operand) for operand in operands]
    if array.holder or any(tensor_type and tensor_type.shape for tensor_type in types):
        return emitter.emit("PyIndex", [array, *operands], key=pattern)
    view = session.views.emit_view("PyIndex", [array, *operands], all(types), key=pattern)
    *leading, last = pattern.split(", ")
    if any(item_pattern != "_" for item_pattern in leading) or last.count(":") > 1:
        emitter.versions[view.name].may_be_strided = True
    return view


def _compose_indices(session: Session, array: StagedValue, key: Any) -> tuple[StagedValue, Any]:
    """Turn `a[i][key]` into `a[i, key]`, which needs no copy of the row."""
    view, emitter = array.view, session.emitter
    is_row = view and view.is_certain and view.op_type == "PyIndex" and set(view.arguments["key"].split(", ")) == {"_"}
    items = key if type(key) is tuple else (key,)
    is_basic = all(
        (emitter.is_array(item) is False and not _is_boolean(emitter, item))
        if isinstance(item, StagedValue)
        else type(item) in (int, slice)
        for item in items
    )
    if view and is_row and is_basic and items:
        return _compose_indices(session, view.base, (*view.operands, *items))
    return array, key


# Writing


def set_item(session: Session, array: StagedValue, key: Any, item: Any) -> None:
    """Stage `array[key] = item`."""
    emitter = session.emitter
    array, key = _compose_indices(session, array, key)
    if array.holder:
        _check_list_store(session, array, item)

    def encode_operands() -> tuple[list[Any], dict[str, Any]]:
        pattern, operands = encode_key(session, key)
        return [emitter.to_value(item), *operands], {"key": pattern}

    is_element = not any(isinstance(part, slice) for part in (key if type(key) is tuple else (key,)))
    is_slow = is_element and array.view and any(x.is_loop and x not in array.regions for x in emitter.regions)
    update_array(session, array, "PySetItem", encode_operands, _set_item, [array, key, item], needs_host=bool(is_slow))


def _check_list_store(session: Session, items: StagedValue, item: Any) -> None:
    assert items.holder
    is_number = session.emitter.is_array(item) is False if isinstance(item, StagedValue) else np.isscalar(item)
    if not is_number:
        session.containers.require_object(items.holder)
    items.holder.is_append_only = False


def update_array(
    session: Session,
    target: StagedValue,
    op_type: str,
    encode_operands: Callable[[], tuple[list[Any], dict[str, Any]]],
    function: Callable[..., Any],
    arguments: Sequence[Any],
    needs_host: bool = False,
) -> Any:
    """Stage an in-place update of the array `target`, and return the new value of its variable.

    It is the operator `op_type` with the operands and arguments that `encode_operands` returns, or else the host call
    `function(*arguments)`, which returns the target.
    """
    emitter = session.emitter
    key, reason = session.make_key(Update), _SHARED_REASON
    prepare_host_update(session, target)
    if not (needs_host or key in session.decisions.host_updates or _needs_host(session, target)):
        try:
            if any(value.object_type for value in iterate_values(arguments)):
                raise Unsupported("an operand is a Python object")
            _emit_update(session, target, op_type, encode_operands, function, arguments)
            if target.view is None and target.holder is None:
                _record_update(session, target, key)
            return target
        except Unsupported as error:
            reason = str(error)
    is_item_access = function is _set_item and emitter.is_array(target) is not True
    title = "[] =" if function is _set_item else ""
    result = session.host.emit_call(
        function,
        arguments,
        mutated=[target],
        reason=reason,
        title=title,
        is_item_access=is_item_access,
        result_type=_get_result_type(emitter, target),
    )
    return target if emitter.is_array(target) else result


def prepare_named_update(session: Session, target: StagedValue) -> None:
    """Check that a named operator, such as an optimizer's, can have `target` as an output."""
    if _needs_host(session, target) or target.list_holder:
        raise StagingError(
            f"an operator cannot update {target.name!r} in place, because it belongs to Python code that runs in the "
            "same loop, or is read-only. Update a .copy() of it, or get it before the loop"
        )
    if target.is_foreign:
        session.publisher.pin_array(target)


def record_named_update(session: Session, target: StagedValue, is_read: bool) -> None:
    if target.view:
        contents = session.emitter.emit("PyAssign", [target])
        _write_through(session, target.view, contents)
        return
    if is_read:
        session.emitter.updates[target.name, target.name].append(Update(None, session.emitter.is_array(target) is True))
    session.views.record_write(target)


def _needs_host(session: Session, target: StagedValue) -> bool:
    if view := target.view:
        return not (view.is_certain and view.op_type in ("PyIndex", "PyTranspose")) or _needs_host(session, view.base)
    if target.source and isinstance(target.source.value, np.ndarray) and not target.source.value.flags.writeable:
        return True  # NumPy raises the error
    return _is_unowned(session, target)


def _record_update(session: Session, target: StagedValue, key: Key) -> None:
    """Have alias analysis check the update of `target`, and of each value that may be the same array."""
    emitter = session.emitter
    values = [target]
    for value in values:
        emitter.updates[value.name, value.name].append(Update(key, emitter.is_array(value) is True))
        values += [alias for alias in value.aliases if alias not in set(values)]


def _is_unowned(session: Session, value: StagedValue) -> bool:
    """Return whether `value` may be an array of Python code that the run cannot borrow for an update."""
    return value.is_foreign and not (value.is_host_result and session.emitter.is_stable(value))


def _emit_update(
    session: Session,
    target: StagedValue,
    op_type: str,
    encode_operands: Any,
    function: Callable[..., Any],
    arguments: Sequence[Any],
) -> None:
    emitter = session.emitter
    if target.is_foreign:
        session.publisher.pin_array(target)
    for value in iterate_values(arguments[1:]) if target.may_be_object else ():
        if emitter.is_array(value) is not False and emitter.is_stable(value) and value.view is None:
            session.publisher.pin_array(value)  # an object would keep it

    def emit_operator() -> StagedValue:
        operands, op_arguments = encode_operands()
        blob = None if target.view else emitter.get_blob(target)
        previous = emitter.peek_version(target)
        result = emitter.emit(op_type, [target, *operands], blob, **op_arguments)
        version = emitter.versions[result.name]
        if emitter.is_array_type(previous.abstract_value) or target.holder:  # an update keeps the type and the layout
            version.abstract_value, version.is_exact = previous.abstract_value, previous.is_exact
        version.may_be_strided = previous.may_be_strided
        return result

    is_access = function is _set_item
    result = session.host.emit_with_fallback(
        emit_operator, function, arguments, updates_first=True, is_item_access=is_access
    )
    if target.view:
        _write_through(session, target.view, result)
    else:
        target.may_be_object |= emitter.is_array(target) is None and any(
            x.may_be_object for x in iterate_values(arguments)
        )
        session.views.record_write(target)


def _write_through(session: Session, view: View, contents: StagedValue) -> None:
    """Write the new `contents` of a view to its base."""
    emitter, key = session.emitter, view.arguments.get("key", "...")
    operands = view.operands
    if view.op_type == "PyTranspose":
        axes = view.arguments.get("axes")
        inverse = None if axes is None else np.argsort(np.mod(axes, len(axes))).tolist()
        contents = emitter.emit("PyTranspose", [contents], axes=inverse)
    arguments = [view.base, key, contents, *operands]
    update_array(
        session, view.base, "PySetItem", lambda: ([contents, *operands], {"key": key}), _set_encoded_item, arguments
    )


def augment_value(session: Session, old: StagedValue, op: str, other: Any) -> StagedValue:
    """Stage `old op= other`, and return the new value of its variable."""
    emitter = session.emitter
    function, is_array = getattr(operator, f"i{op.rstrip('_')}"), emitter.is_array(old)
    is_only_reference = old.reference_count <= 1 and not old.view and not old.source
    is_unowned = _is_unowned(session, old)
    is_named = old.name in emitter.read_from_workspace and old.name not in emitter.anonymous_blobs
    if is_array or (is_array is None and (old.view or ((is_only_reference or is_named) and not is_unowned))):
        arguments = {"op": op, "array": (is_array and not is_only_reference) or None}
        result: StagedValue = update_array(
            session, old, "PyUpdate", lambda: ([emitter.to_value(other)], arguments), function, [old, other]
        )
        return result
    if is_unowned:
        prepare_host_update(session, old)
    source, key = emitter.get_blob(old), session.make_key(Update)
    try:
        if key in session.decisions.host_updates:
            raise Unsupported(_SHARED_REASON)
        new: StagedValue = session.host.emit_with_fallback(
            lambda: emitter.emit("PyUpdate", [old, other], op=op, foreign=is_unowned or None),
            function,
            [old, other],
        )
    except Unsupported as error:
        host_result: StagedValue = session.host.emit_call(function, [old, other], mutated=[old], reason=str(error))
        return host_result
    new.is_foreign = is_unowned
    if is_unowned:
        session.views.record_update(old)
    elif is_array is None:
        if old.is_foreign:
            session.publisher.pin_array(old)
        new.aliases, old.aliases = [old], [*old.aliases, new]
        session.views.update_aliases(new, {new})
        _record_update(session, old, key)
    elif not emitter.peek_version(old).is_exact:
        emitter.updates[new.name, source].append(Update(key, is_array=False))
    return new


def augment_item(session: Session, container: StagedValue, key: Any, old: StagedValue, op: str, other: Any) -> None:
    """Stage `container[key] op= other`, where `old` is the item."""
    emitter = session.emitter
    function = getattr(operator, f"i{op.rstrip('_')}")
    if container.holder and emitter.is_array(old):
        session.containers.require_object(container.holder)
    owner = [container] if container.may_be_object or container.holder else []
    try:
        new = session.host.emit_with_fallback(
            lambda: emitter.emit("PyUpdate", [old, other, *owner], op=op),
            _drop_owner(function),
            [old, other, *owner],
        )
    except Unsupported as error:
        new = session.host.emit_call(function, [old, other], reason=str(error))
    new.is_foreign |= container.may_be_object  # Python has updated the item itself
    set_item(session, container, key, new)


def _is_boolean(emitter: Any, value: StagedValue) -> bool:
    tensor_type = emitter.get_tensor_type(value)
    return tensor_type is None or tensor_type.dtype.kind == "b" or tensor_type.category is ValueCategory.ARRAY


def _get_result_type(emitter: Any, target: StagedValue) -> type | None:
    return type(None) if emitter.is_array(target) else target.object_type


def _set_item(container: Any, key: Any, item: Any) -> Any:
    container[key] = item
    return container


def _set_encoded_item(array: Any, pattern: str, item: Any, *operands: Any) -> Any:
    return _set_item(array, build_index_key(pattern, operands), item)


def _drop_owner(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda old, other, *_: function(old, other)
