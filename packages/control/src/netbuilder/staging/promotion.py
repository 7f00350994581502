"""Promotion: a slot that a region assigns is stored in blobs, so that it has one location on every path."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from netbuilder.extend.runtime import is_scalar

from .decisions import SlotKey
from .emitter import AliasEdge, is_numeric, iterate_values, widen_to_type
from .errors import Unstageable
from .interface.accessors import MISSING
from .layouts import Fixed, Layout, Leaf
from .object_model import UNREAD, Holder, Optional, Slot, StagedValue, Undetermined
from .session import Session
from .structures import (
    Mismatch,
    flatten_item,
    has_same_items,
    infer_structure,
    iterate_parts,
    unflatten_item,
)
from .versions import Region


class _State(NamedTuple):
    """A slot at one point of a region."""

    item: Any
    is_in_blobs: bool  # its blobs hold `item`, or are unset because it is missing
    may_be_missing: bool
    is_assigned: bool


class Promotion:
    """Tracks one slot through one region, and merges its values at the loop header and at the exits."""

    def __init__(self, session: Session, slot: Slot, region: Region) -> None:
        self._session = session
        self.slot = slot
        self.region = region
        self._layout = session.decisions.layouts.get(slot.slot_key, Layout())
        self.is_assigned = False  # on every path so far
        self.is_read = False  # with the value that it had at the start of the region, or of the iteration
        self._exits: list[_State] = []

    # Before, at the start and after the end of the region

    def write_initial_value(self) -> None:
        """Write the value that the slot has before the region to its blobs."""
        session, slot, heap = self._session, self.slot, self._session.heap
        item = heap.peek_entry(slot.holder, slot.key)
        if item is UNREAD and (slot.slot_key in session.decisions.initialized_slots or session.runs_repeatedly):
            item = heap.import_entry(slot.holder, slot.key)
        item = heap.resolve_item(item)
        if not slot.promotions and self._layout.structure is None and _has_origin(item):
            self._layout = dataclasses.replace(self._layout, tracks_origins=True)
            session.decisions.layouts[slot.slot_key] = self._layout
        if slot.is_storage_current and self._layout.structure is None:
            self._write_origin(heap.get_storage_blob(slot), item)
        if not slot.is_storage_current:
            slot.is_storage_current = self._write_item(item, is_initial=True)
            if not (slot.is_storage_current or slot.promotions):
                self._unset_blobs()
        is_missing = item is MISSING
        self._entry = _State(item, slot.is_storage_current, slot.may_be_missing or is_missing, False)
        for blob in [*self._list_blobs(), *filter(None, map(self._get_origin_blob, self._list_blobs()))]:
            self.region.storage_blobs.add(blob)
            session.emitter.release_blob(blob)
            if version := session.emitter.versions.get(blob):
                version.abstract_value = widen_to_type(version.abstract_value)
        slot.promotions.append(self)
        session.promoted_slots.add(slot.slot_key)

    def enter_region(self) -> None:
        self._header = (
            self._merge_states([self._entry]) if self.region.is_loop or is_numeric(self._entry.item) else self._entry
        )
        if self._header.item is UNREAD:
            self._header = self._header._replace(item=Undetermined([UNREAD]))
        self._restore_state(self._header)

    def record_exit(self) -> None:
        """Record that the run may leave the region here."""
        self._exits.append(self._get_state())

    def record_back_edge(self) -> None:
        """Record the back edge of a loop. The loop header must have been staged for the current value."""
        state = self._get_state()
        is_covered = state.item is self._header.item or (
            state.is_in_blobs and self._header.is_in_blobs and self._is_merged
        )
        if self.is_read and not is_covered:
            choose_layout(self._session, self.slot, _list_candidates([self._entry, state]))

    def exit_region(self) -> None:
        slot = self.slot
        slot.promotions.remove(self)
        exits = self._exits or [self._entry]
        if all(state.item is self._header.item for state in exits) and not self._is_merged:
            merged = self._entry
        else:
            merged = self._merge_states(exits)
        self._restore_state(merged)
        if slot.promotions and all(state.is_assigned for state in exits):
            slot.promotions[-1].is_assigned = True
        if slot.promotions and not slot.promotions[-1].region.tracks_exits:
            slot.promotions[-1].record_exit()

    @property
    def _is_merged(self) -> bool:
        return self._header.item is not self._entry.item and not isinstance(self._header.item, Undetermined)

    def _get_state(self) -> _State:
        slot = self.slot
        inner = slot.promotions[slot.promotions.index(self) :] if self in slot.promotions else [self]
        item = self._session.heap.peek_entry(slot.holder, slot.key)
        is_missing = item is MISSING
        return _State(
            item, slot.is_storage_current, slot.may_be_missing or is_missing, any(x.is_assigned for x in inner)
        )

    def _restore_state(self, state: _State) -> None:
        self._session.heap.set_content(self.slot, state.item)
        self.slot.is_storage_current, self.slot.may_be_missing = state.is_in_blobs, state.may_be_missing

    def _merge_states(self, states: Sequence[_State]) -> _State:
        may_be_missing = any(state.may_be_missing for state in states)
        if all(state.is_in_blobs for state in states):
            item = self._read_blobs()
            if item is not None:
                return _State(item, True, may_be_missing, False)
        if len(states) == 1 and states[0] is self._entry and not states[0].is_in_blobs:
            return states[0]
        return _State(Undetermined(_list_candidates(states)), False, may_be_missing, False)

    # The blobs

    def _list_blobs(self) -> list[str]:
        slot, heap, structure = self.slot, self._session.heap, self._layout.structure
        if structure is None:
            return [heap.get_storage_blob(slot)]
        if slot.flag_blob is None:
            slot.leaf_blobs = [heap.add_leaf_blob(slot) for part in iterate_parts(structure) if isinstance(part, Leaf)]
            slot.flag_blob = heap.add_leaf_blob(slot)
        return [*slot.leaf_blobs, slot.flag_blob]

    def _get_origin_blob(self, storage_blob: str) -> str | None:
        slot = self.slot
        if (
            self._layout.tracks_origins
            and not self._layout.is_boxed
            and storage_blob not in (slot.flag_blob, *slot.origin_blobs)
        ):
            slot.origin_blobs[storage_blob] = self._session.emitter.create_blob("origin")
            if self._layout.writes_through:
                self._session.publisher.add_moving_blob(storage_blob, slot.origin_blobs[storage_blob])
        return slot.origin_blobs.get(storage_blob)

    def _write_origin(self, storage_blob: str, item: Any) -> None:
        emitter = self._session.emitter
        if origin_blob := self._get_origin_blob(storage_blob):
            origin = self._session.publisher.get_origin(item, storage_blob)
            if isinstance(origin, int):
                emitter.release_blob(origin_blob)
                emitter.emit("PySelector", [], origin_blob, index=origin)
            elif emitter.get_blob(origin) != origin_blob:
                emitter.release_blob(origin_blob)
                emitter.emit("PyAssign", [origin], origin_blob)

    def _unset_blobs(self) -> None:
        emitter = self._session.emitter
        for blob in self._list_blobs():
            self._write_origin(blob, None)
            emitter.release_blob(blob)
            emitter.emit("Unset", [], blob)

    def _read_blobs(self) -> Any:
        """Return the content that the blobs stand for, or None if its fixed parts are not known."""
        session, slot, layout = self._session, self.slot, self._layout
        values = []
        for blob in self._list_blobs():
            session.emitter.release_blob(blob)
            value = session.emitter.get_value(blob)
            value.may_be_object = layout.may_be_object or layout.is_boxed
            value.is_foreign = layout.is_foreign or layout.is_boxed
            value.reference_count = 1
            value.is_boxed = layout.is_boxed
            value.merged_slot = None if layout.is_boxed else slot.slot_key
            if origin_blob := self._get_origin_blob(blob):
                session.emitter.release_blob(origin_blob)
                value.origin = session.emitter.get_value(origin_blob)
            values.append(value)
        if layout.structure is None:
            return values[0]
        fixed = [part.constant for part in iterate_parts(layout.structure) if isinstance(part, Fixed)]
        if slot.fixed_items is None and all(fixed):
            slot.fixed_items = [constant[0] for constant in fixed if constant]
        if slot.fixed_items is None:
            return None
        slot.tree_holders = []
        item = unflatten_item(session, layout.structure, iter(values), iter(slot.fixed_items), slot.tree_holders)
        for holder in slot.tree_holders:
            holder.merged_into.append(slot)
            holder.reference_count += 1
        values[-1].may_be_object = False
        return Optional(values[-1], item) if layout.may_be_none else item

    def store_item(self, item: Any) -> Any:
        """Emit an assignment of `item` to the slot, and return its content."""
        session, slot, layout = self._session, self.slot, self._layout
        self.is_assigned = True
        if layout.structure is None and not layout.is_boxed and is_numeric(item):
            self._check_traits([item])
            self._write_origin(session.heap.get_storage_blob(slot), item)
            return session.heap.store_with_write_back(slot, item, layout.copies_arrays)
        slot.is_storage_current = self._write_item(item, is_initial=False)
        if slot.holder.recipe:
            is_tree = slot.is_storage_current and layout.structure and not (item is None or item is MISSING)
            if is_tree and not isinstance(item, Optional):
                session.publisher.select_recipe(slot, session.publisher.build_tree_recipe(slot, layout.structure))  # type: ignore[arg-type]
            else:
                is_in_storage = slot.is_storage_current and not layout.structure and item is not MISSING
                session.publisher.select_recipe(slot, None if is_in_storage else session.publisher.build_recipe(item))
        return item

    def _write_item(self, item: Any, is_initial: bool) -> bool:
        """Write `item` to the blobs, and return True; or return False if the layout does not cover it."""
        session, slot, layout, emitter = self._session, self.slot, self._layout, self._session.emitter
        if item is UNREAD or isinstance(item, Undetermined):
            return False
        if item is MISSING:
            self._unset_blobs()
            return True
        if layout.structure is not None:
            return self._write_structure(item)
        storage_blob = session.heap.get_storage_blob(slot)
        if layout.is_boxed and not (item is None or is_scalar(item)):
            session.host.box_item(item, storage_blob)
        elif is_numeric(item) or (item is None and (layout.may_be_object or layout.is_boxed)):
            self._check_traits([item])
            self._write_leaf(storage_blob, item)
            if is_initial and isinstance(item, StagedValue) and emitter.is_array(item) is not False:
                session.publisher.require_selector(slot)
        else:
            return False
        return True

    def _write_structure(self, item: Any) -> bool:
        session, slot, layout = self._session, self.slot, self._layout
        assert layout.structure is not None
        *leaf_blobs, flag_blob = self._list_blobs()
        if item is None and layout.may_be_none:
            self._unset_blobs()
            self._write_leaf(flag_blob, False)
            return True
        if isinstance(item, Optional) and not layout.may_be_none:
            return False
        try:
            parts = flatten_item(session, layout.structure, item.item if isinstance(item, Optional) else item)
        except Mismatch:
            return False
        if not has_same_items(slot.fixed_items or parts.fixed_items, parts.fixed_items):
            return False
        self._check_traits(parts.leaves)
        views = [leaf.view for leaf in parts.leaves if isinstance(leaf, StagedValue) and leaf.view]
        if slot.holder.recipe and any(_has_origin(view.root) for view in views):
            box_slots(session, [slot])  # a copy of the view would not share memory with its base afterwards
        slot.fixed_items, slot.tree_holders = parts.fixed_items, parts.holders
        for holder in parts.holders:
            if slot not in holder.merged_into:
                holder.merged_into.append(slot)
                slot.origins.append(holder)
        for storage_blob, leaf in zip(leaf_blobs, parts.leaves, strict=True):
            self._write_leaf(storage_blob, leaf, may_be_unset=isinstance(item, Optional))
        self._write_leaf(flag_blob, item.flag if isinstance(item, Optional) else True)
        return True

    def _write_leaf(self, storage_blob: str, item: Any, may_be_unset: bool = False) -> None:
        emitter = self._session.emitter
        self._write_origin(storage_blob, item)
        if isinstance(item, StagedValue):
            emitter.store_value(storage_blob, item, AliasEdge(self.slot.slot_key), may_be_unset or item.may_be_unset)
        else:
            emitter.release_blob(storage_blob)
            if item is None:
                emitter.emit_none(storage_blob)
            else:
                emitter.emit_constant(item, storage_blob)

    def _check_traits(self, items: Iterable[Any]) -> None:
        """Widen the layout if one of `items` may be an object, which a read of the blobs has to expect."""
        layout = widened = self._session.decisions.layouts.get(self.slot.slot_key, Layout())
        for item in items:
            if item is None or (isinstance(item, StagedValue) and item.may_be_object):
                widened = dataclasses.replace(widened, may_be_object=True)
            if isinstance(item, StagedValue) and item.is_foreign:
                widened = dataclasses.replace(widened, is_foreign=True)
            if isinstance(item, StagedValue) and item.is_boxed:
                widened = Layout(is_boxed=True)
                break
            if _has_origin(item):
                widened = dataclasses.replace(widened, tracks_origins=True)
        if widened != layout and not layout.is_boxed:
            self._session.decisions.layouts[self.slot.slot_key] = widened
            self._session.request_restart()


def _has_origin(item: Any) -> bool:
    return isinstance(item, StagedValue) and (item.shared is not None or item.origin is not None)


def _list_candidates(states: Iterable[_State]) -> list[Any]:
    candidates = []
    for state in states:
        candidates += state.item.candidates if isinstance(state.item, Undetermined) else [state.item]
    return candidates


def choose_layout(session: Session, slot: Slot, candidates: Sequence[Any]) -> Any:
    """Choose a layout for the next attempt that covers `candidates`. Return one of them for this attempt."""
    decisions, was_restart_requested = session.decisions, session.is_restart_requested
    session.request_restart()
    if any(item is UNREAD for item in candidates):
        decisions.initialized_slots.add(slot.slot_key)
        initial = session.importer.import_entry(slot.holder, slot.key)
        candidates = [initial if item is UNREAD else item for item in candidates]
        was_restart_requested = True
    items = [session.heap.resolve_item(item) for item in candidates if item is not MISSING]
    layout = decisions.layouts.get(slot.slot_key, Layout())
    widened = _widen_layout(session, layout, items) if items else layout
    if widened == layout and not was_restart_requested:
        if layout.is_boxed:
            session.is_restart_requested = False
            raise Unstageable(f"the value of {slot.label!r} depends on run-time control flow")
        widened = Layout(is_boxed=True)
    decisions.layouts[slot.slot_key] = widened
    return next((item for item in reversed(items) if item is not None), None if items else MISSING)


def _widen_layout(session: Session, layout: Layout, items: Sequence[Any]) -> Layout:
    if layout.is_boxed:
        return layout
    may_be_none = any(item is None or isinstance(item, Optional) for item in items)
    if layout.structure is None and all(item is None or is_numeric(item) for item in items):
        return dataclasses.replace(layout, copies_arrays=True, may_be_object=layout.may_be_object or may_be_none)
    present = [item.item if isinstance(item, Optional) else item for item in items if item is not None]
    try:
        structure = infer_structure(session, present, layout.structure) if present else layout.structure
    except Mismatch:
        return Layout(is_boxed=True)
    if isinstance(structure, Leaf):
        return Layout(is_boxed=True)
    may_be_object = layout.may_be_object or any(value.may_be_object for value in iterate_values(present))
    may_be_none |= layout.may_be_none
    return dataclasses.replace(layout, structure=structure, may_be_none=may_be_none, may_be_object=may_be_object)


def box_slots(session: Session, slots: Iterable[Slot | SlotKey]) -> None:
    """Make the next attempt keep the real Python objects in these slots, because their identity matters."""
    for slot in slots:
        session.decisions.layouts[slot.slot_key if isinstance(slot, Slot) else slot] = Layout(is_boxed=True)
    session.request_restart()


def refresh_merged_slots(session: Session, changed: Holder) -> None:
    """Update the slots whose blobs have copies of the items of `changed`."""
    heap = session.heap
    is_created_here = heap.count_shared_regions(changed) == len(session.emitter.regions)
    for slot in list(changed.merged_into):
        earlier = [holder for holder in slot.origins if holder not in slot.tree_holders]
        is_shared = changed not in slot.origins and any(x.source or x.visible_reference_count > 1 for x in earlier)
        if is_shared or not is_created_here or changed not in slot.tree_holders:
            box_slots(session, [slot])
            continue
        for holder in earlier if changed not in slot.origins else ():
            holder.is_superseded = True
        item = heap.peek_entry(slot.holder, slot.key)
        heap.store_entry(slot.holder, slot.key, item.item if isinstance(item, Optional) else item)


class ResultMerge:
    """The result of a function or of a conditional expression, which comes from one of several paths in `region`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._slot = session.heap.create_cell("result").get_slot("cell_contents")
        self._items: list[Any] = []
        self._promotion: Promotion | None = None

    def promote_result(self, region: Region) -> None:
        self._promotion = Promotion(self._session, self._slot, region)
        self._promotion.write_initial_value()

    def add_result(self, item: Any) -> None:
        assert self._promotion
        item = self._session.heap.resolve_item(item)
        self._items.append(item)
        self._session.heap.set_content(self._slot, self._promotion.store_item(item))
        self._promotion.record_exit()

    def get_result(self) -> Any:
        assert self._promotion
        if all(item is self._items[0] for item in self._items):
            return self._items[0] if self._items else None
        self._promotion._header = self._promotion._entry
        self._promotion.exit_region()
        return self._session.heap.load_entry(self._slot.holder, self._slot.key)
