"""The values that a gradient is taken with respect to: the leaves of nested containers and objects."""

from collections.abc import Callable
from typing import Any

from netbuilder.extend.autodiff import is_discrete
from netbuilder.extend.values import ValueType

from ..object_model import Instance, StagedValue
from ..session import Session
from ..versions import Version


def map_leaves(session: Session, item: Any, convert: Callable[[Any], Any], is_attribute: bool = False) -> Any:
    """Return a copy of the tuples, lists, dicts and objects in `item`, with `convert` applied to each leaf.

    Within the attributes of an object (`is_attribute`), only run-time floats and float arrays are leaves.
    """
    heap = session.heap
    item = heap.unwrap_optional(item)
    if isinstance(item, StagedValue) and item.replaced:
        session.containers.request_static_list(item.replaced)
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [map_leaves(session, element, convert, is_attribute) for element in item])

    holder = heap.get_holder(item)
    if isinstance(item, Instance):
        attributes = heap.read_items(item)
        copy = heap.create_instance(item.holder.object_type)
        for name, attribute in attributes.items():
            heap.store_entry(copy.holder, name, map_leaves(session, attribute, convert, is_attribute=True))
        return copy
    if type(item) is dict:
        entries = heap.read_items(item).items()
        return heap.add_container({key: map_leaves(session, value, convert, is_attribute) for key, value in entries})
    if type(item) is list:
        elements = heap.read_items(item)
        return heap.add_container([map_leaves(session, element, convert, is_attribute) for element in elements])

    is_parameter = _is_parameter(session, item)
    if item is None or holder or (is_attribute and not is_parameter):
        return item
    return convert(item)


def _is_parameter(session: Session, item: Any) -> bool:
    if not isinstance(item, StagedValue) or item.object_type:
        return False
    return not is_integral_version(session.emitter.peek_version(item))


def is_discrete_version(version: Version) -> bool:
    """Return whether `version` is a tensor or a run-time number that cannot hold floats."""
    # The type of a region's output is that of the first iteration only.
    return isinstance(version.abstract_value, ValueType) and is_discrete(version.abstract_value) and not version.region


def is_integral_version(version: Version) -> bool:
    """Return whether `version` is discrete, or a known integer or bool."""
    return is_discrete_version(version) or isinstance(version.abstract_value, int)
