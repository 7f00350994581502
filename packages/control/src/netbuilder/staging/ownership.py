"""Classifies code by its owner: the user's is staged, a library's runs as Python, and netbuilder's builds programs."""

import abc
import sys
import types
from collections.abc import Collection
from typing import Any, Generic, Protocol

from .markers import is_stand_in

# Bases that add no state and no behaviour that the evaluator would have to model.
_NEUTRAL_BASES = (object, abc.ABC, Generic, Protocol, types.SimpleNamespace)
_BUILDER_PACKAGES = ("netbuilder.", "google.protobuf", "google._upb")  # programs consist of their objects
_OPAQUE_METHODS = ("__getattribute__", "__del__", "__new__")
# Bits of `type.__flags__`.
_IMMUTABLE_TYPE_FLAG = 1 << 8
_HEAP_TYPE_FLAG = 1 << 9


def get_type_module(object_type: type) -> str:
    """Return the module name of `object_type`. For the types of Cython functions, `__module__` is a descriptor."""
    return object_type.__module__ if isinstance(object_type.__module__, str) else "builtins"


def get_function_module(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return get_type_module(owner if isinstance(owner, type) else type(owner))
    module = getattr(function, "__module__", None)
    return module if isinstance(module, str) else get_type_module(getattr(function, "__objclass__", type(function)))


def is_library_module(module_name: str, user_packages: Collection[str] = ()) -> bool:
    """Return whether a module is installed code, as opposed to the user's own notebook, script or package."""
    package = module_name.partition(".")[0]
    if package == "__main__" or package in user_packages:
        return False
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return package in sys.stdlib_module_names or package == "netbuilder" or "-packages" in path


def is_user_function(function: Any, user_packages: Collection[str] = ()) -> bool:
    if not isinstance(function, types.FunctionType):
        return False
    return not is_library_module(function.__globals__.get("__name__", "__main__"), user_packages)


def is_user_class(object_type: type, user_packages: Collection[str] = ()) -> bool:
    if object_type.__flags__ & (_HEAP_TYPE_FLAG | _IMMUTABLE_TYPE_FLAG) != _HEAP_TYPE_FLAG:  # not a `class` statement
        return False
    module_name = get_type_module(object_type)
    if module_name == "builtins":  # `exec` defined the class in globals without a `__name__`
        return not issubclass(object_type, BaseException)
    return not is_library_module(module_name, user_packages)


def is_modelled_class(object_type: type, user_packages: Collection[str] = ()) -> bool:
    """Return whether the evaluator can stand in for the instances of `object_type`."""
    if type(object_type) not in (type, abc.ABCMeta, type(Protocol)) or object_type is object:
        return False
    own_classes = [base for base in object_type.__mro__ if base not in _NEUTRAL_BASES]
    return all(
        is_user_class(base, user_packages) and not any(name in vars(base) for name in _OPAQUE_METHODS)
        for base in own_classes
    )


def is_netbuilder_module(module_name: str) -> bool:
    return module_name.startswith(_BUILDER_PACKAGES)


def is_netbuilder_class(object_type: type) -> bool:
    return any(is_netbuilder_module(get_type_module(base)) for base in object_type.__mro__)


def is_netbuilder_object(value: Any) -> bool:
    """Return whether `value` is one of the objects with which programs are built, such as a net or an optimizer."""
    return is_netbuilder_class(type(value))


def is_netbuilder_function(function: Any) -> bool:
    """Return whether `function` is a function, a class or a bound method of netbuilder or of a plugin."""
    if isinstance(function, type):
        return is_netbuilder_class(function)
    is_method = is_netbuilder_object(getattr(function, "__self__", None))
    return is_method or is_netbuilder_module(get_function_module(function))


def is_build_time_object(value: Any) -> bool:
    """Return whether `value` is a netbuilder object, other than the evaluator's representation of a user's value."""
    return is_netbuilder_object(value) and not is_stand_in(value)


def get_build_time_attributes(value: Any) -> Collection[str]:
    """Return the attributes of one of netbuilder's objects whose values become a part of the program."""
    return value.list_build_time_attributes() if hasattr(type(value), "list_build_time_attributes") else ()
