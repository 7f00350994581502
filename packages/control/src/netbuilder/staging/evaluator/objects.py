"""Attributes, descriptors, special methods and construction of the user's objects."""

import dataclasses
import enum
import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netbuilder.core import BlobReference

from ..closures import Closure
from ..errors import Unstageable
from ..host_calls import Access
from ..importing import is_constant
from ..interface.accessors import MISSING
from ..markers import register_stand_in, takes_staged_objects
from ..object_model import Holder, Instance, StagedValue
from ..overloads import numpy
from ..ownership import is_library_module, is_modelled_class, is_netbuilder_object, is_user_class
from . import builder_calls
from .bound_method import BoundMethod
from .frame import Frame

_OBJECT_REASON = "it uses an attribute of a Python object"


@register_stand_in
class Super(NamedTuple):
    """The result of `super()`."""

    start_after: type
    instance: Any


def _get_type(owner: Any) -> type:
    return owner.holder.object_type if isinstance(owner, Instance) else type(owner)


def _find_class_attribute(frame: Frame, classes: Sequence[type], name: str) -> Any:
    session = frame.session
    for base in classes:
        if is_user_class(base, session.user_packages):
            item = session.heap.load_entry(session.heap.get_class_holder(base), name)
        else:
            item = vars(base).get(name, MISSING)
        if item is not MISSING:
            return item
    return MISSING


def _bind_descriptor(frame: Frame, attribute: Any, instance: Any, owner_type: type) -> Any:
    """Apply the descriptor protocol to the class attribute `attribute`."""
    import_function = functools.partial(frame.session.importer.import_object, label=owner_type.__name__)
    if isinstance(attribute, Closure):
        return attribute if instance is None else types.MethodType(attribute, instance)
    if isinstance(attribute, staticmethod):
        return import_function(attribute.__func__)
    if isinstance(attribute, classmethod):
        return types.MethodType(import_function(attribute.__func__), owner_type)
    if isinstance(attribute, Instance) and (getter := find_special_method(frame, attribute, "__get__")):
        return frame.stage_call(getter, [instance, owner_type], {})
    if isinstance(attribute, property) and instance is not None:
        return frame.stage_call(import_function(attribute.fget), [instance], {})
    if instance is None or (isinstance(attribute, StagedValue) and not hasattr(attribute.object_type, "__get__")):
        return attribute
    if isinstance(attribute, StagedValue) or hasattr(type(attribute), "__get__"):
        raise _NeedsHost
    return attribute


class _NeedsHost(Unstageable):
    """The attribute lookup has to be a host call."""

    def __init__(self) -> None:
        super().__init__(_OBJECT_REASON)


def find_special_method(frame: Frame, instance: Any, name: str) -> Any:
    """Return the bound method `name` of the class of `instance`, or None if it has only that of `object`."""
    owner_type = _get_type(instance)
    attribute = _find_class_attribute(frame, [x for x in owner_type.__mro__ if x is not object], name)
    if attribute is MISSING or attribute is None:
        return None
    try:
        return _bind_descriptor(frame, attribute, instance, owner_type)
    except _NeedsHost:
        return BoundMethod(instance, name)


def call_special_method(frame: Frame, instance: Instance, name: str, arguments: Sequence[Any]) -> Any:
    method = find_special_method(frame, instance, name)
    if method is None:
        raise TypeError(f"{instance.holder.object_type.__name__!r} object has no method {name}")
    return frame.stage_call(method, arguments, {})


def get_attribute(frame: Frame, owner: Any, name: str, is_called: bool = False) -> Any:
    """Return `owner.name`. If it `is_called` next, the lookup and the call may become one operation."""
    session = frame.session
    owner = session.heap.unwrap_optional(owner)
    try:
        if isinstance(owner, StagedValue):
            return _get_value_attribute(frame, owner, name, is_called)
        if isinstance(owner, Instance):
            return _get_instance_attribute(frame, owner, name)
        if isinstance(owner, Super):
            return _get_super_attribute(frame, owner, name)
        return _get_constant_attribute(frame, owner, name)
    except _NeedsHost:
        if isinstance(owner, Super):
            raise Unstageable(_OBJECT_REASON, needs_whole_function=True) from None
        if is_called:
            return BoundMethod(owner, name)
        access = Access.PURE if isinstance(owner, StagedValue) else Access.KEEPS
        return session.host.emit_call(getattr, [owner, name], title=f".{name}", reason=_OBJECT_REASON, access=access)


def _get_value_attribute(frame: Frame, owner: StagedValue, name: str, is_called: bool) -> Any:
    is_tensor = not (owner.object_type or owner.holder)
    if is_tensor and not owner.may_be_object and (name == "name" or (name[0].isupper() and name != "T")):
        frame.session.emitter.get_blob(owner)
        return getattr(owner, name)  # Caffe2's form of an operator
    if is_called:
        return BoundMethod(owner, name)
    item = numpy.get_attribute(frame.session, owner, name) if is_tensor else MISSING
    if item is MISSING:
        raise _NeedsHost
    return item


