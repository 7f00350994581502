"""Python's operators, comparisons and truth tests."""

import functools
import operator
from typing import Any

import numpy as np

from netbuilder.core import BlobReference
from netbuilder.extend.runtime import is_scalar
from netbuilder.primitives import ValueCategory, get_category

from ..constant_folding import to_static
from ..emitter import iterate_values
from ..errors import ConcretizationError, Unsupported
from ..heap import is_static_key
from ..host_calls import Access
from ..importing import MAX_FOLDED_ITEMS, MAX_STATIC_NUMBERS, is_constant
from ..interface.accessors import MISSING
from ..object_model import Instance, Optional, StagedValue
from ..overloads.dict_views import DictView
from ..overloads.numpy import FUNCTION_RULES, METHOD_RULES, Range
from ..overloads.text import Text
from . import objects, subscripts
from .folding import fold_constants
from .frame import Frame

_REFLECTED_COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_REASON = "its operands are Python objects"


def apply_operator(frame: Frame, op: str, *operands: Any) -> Any:
    """Return the result of the operator that has the name `op` in the `operator` module."""
    session = frame.session
    operands = tuple(map(session.heap.resolve_item, operands))
    try:
        if any(isinstance(operand, Instance) for operand in operands):
            return _call_operator_method(frame, op, operands)
        if (text := _apply_string_operator(frame, op, operands)) is not None:
            return text
        if op == "mul" and (numbers := _repeat_number(frame, *operands)) is not None:
            return numbers
        if any(isinstance(operand, StagedValue) for operand in operands):
            return _emit_operator(frame, op, operands)
        return _fold_operator(frame, op, operands)
    except Unsupported as error:
        result_type = str if op in ("add", "mod") and isinstance(operands[0], str | Text) else None
        function = getattr(operator, op)
        return session.host.emit_call(
            function, operands, reason=str(error), access=Access.PURE, result_type=result_type
        )


def _call_operator_method(frame: Frame, op: str, operands: tuple[Any, ...]) -> Any:
    first, last, name = operands[0], operands[-1], op.rstrip("_")
    if isinstance(first, StagedValue):
        raise Unsupported(_REASON)
    attempts = [(first, name, operands[1:])]
    if len(operands) == 2:
        attempts.append((last, _REFLECTED_COMPARISONS.get(name, f"r{name}"), (first,)))
    for owner, method_name, arguments in attempts:
        method = (
            objects.find_special_method(frame, owner, f"__{method_name}__") if isinstance(owner, Instance) else None
        )
        if method is not None and (result := frame.stage_call(method, arguments, {})) is not NotImplemented:
            return result
    raise Unsupported(_REASON)


def _apply_string_operator(frame: Frame, op: str, operands: tuple[Any, ...]) -> Any:
    first, last = operands[0], operands[-1]
    if op == "mod" and type(first) is str and any(True for _ in iterate_values(frame.session.heap.read_nested(last))):
        return Text.from_percent(frame.session, first, last)
    if op == "add" and all(isinstance(operand, str | Text) for operand in operands):
        return first + last
    is_named = any(isinstance(x, StagedValue) and not (x.may_be_object or x.holder) for x in operands)
    if op == "add" and is_named and any(isinstance(operand, str) for operand in operands):  # Caffe2's `blob + "_grad"`
        return operator.add(*(BlobReference(x.name) if isinstance(x, StagedValue) else x for x in operands))
    return None


def _repeat_number(frame: Frame, items: Any, count: Any) -> StagedValue | None:
    """Return `[number] * count` as a run-time list, unless it is short."""
    session = frame.session
    if type(items) is not list or len(items) != 1:
        return None
    (item,) = session.heap.read_items(items)
    tensor_type = session.emitter.get_tensor_type(count) if _is_number(frame, count) and not is_scalar(count) else None
    is_long = (
        count > MAX_STATIC_NUMBERS if type(count) is int else tensor_type is not None and tensor_type.dtype.kind == "i"
    )
    if not (is_long and is_scalar(item)):
        return None
    length = session.emitter.emit("PyRangeLength", [0, count, 1])
    rows = FUNCTION_RULES[np.full](session, length, item)
    return session.containers.adopt_list(
        session.emitter.emit("PyList", [rows], item_kind=get_category(item).name.lower())
    )


