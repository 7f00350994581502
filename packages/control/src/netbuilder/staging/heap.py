"""The heap: loads and stores of variables, attributes and items, on the build-time model of Python's objects."""

import types
from typing import Any

import numpy as np

from netbuilder.core import BlobReference
from netbuilder.extend.runtime import is_numeric_array, is_scalar

from . import promotion
from .components import HeapProtocol
from .decisions import Key, Representation, SlotKey
from .emitter import AliasEdge, is_numeric, to_abstract_value, widen_to_type
from .errors import Unstageable
from .interface.accessors import MISSING
from .interface.proxy import Value
from .interface.recipes import SourceObject
from .object_model import (
    LENGTH_KEY,
    UNREAD,
    Holder,
    Instance,
    Optional,
    Slot,
    StagedValue,
    Undetermined,
    is_structural_tuple,
)
from .session import Session
from .versions import Version


class Heap(HeapProtocol):
    """The modelled objects of one attempt, with the operations on their entries."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.holders: dict[Key, Holder] = {}
        self._by_content: dict[int, Holder] = {}
        self._slots_by_blob: dict[str, Slot] = {}

    # Objects

    def add_existing_holder(self, holder: Holder) -> Holder:
        assert holder.source
        holder.recipe = SourceObject(holder.source.index)
        self._session.decisions.sources[holder.key] = holder.source
        self.holders[holder.key] = self._by_content[id(holder.content)] = holder
        return holder

    def _get_root_holder(self, value: Any, label: str, object_type: type) -> Holder:
        source = self._session.sources.get_root(value, label)
        holder = self.holders.get(source.path)
        return holder or self.add_existing_holder(
            Holder(source.path, label, object_type, {}, source=source, is_loaded=False)
        )

    def get_globals(self, namespace: dict[str, Any]) -> Holder:
        return self._get_root_holder(namespace, "globals", types.ModuleType)

    def get_class_holder(self, object_type: type) -> Holder:
        return self._get_root_holder(object_type, object_type.__name__, type)

    def create_holder(
        self, object_type: type, content: Any, label: str, key: Key | None = None, may_convert: bool = True
    ) -> Holder:
        session = self._session
        holder = Holder(
            key or session.make_key(object_type), label, object_type, content, tuple(session.emitter.regions)
        )
        self.holders[holder.key] = self._by_content[id(content)] = holder
        if may_convert and holder.key in session.decisions.host_objects:
            session.containers.convert_container(holder, Representation.OBJECT)
        elif holder.key in session.decisions.escaping_objects:
            session.publisher.mark_escaped(holder)
        return holder

    def create_cell(self, name: str, key: Key | None = None) -> Holder:
        return self.create_holder(types.CellType, {}, name, key)

    def create_instance(self, object_type: type) -> Instance:
        return Instance(self.create_holder(object_type, {}, object_type.__name__.lower()))

    def add_container(self, container: Any) -> Any:
        """Return what stands for a list, dict or set that the evaluator has just created."""
        for item in container.values() if isinstance(container, dict) else container:
            if isinstance(item, StagedValue):
                item.reference_count += 1
        self.create_holder(type(container), container, type(container).__name__)
        return self.resolve_item(container)

    def adopt_object(self, item: Any) -> Any:
        """Return what stands for a new object that code outside the evaluator has returned at build time."""
        if is_numeric_array(item):
            return self._session.emitter.emit_array(item)
        if is_structural_tuple(item):
            return tuple.__new__(type(item), [self.adopt_object(element) for element in item])
        if type(item) in (list, dict, set) and id(item) not in self._by_content:
            if type(item) is dict:
                return self.add_container({key: self.adopt_object(value) for key, value in item.items()})
            return self.add_container(
                item.copy() if type(item) is set else [self.adopt_object(element) for element in item]
            )
        return self.resolve_item(item)

    def get_holder(self, item: Any) -> Holder | None:
        if type(item) in (list, dict, set):
            return self._by_content.get(id(item))
        return item.holder if isinstance(item, Instance) else None

    def find_holder(self, key: Key) -> Holder | None:
        """Return the holder that an earlier attempt knew as `key`, if it exists in this one."""
        earlier_source = self._session.decisions.sources.get(key)
        if key not in self.holders and earlier_source:
            self._session.importer.reimport_source(earlier_source)
        return self.holders.get(key)

    def resolve_item(self, item: Any) -> Any:
        """Return `item`, or the run-time value that stands for it."""
        if type(item) in (list, dict, set):
            holder = self._by_content.get(id(item))
            return holder.replacement if holder and holder.replacement is not None else item
        if not isinstance(item, BlobReference):
            return item
        emitter = self._session.emitter
        if isinstance(item, StagedValue) and item.emitter is emitter:
            is_replaced = item.holder is not None and item.holder.replacement is not None
            return item.holder.replacement if is_replaced else item  # type: ignore[union-attr]
        if isinstance(item, Value) and item.blob_value is not None:
            return self._session.importer.import_object(item, item.name)
        return emitter.get_named_value(item.name)

    def count_shared_regions(self, holder: Holder) -> int:
        """Return how many of the open regions were open when `holder` was created."""
        return sum(region in holder.regions for region in self._session.emitter.regions)

    # Loads

    def peek_entry(self, holder: Holder, key: Any) -> Any:
        """Return the content of an entry, without the effects of a read by staged code."""
        if holder.object_type is list:
            self.load_keys(holder)
            return holder.content[key] if key < len(holder.content) else MISSING
        return holder.content.get(key, MISSING if holder.is_loaded else UNREAD)

    def import_entry(self, holder: Holder, key: Any) -> Any:
        session = self._session
        if (holder.key, key) in session.decisions.carried_slots:
            item = self._import_carried(holder.get_slot(key))
        else:
            item = session.importer.import_entry(holder, key)
        holder.content[key] = item
        return item

    def _import_carried(self, slot: Slot) -> StagedValue:
        """Load a slot into its storage blob at the start of the run, for a program that the run executes repeatedly."""
        session, emitter = self._session, self._session.emitter
        source = session.importer.get_entry_source(slot.holder, slot.key)
        storage_blob = self.get_storage_blob(slot)
        session.interface.inputs[storage_blob] = source.index
        session.interface.carried_blobs.add(storage_blob)
        is_tensor = is_scalar(source.value) or is_numeric_array(source.value)
        emitter.versions[storage_blob] = Version(
            storage_blob, abstract_value=widen_to_type(to_abstract_value(source.value)) if is_tensor else None
        )
        value = emitter.get_value(storage_blob)
        value.regions = ()
        value.may_be_object = not is_tensor
        value.is_foreign = not is_scalar(source.value)
        slot.is_storage_current = True
        return value

    def load_entry(self, holder: Holder, key: Any) -> Any:
        """Return the value of an entry, or MISSING."""
        session, slot = self._session, holder.slots.get(key)
        self._record_read(holder, key)
        item = self.peek_entry(holder, key)
        if slot:
            for open_promotion in reversed(slot.promotions):
                if open_promotion.is_assigned:
                    break
                open_promotion.is_read = True
            if isinstance(item, Undetermined):
                item = promotion.choose_layout(session, slot, item.candidates)
            elif (
                type(item) is float
                and slot.is_storage_current
                and session.emitter.regions
                and session.is_variable(slot)
            ):
                return session.emitter.get_value(
                    self.get_storage_blob(slot)
                )  # so that feeding the blob affects a running loop
        return self.resolve_item(self.import_entry(holder, key) if item is UNREAD else item)

    def _record_read(self, holder: Holder, key: Any) -> None:
        holder.is_touched = True
        holder.read_at[key] = len(self._session.interface.calls)
        if holder.is_superseded:
            promotion.box_slots(self._session, holder.merged_into)

    def test_presence(self, holder: Holder, key: Any) -> Any:
        """Return whether the entry exists, as a bool or as a run-time value."""
        item, slot = self.load_entry(holder, key), holder.slots.get(key)
        emitter = self._session.emitter
        if isinstance(item, StagedValue) and item.may_be_unset:
            return emitter.emit("PyIsSet", [item])
        if slot and slot.may_be_missing and item is not MISSING:
            return emitter.emit("PyIsSet", [emitter.get_value(slot.flag_blob or self.get_storage_blob(slot))])
        return item is not MISSING

    def load_keys(self, holder: Holder) -> None:
        """Give `holder` an entry for each key of the existing object, in its order."""
        if holder.is_loaded:
            return
        assert holder.source
        source = holder.source
        holder.is_loaded = holder.is_touched = True
        if holder.object_type is list:
            source.add_guard("len({value}) == {expected}", len(source.value))
            holder.content.extend([UNREAD] * len(source.value))
            return
        is_dict = holder.object_type is dict
        keys = list(source.value if is_dict else getattr(source.value, "__dict__", ()))
        if is_dict or hasattr(source.value, "__dict__"):
            source.add_guard("list({value}) == {expected}" if is_dict else "list({value}.__dict__) == {expected}", keys)
        if not is_dict:
            members = (name for base in holder.object_type.__mro__ for name in vars(base).get("__slots__", ()))
            keys = [*(name for name in members if not name.startswith("__")), *keys]
        loaded_entries = holder.content.copy()
        holder.content.clear()
        holder.content.update(dict.fromkeys(keys, UNREAD) | loaded_entries)

    def read_length(self, holder: Holder) -> int:
        if holder.object_type is not list:
            return len(self.read_keys(holder))
        self.load_keys(holder)
        self._record_read(holder, LENGTH_KEY)
        return len(holder.content)

    def read_keys(self, holder: Holder) -> list[Any]:
        """Return the indices of a list, the keys of a dict or the attribute names of an instance."""
        self.load_keys(holder)
        self._record_read(holder, LENGTH_KEY)
        if holder.object_type is list:
            return list(range(len(holder.content)))
        if any(slot.may_be_missing for slot in holder.slots.values()):
            for key in list(holder.content):
                self.load_entry(holder, key)
            if holder.object_type is dict:
                self._session.containers.restart_with_host_object(holder)
            raise Unstageable(f"the set of attributes of {holder.label!r} depends on run-time control flow")
        return [key for key, item in holder.content.items() if item is not MISSING]

    def read_items(self, container: Any) -> Any:
        """Return a new list or dict with the current items of `container`, which may also be a tuple or a set."""
        holder = self.get_holder(container)
        if holder is None or holder.object_type is set:
            if isinstance(container, dict):
                return {key: self.resolve_item(item) for key, item in container.items()}
            return container if isinstance(container, set) else [self.resolve_item(item) for item in container]
        items = {key: self.load_entry(holder, key) for key in self.read_keys(holder)}
        if holder.object_type is list:
            return list(items.values())
        return {key: item for key, item in items.items() if item is not MISSING}

    def read_nested(self, item: Any) -> Any:
        """Return a copy of `item` that code outside the evaluator can read, through lists, tuples and dicts."""
        item = self.resolve_item(item)
        if isinstance(item, Optional):
            return self.read_nested(self.unwrap_optional(item))
        if type(item) is dict:
            return {key: self.read_nested(value) for key, value in self.read_items(item).items()}
        if type(item) is list:
            return [self.read_nested(element) for element in self.read_items(item)]
        if is_structural_tuple(item):
            return tuple.__new__(type(item), [self.read_nested(element) for element in item])
        return item

    def unwrap_optional(self, item: Any) -> Any:
        """Return the content of an `Optional`, with a run-time check that it is not None. Resolve any other `item`."""
        if isinstance(item, Optional):
            self._session.emitter.emit_effect("PyRequireObject", [item.flag])
            item = item.item
        return self.resolve_item(item)

    # Stores

    def get_storage_blob(self, slot: Slot) -> str:
        if slot.storage_blob is None:
            slot.storage_blob = self._session.create_storage_blob(slot)
            self._slots_by_blob[slot.storage_blob] = slot
        return slot.storage_blob

    def bind_blob(self, slot: Slot) -> None:
        """Give a variable that is not bound the value of the workspace's blob of its name."""
        self.set_content(slot, self._session.emitter.get_named_value(self.get_storage_blob(slot)))
        slot.is_storage_current = True
        self._session.publisher.select_recipe(slot, None)

    def add_leaf_blob(self, slot: Slot) -> str:
        storage_blob = self._session.emitter.create_blob(slot.label)
        self._slots_by_blob[storage_blob] = slot
        return storage_blob

    def get_slot_key_of_blob(self, blob: str) -> SlotKey | None:
        slot = self._slots_by_blob.get(blob)
        return slot.slot_key if slot else None

    def store_entry(self, holder: Holder, key: Any, item: Any) -> None:
        """Assign an entry, or delete it if `item` is MISSING."""
        session, slot, item = self._session, holder.get_slot(key), self.resolve_item(item)
        self._check_store(slot, item)
        self._count_reference(slot, item)
        if slot.promotions and slot.promotions[-1].region is session.emitter.regions[-1]:
            item = slot.promotions[-1].store_item(item)
        elif holder.recipe:
            item = self.store_with_write_back(slot, item)
        else:
            slot.is_storage_current = False
        self.set_content(slot, item)
        slot.may_be_missing = False
        if slot.promotions and not slot.promotions[-1].region.tracks_exits:
            slot.promotions[-1].record_exit()
        if holder.merged_into:
            promotion.refresh_merged_slots(session, holder)

    def set_content(self, slot: Slot, item: Any) -> None:
        holder, key = slot.holder, slot.key
        holder.is_touched = True
        if holder.object_type is not list:
            holder.content[key] = item
        elif item is MISSING:
            del holder.content[key:]
        else:
            holder.content[key : key + 1] = [item]

    def _check_store(self, slot: Slot, item: Any) -> None:
        """Record the decisions that the store needs. If there are new ones, this attempt is discarded."""
        session, holder = self._session, slot.holder
        decisions = session.decisions
        if holder.is_read_only:
            session.containers.restart_with_host_object(holder)
        promoted_in = [open_promotion.region for open_promotion in slot.promotions]
        for region in session.emitter.regions[self.count_shared_regions(holder) :]:
            if region not in promoted_in:
                decisions.promotions[region.key][slot.slot_key] = None
                session.request_restart()
        if holder.source and not session.runs_repeatedly:
            session.importer.record_assignment(slot)
        if session.runs_repeatedly and holder.source:
            if not is_numeric(item):
                raise Unstageable(f"{slot.label!r} holds an object that must persist between executions of the program")
            if slot.slot_key not in decisions.carried_slots:
                decisions.carried_slots.add(slot.slot_key)
                session.request_restart()
        is_created_in_loop = session.runs_repeatedly or any(region.is_loop for region in holder.regions)
        if holder.is_retained and is_created_in_loop and holder.object_type in (list, dict):
            decisions.host_objects.add(holder.key)
            session.request_restart()

    def _count_reference(self, slot: Slot, item: Any) -> None:
        if isinstance(item, StagedValue):
            item.reference_count += 1
        elif isinstance(item, tuple):
            for element in item:
                self._count_reference(slot, element)
        if holder := self.get_holder(item):
            holder.reference_count += 1
            holder.visible_reference_count += slot.holder.recipe is not None
            if holder.reference_count == 1 and holder.source is None:
                holder.label = slot.label

    def store_with_write_back(self, slot: Slot, item: Any, copies_arrays: bool = False) -> Any:
        """Emit what the write-back of `slot` needs, and put a number or a new array in its storage blob.

        An array that has an identity of its own is stored only if `copies_arrays`. Return the slot's content.
        """
        session, emitter = self._session, self._session.emitter
        publisher = session.publisher
        is_visible = slot.holder.recipe is not None
        is_reference = isinstance(item, StagedValue) and item.holder is None and publisher.has_identity(item)
        is_view = is_reference and item.view is not None
        is_republished = is_visible and is_reference
        slot.is_storage_current = is_numeric(item) and (copies_arrays or is_view or not is_reference)
        recipe = publisher.build_recipe(item) if is_visible and (is_reference or not slot.is_storage_current) else None
        if slot.is_storage_current:
            storage_blob = self.get_storage_blob(slot)
            if isinstance(item, StagedValue):
                emitter.store_value(storage_blob, item, AliasEdge(slot.slot_key, is_republished), item.may_be_unset)
                if emitter.is_array(item) is False and item.object_type is None:
                    item = self._copy_traits(item, emitter.get_value(storage_blob))
            else:
                emitter.release_blob(storage_blob)
                emitter.emit_constant(item, storage_blob)
        elif is_reference and session.is_variable(slot) and emitter.regions and not emitter.regions[-1].is_loop:
            publisher.mirror_in_storage_blob(slot, item)
        if is_visible:
            publisher.select_recipe(slot, recipe)
        return item

    @staticmethod
    def _copy_traits(value: StagedValue, copy: StagedValue) -> StagedValue:
        copy.may_be_object, copy.is_foreign, copy.is_complex = value.may_be_object, value.is_foreign, value.is_complex
        return copy


def is_static_key(key: Any) -> bool:
    """Return whether the evaluator can use `key` in a dict or a set, with Python's own hash and equality."""
    if isinstance(key, tuple | frozenset):
        return all(map(is_static_key, key))
    return (
        key is None
        or isinstance(key, str | bytes | int | float | np.generic | type)
        or hasattr(type(key), "_member_map_")
    )