def _get_instance_attribute(frame: Frame, instance: Instance, name: str) -> Any:
    heap, owner_type = frame.session.heap, instance.holder.object_type
    if name == "__class__":
        return owner_type
    if name == "__dict__":
        return get_attribute_dict(frame, instance)
    attribute = _find_class_attribute(frame, owner_type.__mro__, name)
    is_in_class = attribute is not MISSING and not isinstance(attribute, types.MemberDescriptorType)
    is_data_descriptor = isinstance(attribute, property) or (
        isinstance(attribute, Instance) and find_special_method(frame, attribute, "__set__") is not None
    )
    if not is_data_descriptor and (item := heap.load_entry(instance.holder, name)) is not MISSING:
        slot = instance.holder.slots.get(name)
        if is_in_class and slot and slot.may_be_missing:
            raise _NeedsHost
        return item
    if is_in_class:
        return _bind_descriptor(frame, attribute, instance, owner_type)
    if fallback := find_special_method(frame, instance, "__getattr__"):
        return frame.stage_call(fallback, [name], {})
    raise AttributeError(f"{owner_type.__name__!r} object has no attribute {name!r}")


def get_attribute_dict(frame: Frame, instance: Instance) -> Any:
    """Return a copy of `vars(instance)`, which is valid until it is mutated."""
    heap = frame.session.heap
    attributes = heap.add_container(heap.read_items(instance))
    holder = heap.get_holder(attributes)
    if holder is None:
        raise Unstageable(f"it mutates the __dict__ of {instance.holder.label!r}", needs_whole_function=True)
    holder.is_read_only = True
    return attributes


def _get_super_attribute(frame: Frame, proxy: Super, name: str) -> Any:
    is_class = isinstance(proxy.instance, type)
    owner_type = proxy.instance if is_class else _get_type(proxy.instance)
    attribute = _find_class_attribute(
        frame, owner_type.__mro__[owner_type.__mro__.index(proxy.start_after) + 1 :], name
    )
    if attribute is MISSING:
        raise AttributeError(f"'super' object has no attribute {name!r}")
    if attribute is object.__init__:
        return _initialize_object
    return _bind_descriptor(frame, attribute, None if is_class else proxy.instance, owner_type)


@takes_staged_objects
def _initialize_object() -> None:
    """Do nothing, like `object.__init__`."""


def _get_constant_attribute(frame: Frame, owner: Any, name: str) -> Any:
    session, heap = frame.session, frame.session.heap
    if type(owner) in (list, dict, set) or hasattr(type(owner), "python_type"):
        if isinstance(owner, numpy.Range) and name in ("start", "stop", "step"):
            return getattr(owner, name)
        getattr(getattr(owner, "python_type", type(owner)), name)
        return BoundMethod(owner, name)
    if isinstance(owner, Closure | types.MethodType | functools.partial) and name != "__name__":
        raise _NeedsHost
    if isinstance(owner, types.ModuleType) and not is_library_module(owner.__name__, session.user_packages):
        item = heap.load_entry(heap.get_globals(vars(owner)), name)
        return getattr(owner, name) if item is MISSING else item
    owner_type = owner if isinstance(owner, type) else type(owner)
    is_class = isinstance(owner, type)
    is_type_metadata = is_class and name.startswith("__") and name != "__init__"
    if is_user_class(owner_type, session.user_packages) and not is_type_metadata:
        attribute = _find_class_attribute(frame, owner_type.__mro__, name)
        is_descriptor = isinstance(attribute, Closure | property | staticmethod | classmethod)
        is_class_variable = is_class and attribute is not MISSING and not issubclass(owner, enum.Enum)
        if (is_descriptor or is_class_variable) and not is_netbuilder_object(owner):
            return _bind_descriptor(frame, attribute, None if is_class else owner, owner_type)
    item = getattr(owner, name)
    if isinstance(owner, tuple | slice):
        return BoundMethod(owner, name) if isinstance(item, types.BuiltinMethodType) else heap.resolve_item(item)
    is_builder_attribute = is_netbuilder_object(item) and not isinstance(owner, types.ModuleType)
    if is_constant(item) or isinstance(item, BlobReference) or is_builder_attribute:
        return heap.resolve_item(item)
    if isinstance(owner, types.ModuleType) and name in vars(owner):
        return heap.load_entry(heap.get_globals(vars(owner)), name)
    if is_netbuilder_object(owner) or isinstance(item, tuple):
        return heap.adopt_object(item)
    return session.importer.import_object(item, name)


def has_attribute(frame: Frame, owner: Any, name: str) -> Any:
    """Return `hasattr(owner, name)` as a bool or a run-time value, or MISSING if it requires a host call."""
    if not isinstance(owner, Instance):
        is_immutable = is_constant(owner) and not isinstance(owner, type | types.ModuleType)
        return hasattr(owner, name) if is_immutable else MISSING
    attribute = _find_class_attribute(frame, owner.holder.object_type.__mro__, name)
    if isinstance(attribute, property) or find_special_method(frame, owner, "__getattr__"):
        return MISSING
    is_in_class = attribute is not MISSING and not isinstance(attribute, types.MemberDescriptorType)
    return is_in_class or frame.session.heap.test_presence(owner.holder, name)