def _emit_operator(frame: Frame, op: str, operands: tuple[Any, ...]) -> Any:
    session, emitter = frame.session, frame.session.emitter
    values = [operand for operand in operands if isinstance(operand, StagedValue)]
    if any(value.holder for value in values):
        for value in values:
            session.containers.request_static_list(value.holder)
        raise Unsupported(f"an operand of operator.{op} is a run-time list")
    if any(operand is None for operand in operands) and op in ("eq", "ne") and emitter.is_array(values[0]) is False:
        return (
            negate_condition(frame, test_identity(frame, *operands)) if op == "ne" else test_identity(frame, *operands)
        )
    if any(isinstance(operand, list | tuple | str) for operand in operands):
        tensor_type = emitter.get_tensor_type(values[0])
        is_number = tensor_type is None or tensor_type.category is ValueCategory.NUMBER
        if is_number or (op == "mul" and tensor_type and not tensor_type.shape):  # Python's rules apply
            return _fold_operator(frame, op, tuple(to_static(session, x) if x is values[0] else x for x in operands))
    elif not all(is_scalar(x) or isinstance(x, StagedValue) for x in operands):
        operands = _convert_large_integer(frame, operands, values[0])
    emit = functools.partial(emitter.emit, "PyOperator", operands, op=op)
    return session.host.emit_with_fallback(emit, getattr(operator, op), operands)


def _convert_large_integer(frame: Frame, operands: tuple[Any, ...], value: StagedValue) -> tuple[Any, ...]:
    """Give an integer above 2**63 the dtype uint64 of the other operand, as NumPy does."""
    tensor_type = frame.session.emitter.get_tensor_type(value)
    other = next(operand for operand in operands if operand is not value)
    if tensor_type is None or tensor_type.dtype.name != "uint64" or type(other) is not int or not 0 <= other < 2**64:
        raise Unsupported(_REASON if type(other) is not int else f"{other} does not fit in 64 bits")
    return tuple(tensor_type.dtype.type(other) if operand is other else operand for operand in operands)


def _fold_operator(frame: Frame, op: str, operands: tuple[Any, ...]) -> Any:
    session, heap = frame.session, frame.session.heap
    function = getattr(operator, op)
    if all(map(is_scalar, operands)):
        try:
            return fold_constants(frame, function, operands, {})
        except ArithmeticError:  # it is an error only if the run reaches it
            return session.emitter.emit("PyOperator", operands, op=op)
    is_structural = op in ("add", "mul", "or_") and any(type(x) in (list, tuple, dict) for x in operands)
    if not is_structural:
        return fold_constants(frame, function, operands, {})
    if not all(type(operand) in (list, tuple, dict, int, bool) for operand in operands):
        raise Unsupported(_REASON)
    parts = [heap.read_items(x) if type(x) in (list, dict) else x for x in operands]
    if op == "mul" and _count_items(parts) > MAX_FOLDED_ITEMS:
        raise Unsupported(f"it builds a list of more than {MAX_FOLDED_ITEMS} items")
    result = function(*parts)
    return result if type(result) is tuple else heap.add_container(result)


def _count_items(parts: list[Any]) -> int:
    first, second = (part if isinstance(part, int) else len(part) for part in parts)
    return first * second


def test_identity(frame: Frame, first: Any, second: Any) -> Any:
    """Return `first is second`, as a bool or as a run-time value."""
    session, emitter = frame.session, frame.session.emitter
    first, second = map(session.heap.resolve_item, (first, second))
    if not isinstance(first, StagedValue | Optional):
        first, second = second, first
    if isinstance(first, Optional) and second is None:
        return negate_condition(frame, first.flag)
    if first is second or not isinstance(first, StagedValue | Optional):
        return first is second
    if isinstance(first, StagedValue) and second is None:
        return first.may_be_object and not first.object_type and emitter.emit("PyIsNone", [first])
    sources = [x.source for x in (first, second) if isinstance(x, StagedValue) and x.shared and x.source]
    if len(sources) == 2:
        session.sources.distinct.update(dict.fromkeys(sources))
        return False
    is_tensor = isinstance(first, StagedValue) and not first.may_be_object
    if is_tensor and not (isinstance(second, StagedValue | bool) or is_scalar(second)):
        return False
    reason = "the identity of the objects is known only at run time"
    return session.host.emit_call(
        operator.is_, [first, second], title="is", reason=reason, access=Access.READS, result_type=bool
    )


