"""Making staged values visible to Python code: the recipes for them, and the operators that those need."""

import functools
import operator
import types
from collections.abc import Iterator
from typing import Any

from netbuilder.extend.operators import build_index_key
from netbuilder.operators import Trait, find_operator, has_trait

from .closures import Closure
from .components import PublisherProtocol
from .emitter import AliasEdge, make_operator
from .interface.accessors import MISSING
from .interface.recipes import (
    DELETED,
    Allocation,
    BlobValue,
    Choice,
    Constant,
    Derived,
    Origin,
    Recipe,
    SharedArray,
    SharedList,
    SourceObject,
    StoredSlot,
    make_dict,
    make_list,
    make_tuple,
)
from .layouts import Leaf, Node, Structure
from .object_model import Holder, Optional, Slot, StagedValue, View, is_structural_tuple
from .operands import Operands
from .session import Session
from .versions import InsertionPoint


class Publisher(PublisherProtocol):
    """Creates the recipes for host calls and for write-back, and records which blobs they read."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._selections: list[tuple[InsertionPoint, Slot, int]] = []
        self._slots_with_selector: set[Slot] = set()
        # Where the run creates an object repeatedly, and whether it is already a run-time list there.
        self._creations: list[tuple[InsertionPoint, Holder, bool]] = []
        self._view_recipes: dict[StagedValue, tuple[Derived, tuple[Any, ...]]] = {}  # with the regions where valid
        self._storage_recipes: dict[tuple[Slot, bool], Recipe] = {}
        self._origins = session.interface.origins
        self._mirrors: list[tuple[InsertionPoint, Slot, StagedValue, Any]] = []
        self.retained_blobs: set[str] = set()  # blobs that a recipe reads

    def _retain_blob(self, blob: str) -> str:
        self.retained_blobs.add(blob)
        return blob

    # Arrays

    def has_identity(self, value: StagedValue) -> bool:
        """Return whether a slot that gets `value` must refer to an existing array, and not hold a value of its own."""
        emitter = self._session.emitter
        if value.view:
            return self._is_exact_view(value)
        if emitter.is_array(value) is False or not emitter.is_stable(value):
            return False
        is_temporary = (
            value.name in emitter.anonymous_blobs and value.name not in self.retained_blobs and not value.rebinding
        )
        is_known_elsewhere = value.shared or value.is_foreign or value.origin is not None
        return bool(is_known_elsewhere or not is_temporary or value.regions != tuple(emitter.regions))

    def _is_exact_view(self, value: StagedValue) -> bool:
        view = value.view
        if view is None:
            return self._session.emitter.is_stable(value)
        return (view.is_certain or view.op_type == "PyIndex") and self._is_exact_view(view.base)

    def pin_array(self, value: StagedValue) -> SharedArray:
        """Give a stable array an identity that lasts for the run."""
        if value.shared is None:
            value.shared = SharedArray([self._session.emitter.get_blob(value)], is_written=value.is_written)
            self._session.interface.arrays.append(value.shared)
        self._retain_blob(value.name)
        return value.shared

    def get_origin(self, item: Any, storage_blob: str) -> Any:
        """Return the index of `Origin` for `item`, which is stored in `storage_blob`: a number or a run-time value."""
        if not isinstance(item, StagedValue):
            return -1
        if item.origin is not None:
            return item.origin
        emitter = self._session.emitter
        if item.view or item.may_be_object or emitter.is_array(item) is False:
            return -1
        is_visible = item.name in self.retained_blobs and (item.name != storage_blob or item.reference_count > 1)
        if item.shared is None and is_visible and emitter.is_stable(item):
            self.pin_array(item)
        if item.shared is None:
            item.origin = emitter.emit_token(item) if item.creation_point else None
            return -1 if item.origin is None else item.origin
        if item.shared not in self._origins:
            self._origins.append(item.shared)
            self._retain_blob(item.shared.blobs[0])
        return self._origins.index(item.shared)

    def add_moving_blob(self, storage_blob: str, origin_blob: str) -> None:
        self._session.interface.moving_blobs[self._retain_blob(storage_blob)] = self._retain_blob(origin_blob)

    def _describe_storage_blob(self, slot: Slot, storage_blob: str) -> Recipe:
        recipe, origin_blob = BlobValue(self._retain_blob(storage_blob)), slot.origin_blobs.get(storage_blob)
        return Origin(BlobValue(self._retain_blob(origin_blob)), self._origins, recipe) if origin_blob else recipe

    def _describe_value(self, value: StagedValue, operands: Operands | None) -> Recipe:
        emitter = self._session.emitter
        if value.holder is not None:
            if operands and operands.is_read_only and value.holder.recipe is None:
                return operands.add_value(value)
            self.mark_escaped(value.holder, operands)
            if operands:
                operands.add_value(value)
            return value.holder.shared_list  # type: ignore[return-value]
        if operands and value.may_be_object:
            operands.reaches_objects = True
        if value.source and value.object_type:
            if operands:
                operands.add_value(value)
            return SourceObject(value.source.index)
        if value.view and (operands.pins_arrays if operands else self._is_exact_view(value)):
            return self._describe_view(value, value.view, operands)
        is_array = emitter.is_array(value) is not False and value.view is None
        if is_array and (value.shared or emitter.is_stable(value)) and (operands is None or operands.pins_arrays):
            if operands:
                operands.add_value(value)
            return self.pin_array(value)
        if operands:
            return operands.add_value(value)
        blob = emitter.get_blob(value)
        if not (emitter.is_stable(value) and blob in emitter.anonymous_blobs and not self._is_storage_blob(blob)):
            blob = emitter.create_blob("item")
            emitter.store_value(blob, value, AliasEdge(), may_be_unset=True)
        return BlobValue(self._retain_blob(blob))

    def _is_storage_blob(self, blob: str) -> bool:
        return self._session.heap.get_slot_key_of_blob(blob) is not None

    def _describe_view(self, value: StagedValue, view: View, operands: Operands | None) -> Recipe:
        """Return one recipe for all the uses of a view, so that they get one object."""
        emitter = self._session.emitter
        if operands and not emitter.is_stable(value):
            return self._create_view_recipe(value, view, operands)
        recipe, regions = self._view_recipes.get(value, (None, ()))
        if recipe is None or not all(region in emitter.regions for region in regions):
            is_stored = not operands or (view.is_certain and self._is_exact_view(value))
            recipe = self._create_view_recipe(value, view, None if is_stored else operands)
            recipe.is_immutable = True
            if is_stored:
                self._view_recipes[value] = recipe, tuple(emitter.regions)
        if operands:
            self.build_recipe(view.root, operands)
        return recipe

    def _create_view_recipe(self, value: StagedValue, view: View, operands: Operands | None) -> Derived:
        parts = [self.build_recipe(part, operands) for part in (view.base, *map(self._get_constant, view.operands))]
        if view.op_type != "PyIndex":
            operation = find_operator(view.op_type)
            return Derived(functools.partial(operation.function, **view.arguments), parts)
        if view.is_certain:
            return Derived(functools.partial(_index_array, view.arguments["key"]), parts)
        own_recipe = self._describe_stored(value, operands)
        return Derived(functools.partial(_index_if_view, view.arguments["key"]), [own_recipe, *parts])

    def _get_constant(self, value: StagedValue) -> Any:
        version = self._session.emitter.peek_version(value)
        is_literal = (
            version.tape_entry
            and has_trait(version.tape_entry.op, Trait.LITERAL)
            and isinstance(version.abstract_value, int)
        )
        return version.abstract_value if is_literal else value

    def _describe_stored(self, value: StagedValue, operands: Operands | None) -> Recipe:
        if operands:
            return operands.add_value(value)
        emitter = self._session.emitter
        blob = emitter.create_blob("item")
        emitter.add_operator(make_operator("PyAssign", [emitter.get_blob(value)], [blob]))
        return BlobValue(self._retain_blob(blob))

    # Any value

    def build_recipe(self, item: Any, operands: Operands | None = None) -> Recipe:
        """Return the recipe of `item`: for a host call with these `operands`, or else for any later write-back."""
        session = self._session
        item = session.heap.resolve_item(item)
        if item is MISSING:
            return DELETED
        if isinstance(item, StagedValue):
            own_recipe = self._describe_value(item, operands)
            has_no_origin = item.origin is None or (operands and not operands.pins_arrays)
            return (
                own_recipe
                if has_no_origin
                else Origin(self.build_recipe(item.origin, operands), self._origins, own_recipe)
            )
        if imported := session.importer.sources_of_items.get(id(item)):
            self._mark_reaches_objects(operands)
            return SourceObject(imported[1].index)
        if holder := item if isinstance(item, Holder) else session.heap.get_holder(item):
            return self._describe_holder(holder, operands)
        if isinstance(item, Closure):
            self._mark_reaches_objects(operands)
            return item.build_recipe(session)
        if isinstance(item, Optional) or hasattr(type(item), "build_recipe"):
            if operands is None and getattr(item, "is_built_by_host", True):
                return self.build_recipe(session.host.box_item(item))
            if isinstance(item, Optional):
                return Choice(self.build_recipe(item.flag, operands), self.build_recipe(item.item, operands))
            recipe: Recipe = item.build_recipe(session, operands)
            return recipe
        if (parts := _split_immutable(item)) is not None:
            function, *arguments = parts
            recipes = [self.build_recipe(argument, operands) for argument in arguments]
            pairs = zip(recipes, arguments, strict=True)
            if all(isinstance(recipe, Constant) and recipe.value is argument for recipe, argument in pairs):
                return Constant(item)
            return Derived(function, recipes, is_immutable=operands is None)
        if type(item) in (list, dict, set):  # one that the evaluator has made for a call
            return self._describe_copy(item, operands)
        return Constant(item)

    def _mark_reaches_objects(self, operands: Operands | None) -> None:
        if operands:
            operands.reaches_objects = True

    def _describe_holder(self, holder: Holder, operands: Operands | None) -> Recipe:
        is_container = holder.object_type in (list, dict, set)
        is_transient = operands and (operands.is_read_only or not holder.reference_count)
        if is_container and is_transient and holder.recipe is None:
            return self._describe_copy(self._session.heap.read_items(holder.content), operands)
        self.mark_escaped(holder, operands)
        assert holder.recipe
        return holder.recipe

    def _describe_copy(self, container: Any, operands: Operands | None) -> Recipe:
        if isinstance(container, set):
            return Derived(container.copy, [])
        if isinstance(container, list):
            return Derived(make_list, [self.build_recipe(item, operands) for item in container])
        return Derived(make_dict, [self.build_recipe(part, operands) for entry in container.items() for part in entry])

    def mark_escaped(self, holder: Holder, operands: Operands | None = None) -> None:
        """Make an object visible to Python code, so that its later changes are written back."""
        session, emitter, heap = self._session, self._session.emitter, self._session.heap
        self._mark_reaches_objects(operands)
        holder.is_retained |= bool(operands and not operands.is_read_only)
        if holder.recipe is not None:
            return
        if holder.is_read_only:
            session.containers.restart_with_host_object(holder)
        if heap.count_shared_regions(holder) < len(emitter.regions):
            session.decisions.escaping_objects.add(holder.key)
            session.request_restart()
        holder.recipe = allocation = Allocation(_get_constructor(holder))
        if session.runs_repeatedly or any(region.is_loop for region in emitter.regions):
            allocation.marker = self._retain_blob(emitter.create_blob("object"))
            self._creations.append((emitter.get_insertion_point(), holder, holder.replacement is not None))
        if holder.replacement is not None:
            self.share_list(holder)
        elif holder.object_type is not set:
            for key in range(len(holder.content)) if holder.object_type is list else list(holder.content):
                if (item := heap.load_entry(holder, key)) is not MISSING:
                    if inner := heap.get_holder(item):
                        inner.visible_reference_count += 1
                    allocation.entries.append((holder.get_accessor(key), key, self.build_recipe(item)))
            holder.read_at.clear()

    def share_list(self, holder: Holder) -> None:
        """Make the write-back fill the Python list of `holder` from the blob that replaces it."""
        assert holder.recipe and holder.replacement is not None
        holder.shared_list = SharedList(self._retain_blob(holder.replacement.name), holder.recipe)
        self._session.interface.lists.append(holder.shared_list)

    def build_tree_recipe(self, slot: Slot, structure: Structure) -> Recipe:
        """Return the recipe of a new object whose leaves are in the leaf blobs of `slot`."""
        markers: list[str] = []
        leaves = (self._describe_storage_blob(slot, storage_blob) for storage_blob in slot.leaf_blobs)
        recipe = self._describe_structure(structure, leaves, iter(slot.fixed_items or ()), markers)
        if markers:
            self._session.emitter.emit_untracked("Unset", [], markers)
        return recipe

    def _describe_structure(
        self, structure: Structure, leaves: Iterator[Recipe], fixed_items: Iterator[Any], markers: list[str]
    ) -> Recipe:
        if not isinstance(structure, Node):
            return next(leaves) if isinstance(structure, Leaf) else self.build_recipe(next(fixed_items))
        parts = [self._describe_structure(child, leaves, fixed_items, markers) for child in structure.children]
        if issubclass(structure.object_type, tuple):
            return Derived(_get_tuple_constructor(structure.object_type), parts, is_immutable=True)
        holder = Holder(None, "", structure.object_type, None)
        markers.append(self._retain_blob(self._session.emitter.create_blob("object")))
        entries = [(holder.get_accessor(key), key, part) for key, part in zip(structure.keys, parts, strict=True)]
        return Allocation(_get_constructor(holder), entries, markers[-1], follows_blobs=True)

    # Slots

    def select_recipe(self, slot: Slot, recipe: Recipe | None) -> None:
        """Record that from here on the write-back of `slot` uses `recipe`, or its storage blob if that is None."""
        session = self._session
        if slot.stored is None:
            assert slot.holder.recipe
            slot.stored = StoredSlot(slot.holder.recipe, slot.holder.get_accessor(slot.key), slot.key)
            session.interface.slots.append(slot.stored)
        recipes = slot.stored.recipes
        if recipe is not None or not session.is_variable(slot):
            self.require_selector(slot)
        if recipe is None:
            storage_blob = session.heap.get_storage_blob(slot)
            has_origin = (
                bool(slot.promotions) and storage_blob in slot.origin_blobs
            )  # only a promotion writes the origin
            key = slot, has_origin
            if key not in self._storage_recipes:
                storage_recipe = (
                    self._describe_storage_blob(slot, storage_blob)
                    if has_origin
                    else BlobValue(self._retain_blob(storage_blob))
                )
                self._storage_recipes[key] = storage_recipe
            recipe = self._storage_recipes[key]
            if isinstance(recipe, Origin) or (recipes and recipe not in recipes):
                self.require_selector(slot)
        if recipe not in recipes:
            recipes.append(recipe)
        self._selections.append((session.emitter.get_insertion_point(), slot, recipes.index(recipe)))

    def uses_storage_blob(self, slot: Slot) -> bool:
        """Return whether the run may leave a number or an array in the storage blob of `slot`."""
        is_mirrored = any(slot is other for _, other, _, _ in self._mirrors)
        return is_mirrored or (slot, True) in self._storage_recipes or (slot, False) in self._storage_recipes

    def mirror_in_storage_blob(self, slot: Slot, value: StagedValue) -> None:
        """Give the blob of a variable the array that it refers to, for watches and for a program that is saved.

        This is omitted if the array is updated, because then each update would have to copy it.
        """
        emitter = self._session.emitter
        source, storage_blob = emitter.get_blob(value), self._session.heap.get_storage_blob(slot)
        if source != storage_blob:
            emitter.release_blob(storage_blob)
            self._mirrors.append(
                (emitter.get_insertion_point(), slot, value, make_operator("PyKeep", [source], [storage_blob]))
            )

    def require_selector(self, slot: Slot) -> None:
        self._slots_with_selector.add(slot)

    def insert_operators(self) -> None:
        """Insert the operators that write selectors and markers, now that it is known which are needed."""
        emitter = self._session.emitter
        inserted = [(insertion_point, op) for insertion_point, _, value, op in self._mirrors if not value.is_written]
        for insertion_point, slot, index in self._selections:
            if slot in self._slots_with_selector and slot.stored:
                slot.stored.selector = slot.stored.selector or self._retain_blob(emitter.create_blob("selector"))
                op = make_operator("PySelector", [], [slot.stored.selector], index=index, debug_info="")
                inserted.append((insertion_point, op))
        for insertion_point, holder, was_list in self._creations:
            assert isinstance(holder.recipe, Allocation) and holder.recipe.marker
            blobs = [slot.stored.selector for slot in holder.slots.values() if slot.stored and slot.stored.selector]
            if holder.shared_list and not was_list:
                blobs.append(holder.shared_list.blob)
            op = make_operator("Unset", [], [holder.recipe.marker, *blobs], debug_info="")
            emitter.insertions[insertion_point].append(op)
        for insertion_point, op in inserted:
            emitter.insertions[insertion_point].append(op)


def _get_constructor(holder: Holder) -> Any:
    if holder.object_type is set:
        return holder.content.copy
    if holder.object_type in (list, dict, types.CellType, types.SimpleNamespace):
        return holder.object_type
    is_namespace = issubclass(holder.object_type, types.SimpleNamespace)
    return functools.partial((types.SimpleNamespace if is_namespace else object).__new__, holder.object_type)


def _get_tuple_constructor(tuple_type: type) -> Any:
    return make_tuple if tuple_type is tuple else lambda *items: tuple.__new__(tuple_type, items)


def _split_immutable(item: Any) -> tuple[Any, ...] | None:
    """Return the function that builds `item`, followed by its arguments, if it is made of other objects."""
    if is_structural_tuple(item):
        return _get_tuple_constructor(type(item)), *item
    if isinstance(item, slice):
        return slice, item.start, item.stop, item.step
    if isinstance(item, types.MethodType):
        return types.MethodType, item.__func__, item.__self__
    if type(item) is functools.partial:
        names = list(item.keywords)

        def make_partial(function: Any, arguments: Any, *values: Any) -> Any:
            return functools.partial(function, *arguments, **dict(zip(names, values, strict=True)))

        return make_partial, item.func, item.args, *item.keywords.values()
    return None


def _index_array(key: str, array: Any, *operands: Any) -> Any:
    return operator.getitem(array, build_index_key(key, operands))


def _index_if_view(key: str, item: Any, base: Any, *operands: Any) -> Any:
    is_basic = all(operand is None or not hasattr(operand, "ndim") or not operand.ndim for operand in operands)
    is_view = is_basic and hasattr(item, "base") and bool(getattr(item, "ndim", 0)) and type(base) is type(item)
    return _index_array(key, base, *operands) if is_view else item