def _find_holder_of_attributes(frame: Frame, owner: Any) -> Holder | None:
    session = frame.session
    if isinstance(owner, type) and is_user_class(owner, session.user_packages):
        return session.heap.get_class_holder(owner)
    if isinstance(owner, types.ModuleType) and not is_library_module(owner.__name__, session.user_packages):
        return session.heap.get_globals(vars(owner))
    return owner.holder if isinstance(owner, Instance) else None


def set_attribute(frame: Frame, owner: Any, name: str, item: Any) -> None:
    session, heap = frame.session, frame.session.heap
    if isinstance(owner, Instance):
        owner_type = owner.holder.object_type
        attribute = _find_class_attribute(frame, owner_type.__mro__, name)
        own_classes = [base for base in owner_type.__mro__ if base not in (object, types.SimpleNamespace)]
        if any("__setattr__" in vars(base) for base in own_classes):
            raise Unstageable(
                f"{owner_type.__name__} defines __setattr__", needs_whole_function=frame.definition is not None
            )
        if isinstance(attribute, property):
            frame.stage_call(session.importer.import_object(attribute.fset, name), [owner, item], {})
            return
        if isinstance(attribute, Instance) and (setter := find_special_method(frame, attribute, "__set__")):
            frame.stage_call(setter, [owner, item], {})
            return
        if not (owner_type.__dictoffset__ or isinstance(attribute, types.MemberDescriptorType)):
            raise AttributeError(f"{owner_type.__name__!r} object has no attribute {name!r}")
    if holder := _find_holder_of_attributes(frame, owner):
        if heap.resolve_item(heap.peek_entry(holder, name)) is not heap.resolve_item(item) or not isinstance(
            item, StagedValue | list
        ):
            heap.store_entry(holder, name, item)
    elif is_netbuilder_object(owner) and not isinstance(owner, StagedValue | Closure):
        builder_calls.set_builder_attribute(frame, owner, name, item)
    elif isinstance(owner, StagedValue) and (name == "writeable" or not owner.is_foreign):
        raise Unstageable(f"it assigns the attribute {name!r} of an array", needs_whole_function=True)
    else:
        session.host.emit_call(setattr, [owner, name, item], title=f".{name} =", reason=_OBJECT_REASON)


def construct_instance(frame: Frame, object_type: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Return a new instance of a class that the evaluator models, or else MISSING."""
    session, heap = frame.session, frame.session.heap
    if _is_plain_named_tuple(object_type):
        return object_type(*arguments, **keywords)
    if not is_modelled_class(object_type, session.user_packages) or inspect.isabstract(object_type):
        return MISSING
    initializer = _find_class_attribute(frame, object_type.__mro__, "__init__")
    is_generated = dataclasses.is_dataclass(object_type) and not isinstance(initializer, Closure)
    is_default = initializer in (object.__init__, types.SimpleNamespace.__init__) and not arguments
    if not (isinstance(initializer, Closure) or is_generated or is_default):
        return MISSING
    if session.node in session.decisions.host_nodes:
        return MISSING
    if isinstance(initializer, Closure) and initializer.definition.node in session.decisions.host_nodes:
        return MISSING
    if initializer is object.__init__ and keywords:
        return MISSING
    instance = heap.create_instance(object_type)
    if isinstance(initializer, Closure):
        frame.stage_call(initializer, [instance, *arguments], keywords)
    elif is_generated:
        _initialize_dataclass(frame, instance, arguments, keywords)
    else:
        for name, item in keywords.items():
            heap.store_entry(instance.holder, name, item)
    return instance


def _is_plain_named_tuple(object_type: type) -> bool:
    constructor = getattr(object_type, "__new__", None)
    return hasattr(object_type, "_fields") and getattr(constructor, "__module__", "").startswith("namedtuple_")


def _initialize_dataclass(
    frame: Frame, instance: Instance, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> None:
    session, object_type = frame.session, instance.holder.object_type
    bound_arguments = inspect.signature(object_type).bind(*arguments, **keywords).arguments
    fields = dataclasses.fields(object_type)
    if not bound_arguments.keys() <= {field.name for field in fields}:
        raise Unstageable(f"the dataclass {object_type.__name__} has an InitVar")
    for field in fields:
        if field.name in bound_arguments:
            item = bound_arguments[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            item = frame.stage_call(session.importer.import_object(field.default_factory, field.name), [], {})
        elif field.default is not dataclasses.MISSING:
            item = session.importer.import_object(field.default, field.name)
        else:
            continue
        session.heap.store_entry(instance.holder, field.name, item)
    if post_init := find_special_method(frame, instance, "__post_init__"):
        frame.stage_call(post_init, [], {})
