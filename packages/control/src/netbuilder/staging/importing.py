"""Importing existing Python objects into the evaluator, with a guard on each assumption about them."""

import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import re
import types
from typing import Any

import numpy as np

from netbuilder.core import BlobReference
from netbuilder.extend.operators import pack_scalars
from netbuilder.extend.runtime import is_numeric_array, is_scalar
from netbuilder.extend.values import ValueType, get_value_type

from .closures import Closure, find_definition
from .components import ImporterProtocol
from .decisions import Key, Representation
from .emitter import to_abstract_value
from .interface.accessors import MISSING, Accessor
from .interface.conversion import import_object, is_device_tensor
from .interface.proxy import Value
from .interface.recipes import SharedArray, SourceObject
from .interface.sources import Source
from .object_model import CELL_KEY, Holder, Instance, Slot, StagedValue, is_complex, is_structural_tuple
from .ownership import get_build_time_attributes, is_modelled_class, is_netbuilder_object, is_user_function
from .session import Session
from .versions import Version

MAX_STATIC_NUMBERS = 64  # a longer list of numbers is a run-time value
MAX_STATIC_ITEMS = 1024  # so is any longer container
MAX_FOLDED_ITEMS = 4 * MAX_STATIC_ITEMS  # the limit for a container that is computed at build time
_VALUE_TYPES = (
    *(str, bytes, int, complex, range, slice, frozenset, np.dtype, np.generic, types.EllipsisType),
    *(pathlib.PurePath, re.Pattern, decimal.Decimal, fractions.Fraction, datetime.date, datetime.timedelta),
)
_IDENTITY_TYPES = (
    *(types.NoneType, types.NotImplementedType, types.ModuleType, type, enum.Enum, np.ufunc, types.FunctionType),
    *(property, staticmethod, classmethod, functools.cached_property, type(np.sum), np.finfo, np.iinfo),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
)
_BOUND_BUILTIN_TYPES = (types.BuiltinFunctionType, types.MethodType, type(np.random.random))


def is_constant(value: Any) -> bool:
    """Return whether the evaluator can use `value` itself, because nothing changes it."""
    if isinstance(value, _BOUND_BUILTIN_TYPES):
        owner = getattr(value, "__self__", None)
        return is_constant(owner) or owner is np.random.random.__self__ or is_netbuilder_object(owner)  # type: ignore[attr-defined]
    if type(value).__name__ == "cython_function_or_method":  # each version of Cython has a type of its own
        return True
    return type(value) in (float, object) or isinstance(value, (*_VALUE_TYPES, *_IDENTITY_TYPES))


