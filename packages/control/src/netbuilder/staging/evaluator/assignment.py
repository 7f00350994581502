"""Assigning, updating and deleting."""

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import updates
from ..errors import Unstageable
from ..interface.accessors import MISSING
from ..object_model import Instance, StagedValue
from ..overloads.numpy import unpack_shape
from ..syntax import OPERATOR_NAMES
from . import container_methods, iteration, objects, operators, subscripts
from .frame import Frame


class _Reference(NamedTuple):
    """The target of an assignment, with its parts evaluated."""

    load: Callable[[], Any]
    store: Callable[[Any], None]
    container: Any = None
    key: Any = None


def execute_assignment(frame: Frame, node: ast.Assign | ast.AnnAssign) -> None:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    match node.value, targets:
        case None, _:
            return
        case ast.Attribute(attr="shape", value=owner_node), [ast.Tuple(elts=elements)] if not _has_star(elements):
            owner = frame.evaluate_expression(owner_node)
            item: Any
            if isinstance(owner, StagedValue) and not (owner.object_type or owner.holder):
                item = unpack_shape(frame.session, owner, len(elements))
            else:
                item = objects.get_attribute(frame, owner, "shape")
        case value, _:
            item = frame.evaluate_expression(value)
    frame.set_location(node)
    for target in targets:
        assign_target(frame, target, item)


def _has_star(targets: Sequence[ast.expr]) -> bool:
    return any(isinstance(target, ast.Starred) for target in targets)


def assign_target(frame: Frame, target: ast.expr, item: Any) -> None:
    if isinstance(target, ast.Name):
        frame.store_variable(target.id, item)
    elif isinstance(target, ast.Tuple | ast.List):
        for element, part in zip(target.elts, _unpack_for_targets(frame, target.elts, item), strict=True):
            assign_target(frame, element.value if isinstance(element, ast.Starred) else element, part)
    else:
        _evaluate_target(frame, target).store(item)


def _unpack_for_targets(frame: Frame, targets: Sequence[ast.expr], item: Any) -> list[Any]:
    star = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    parts = (
        iteration.unpack_items(frame, item, len(targets))
        if star is None
        else list(iteration.iterate_items(frame, item))
    )
    if star is not None and len(parts) >= len(targets) - 1:
        end = len(parts) - (len(targets) - star - 1)
        parts[star:end] = [frame.session.heap.add_container(parts[star:end])]
    iteration.check_length(len(parts), len(targets))
    return parts


def _evaluate_target(frame: Frame, target: ast.expr) -> _Reference:
    if isinstance(target, ast.Name):
        return _Reference(
            functools.partial(frame.load_variable, target.id), functools.partial(frame.store_variable, target.id)
        )
    assert isinstance(target, ast.Attribute | ast.Subscript)
    owner = frame.session.heap.unwrap_optional(frame.evaluate_expression(target.value))
    if isinstance(target, ast.Attribute):
        load = functools.partial(objects.get_attribute, frame, owner, target.attr)
        return _Reference(load, functools.partial(objects.set_attribute, frame, owner, target.attr))
    key = frame.evaluate_expression(target.slice)
    load = functools.partial(subscripts.get_item, frame, owner, key)
    return _Reference(load, functools.partial(subscripts.set_item, frame, owner, key), owner, key)


def execute_augmented_assignment(frame: Frame, node: ast.AugAssign) -> None:
    session, op = frame.session, OPERATOR_NAMES[type(node.op)]
    reference = _evaluate_target(frame, node.target)
    old = session.heap.unwrap_optional(reference.load())
    other = session.heap.unwrap_optional(frame.evaluate_expression(node.value))
    frame.set_location(node)
    container, old = session.heap.resolve_item(reference.container), session.heap.resolve_item(old)
    is_array_item = isinstance(container, StagedValue) and container.object_type is None
    if is_array_item and isinstance(old, StagedValue) and not isinstance(other, Instance):
        updates.augment_item(session, container, reference.key, old, op, other)
        return
    new = _apply_in_place(frame, op, old, other)
    if not (isinstance(node.target, ast.Name) and session.heap.resolve_item(new) is session.heap.resolve_item(old)):
        reference.store(new)


def _apply_in_place(frame: Frame, op: str, old: Any, other: Any) -> Any:
    session, method_name = frame.session, f"i{op.rstrip('_')}"
    if isinstance(old, Instance) and (method := objects.find_special_method(frame, old, f"__{method_name}__")):
        result = frame.stage_call(method, [other], {})
        if result is not NotImplemented:
            return result
    if isinstance(old, StagedValue) and old.holder is None and not isinstance(other, Instance):
        if old.object_type:
            reason = "it updates a Python object"
            result = session.host.emit_call(getattr(operator, method_name), [old, other], reason=reason, mutated=[old])
            return old if old.object_type in (list, dict, set) else result
        return updates.augment_value(session, old, op, other)
    if type(old) in (list, dict, set) or (isinstance(old, StagedValue) and old.holder):
        container_methods.update_in_place(frame, old, method_name, other)
        return old
    return operators.apply_operator(frame, op, old, other)


def delete_target(frame: Frame, target: ast.expr) -> None:
    if isinstance(target, ast.Name):
        frame.load_variable(target.id)
        frame.store_variable(target.id, MISSING)
    elif isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            delete_target(frame, element)
    elif isinstance(target, ast.Subscript):
        container = frame.evaluate_expression(target.value)
        subscripts.delete_item(frame, container, frame.evaluate_expression(target.slice))
    else:
        raise Unstageable(f"it deletes the attribute `{ast.unparse(target)}`")