def test_membership(frame: Frame, container: Any, item: Any) -> Any:
    """Return `item in container`, as a bool or as a run-time value."""
    session, heap = frame.session, frame.session.heap
    container, item = heap.unwrap_optional(container), heap.resolve_item(item)
    if isinstance(container, DictView) and container.name == "keys":
        container = container.owner
    if isinstance(container, Instance) and (method := objects.find_special_method(frame, container, "__contains__")):
        return to_truth(frame, frame.stage_call(method, [item], {}))
    holder = heap.get_holder(container)
    if holder and holder.object_type is dict:
        if (key := subscripts.find_static_key(frame, container, item)) is not MISSING:
            return heap.test_presence(holder, key)
    elif isinstance(container, StagedValue):
        if not (container.may_be_object or container.holder or container.object_type) and _is_number(frame, item):
            return to_truth(frame, METHOD_RULES["any"](session, apply_operator(frame, "eq", container, item)))
    elif type(container) in (list, tuple, set, frozenset, range, str):
        elements = heap.read_items(container) if type(container) in (list, tuple) else container
        compared = [item, *elements] if isinstance(elements, list) else [item]
        if all(is_constant(x) or is_static_key(x) for x in compared):
            return item in elements
        is_short = len(elements) <= MAX_STATIC_NUMBERS and not isinstance(elements, str)
        if is_short and all(_is_number(frame, element) for element in [item, *elements]):
            matches = (to_truth(frame, apply_operator(frame, "eq", item, element)) for element in elements)
            return functools.reduce(functools.partial(apply_operator, frame, "or_"), matches, False)
    options: dict[str, Any] = {
        "access": Access.READS,
        "result_type": bool,
        "is_item_access": not isinstance(container, Instance),
    }
    return session.host.emit_call(operator.contains, [container, item], title="in", reason=_REASON, **options)


def _is_number(frame: Frame, item: Any) -> bool:
    if isinstance(item, StagedValue):
        return frame.session.emitter.is_array(item) is False and not (item.may_be_object or item.holder)
    return is_scalar(item)


def to_condition(frame: Frame, item: Any) -> Any:
    """Return `bool(item)`, or a run-time value that a block can test."""
    item = frame.session.heap.resolve_item(item)
    is_tensor = isinstance(item, StagedValue) and not (item.may_be_object or item.holder)
    return item if is_tensor else to_truth(frame, item)


def to_truth(frame: Frame, item: Any, is_negated: bool = False) -> Any:
    """Return `bool(item)` or its negation, as a bool or as a run-time value."""
    session, heap = frame.session, frame.session.heap
    item = heap.resolve_item(item)
    if isinstance(item, Instance):
        method = objects.find_special_method(frame, item, "__bool__") or objects.find_special_method(
            frame, item, "__len__"
        )
        return to_truth(frame, frame.stage_call(method, [], {}) if method else True, is_negated)
    if isinstance(item, Optional):
        is_true = to_truth(frame, item.item)
        return to_truth(frame, apply_operator(frame, "and_", item.flag, is_true), is_negated)
    function = operator.not_ if is_negated else operator.truth
    try:
        if isinstance(item, StagedValue):
            emit = functools.partial(session.emitter.emit, "PyTruth", [item], negate=is_negated or None)
            return session.host.emit_with_fallback(emit, function, [item], is_item_access=True, may_return_object=False)
        if (holder := heap.get_holder(item)) and holder.object_type is not set:
            return function(heap.read_keys(holder))
        if isinstance(item, Range | Text):
            return function(to_static(session, item))
        return function(item.read_items(session) if isinstance(item, DictView) else item)
    except (Unsupported, ConcretizationError):
        options: dict[str, Any] = {"access": Access.READS, "result_type": bool, "is_item_access": True}
        return session.host.emit_call(function, [item], title="bool", reason="it tests a Python object", **options)


def negate_condition(frame: Frame, item: Any) -> Any:
    return to_truth(frame, item, is_negated=True)