class Importer(ImporterProtocol):
    """Maps existing objects to constants, run-time inputs and holders."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_source: dict[Source, Any] = {}
        self._constant_scalars: set[Key] = set()
        self._by_identity: dict[int, tuple[Source, Any]] = {}
        self.sources_of_items: dict[int, tuple[Any, Source]] = {}  # for imported tuples, methods and the like, by id

    def find_imported(self, value: Any) -> Any:
        """Return what stands for the existing object `value`, or None if it has not been imported."""
        return self._by_identity.get(id(value), (None, None))[1]

    def import_object(self, value: Any, label: str) -> Any:
        """Import an object that a constant holds, such as the function of a property."""
        return self.import_source(self._session.sources.get_root(value, label))

    def import_child(self, parent: Source, accessor: Accessor, key: Any, label: str) -> Any:
        return self.import_source(self._session.sources.get_child(parent, accessor, key, label))

    def import_source(self, source: Source) -> Any:
        if source not in self._by_source:
            if id(source.value) in self._by_identity:
                earlier, self._by_source[source] = self._by_identity[id(source.value)]
                self._session.sources.guard_alias(source, earlier)
            else:
                self._by_source[source] = self._import_new_source(source)
        return self._by_source[source]

    def _import_new_source(self, source: Source) -> Any:
        session, value = self._session, source.value
        is_dynamic = source.path in session.decisions.dynamic_sources
        if value is MISSING:
            source.guard_identity()
            return MISSING
        if is_scalar(value):
            return self._import_scalar(source, is_dynamic or source.path in session.decisions.assigned_sources)
        if isinstance(value, Value) and value.blob_value is None:
            return self._import_proxy(source)
        if is_numeric_array(value) or isinstance(value, Value) or is_device_tensor(value):
            return self._register_identity(source, self._import_array(source))
        if isinstance(value, BlobReference):
            source.guard_identity()
            return session.emitter.get_named_value(value.name)
        if (function := self._import_callable(source)) is not None:
            self.sources_of_items[id(function)] = function, source
            return function
        if isinstance(value, _VALUE_TYPES) and not (is_dynamic and isinstance(value, str)):
            source.guard_equality()
            return value
        if is_constant(value) and not isinstance(value, str):
            comparison = "==" if isinstance(value, _BOUND_BUILTIN_TYPES) else "is"  # each lookup binds a method anew
            source.guard_type()
            source.add_guard(f"{{value}} {comparison} {{expected}}", value)
            return value
        if is_netbuilder_object(value):
            source.guard_identity()
            for name in get_build_time_attributes(value):
                child = session.sources.get_child(source, Accessor.FIELD, name, f"{source.label}.{name}")
                if is_scalar(child.value):
                    child.guard_equality()
                else:
                    child.guard_identity()
            return value
        source.guard_type()
        container = self._import_container(source, is_dynamic)
        return self._register_identity(source, self.import_opaque(source)) if container is None else container

    def _register_identity(self, source: Source, item: Any) -> Any:
        self._by_identity[id(source.value)] = source, item
        return item

    def _create_input(self, source: Source, abstract_value: Any, blob: str | None = None) -> StagedValue:
        emitter = self._session.emitter
        if blob is None or emitter.has_value(blob):
            blob = emitter.create_blob(source.label)
        emitter.versions[blob] = Version(blob, abstract_value=abstract_value, is_exact=True, input_source=source)
        value = emitter.get_value(blob)
        value.source, value.regions = source, ()
        self._session.interface.inputs[blob] = source.index
        return value

    def _import_scalar(self, source: Source, is_dynamic: bool) -> Any:
        session, value = self._session, source.value
        blob = session.find_linked_variable(source)
        is_argument = source.parent in (session.sources.arguments, session.sources.keywords)
        if not (blob or is_dynamic or (is_argument and isinstance(value, float | np.floating))):
            source.guard_equality()
            self._constant_scalars.add(source.path)
            return value
        source.guard_type()
        if type(value) is int:
            source.add_guard("is_scalar({value})")
        return self._create_input(source, to_abstract_value(value), blob)

    def _import_proxy(self, source: Source) -> StagedValue:
        """Import the variable of a run that is live or has not started."""
        session, proxy = self._session, source.value
        source.guard_identity()
        if session.has_own_workspace:
            value = self._create_input(source, to_abstract_value(proxy.peek_remote(required=True)))
            session.emitter.versions[value.name].is_exact = False
            return value
        value = session.emitter.get_named_value(proxy.name)
        version = session.emitter.peek_version(value)
        if version.abstract_value is None:
            version.abstract_value = proxy._abstract_value
        return value

    def _import_array(self, source: Source) -> StagedValue:
        session, array = self._session, source.value
        value_type = get_value_type(array if isinstance(array, np.ndarray) else import_object(array))
        source.guard_type()
        if isinstance(array, Value):
            source.add_guard("get_value_type({value}.blob_value) == {expected}", value_type)
        else:
            source.add_guard("{value}.dtype == {expected}", array.dtype)
            source.add_guard("{value}.ndim == {expected}", array.ndim)
        value = self._create_input(source, value_type, session.find_array_blob(source))
        session.emitter.versions[value.name].may_be_strided = (
            not isinstance(array, np.ndarray) or not array.flags.c_contiguous
        )
        value.shared = SharedArray([value.name], source.index)
        session.interface.arrays.append(value.shared)
        return value

    def import_opaque(self, source: Source) -> StagedValue:
        """Import an object on which every operation is a host call."""
        value = self._create_input(source, None)
        value.may_be_object = value.is_foreign = True
        value.object_type, value.is_complex = type(source.value), is_complex(source.value)
        return value

    def import_list(self, source: Source) -> StagedValue:
        """Import a list as a run-time value."""
        packed = pack_scalars(source.value)
        value_type = None
        if packed is not None and source.value:
            value_type = ValueType(type(packed), get_value_type(packed).layout.parts)
        value = self._create_input(source, value_type)
        self._session.emitter.versions[value.name].is_exact = False
        return value

    def _import_callable(self, source: Source) -> Any:
        session, value = self._session, source.value

        def import_member(name: str) -> Any:
            return self.import_child(source, Accessor.MEMBER, name, source.label)

        if getattr(type(value), "is_staged_function", False):
            source.guard_type()
            function = self.import_child(source, Accessor.FIELD, "__wrapped__", source.label)
            if isinstance(function, Closure):
                return function.copy_as_staged(SourceObject(source.index))
            return function
        if isinstance(value, types.FunctionType) and (
            is_user_function(value, session.user_packages) or session.is_entry(source)
        ):
            definition = find_definition(value)
            if definition is None:
                return None
            source.guard_type()
            source.add_guard("{value}.__code__ is {expected}", value.__code__)
            source.add_guard("{value}.__globals__ is {expected}", value.__globals__)
            return Closure.from_source(session, source, definition)
        if isinstance(value, types.MethodType) and not is_constant(value):
            source.guard_type()
            function = import_member("__func__")
            return types.MethodType(function, import_member("__self__")) if isinstance(function, Closure) else None
        if type(value) is functools.partial:
            source.guard_type()
            function = import_member("func")
            if callable(function):
                keywords = session.heap.read_items(import_member("keywords"))
                return functools.partial(function, *import_member("args"), **keywords)
        return None

    def _import_container(self, source: Source, is_dynamic: bool) -> Any:
        """Return what stands for a tuple, a list, a dict, a closure's cell or an instance; or else None."""
        session, value = self._session, source.value
        if is_structural_tuple(value):
            if len(value) > MAX_STATIC_ITEMS:
                return None
            source.add_guard("len({value}) == {expected}", len(value))
            items = [
                self.import_child(source, Accessor.INDEX, index, self._get_item_label(source, index))
                for index in range(len(value))
            ]
            result = tuple.__new__(type(value), items)
            self.sources_of_items[id(result)] = result, source
            return result
        is_container = type(value) in (list, dict) and source.path not in session.decisions.opaque_sources
        if not (is_container or type(value) is types.CellType or is_modelled_class(type(value), session.user_packages)):
            return None
        content = type(value)() if is_container else {}
        holder = Holder(source.path, source.label, type(value), content, source=source, is_loaded=False)
        session.heap.add_existing_holder(holder)
        session.sources.distinct[source] = None
        item: Any = content
        if not is_container:
            item = holder if type(value) is types.CellType else Instance(holder)
        self._register_identity(source, item)
        if is_container and source.path not in session.decisions.static_lists:
            is_numbers = type(value) is list and len(value) > 0 and is_scalar(value[0])
            is_long = len(value) > (MAX_STATIC_NUMBERS if is_numbers else MAX_STATIC_ITEMS)
            if is_long or (is_dynamic and is_numbers):
                session.containers.convert_container(
                    holder, Representation.ITEMS if is_numbers else Representation.OBJECT
                )
        return item

    def _get_item_label(self, source: Source, index: int) -> str:
        names = self._session.options.argument_names
        if source is self._session.sources.arguments and index < len(names):
            return names[index]
        return f"{source.label}[{index}]"

    def import_entry(self, holder: Holder, key: Any) -> Any:
        return self.import_source(self.get_entry_source(holder, key))

    def record_assignment(self, slot: Slot) -> None:
        """Record that the program assigns `slot`, so that its number is a run-time input and not a constant."""
        assert slot.holder.source
        session, path = self._session, (slot.holder.source.path, slot.holder.get_accessor(slot.key), slot.key)
        if path not in session.decisions.dynamic_sources:
            session.decisions.assigned_sources.add(path)
            if path in self._constant_scalars:
                session.request_restart()

    def get_entry_source(self, holder: Holder, key: Any) -> Source:
        assert holder.source
        label = holder.label if key is CELL_KEY else holder.get_label(key)
        return self._session.sources.get_child(holder.source, holder.get_accessor(key), key, label)

    def reimport_source(self, earlier: Source) -> Source:
        """Import the objects on the path of a source of an earlier attempt, and return the source of this one."""
        session = self._session
        if earlier.parent is None:
            if earlier.path in ("arguments", "keywords"):
                source = session.sources.arguments if earlier.path == "arguments" else session.sources.keywords
            elif isinstance(earlier.value, type):
                return session.heap.get_class_holder(earlier.value).source  # type: ignore[return-value]
            elif type(earlier.value) is dict and earlier.label == "globals":
                return session.heap.get_globals(earlier.value).source  # type: ignore[return-value]
            else:
                source = session.sources.get_root(earlier.value, earlier.label)
        else:
            assert earlier.accessor
            parent = self.reimport_source(earlier.parent)
            if earlier.accessor is Accessor.INDEX:
                parent.add_guard("len({value}) == {expected}", len(parent.value))
            source = session.sources.get_child(parent, earlier.accessor, earlier.key, earlier.label)
        self.import_source(source)
        return source
