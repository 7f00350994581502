"""Lists, dicts and sets whose structure changes at run time."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from netbuilder import proto
from netbuilder.core import MakeArgument
from netbuilder.extend.operators import LIST_TYPE_BY_CATEGORY, pack_scalars
from netbuilder.extend.runtime import is_scalar
from netbuilder.extend.values import ValueType
from netbuilder.primitives import ValueCategory

from .components import ContainersProtocol
from .constant_folding import MAX_UNROLLED_ITERATIONS, can_unroll_loop, get_iteration_count
from .decisions import Key, Representation
from .emitter import AliasEdge, is_numeric
from .errors import Restart, Unstageable
from .interface.accessors import MISSING
from .object_model import Holder, StagedValue
from .ownership import is_build_time_object
from .session import Session

_MAX_UNROLLED_BLOBS = 2000  # the iterations of the loops that fill a list, times the blobs that they write


class Containers(ContainersProtocol):
    """Replaces modelled containers by run-time values, and stages the operations that change their structure."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._untyped_lists: dict[str, proto.OperatorDef] = {}  # empty lists, with the operators that create them
        self.holders_by_blob: dict[str, Holder] = {}

    def apply_conversions(self, scope_key: Key) -> None:
        """Convert the containers whose structure changes in the region or the task that starts here."""
        session = self._session
        for key, representation in session.decisions.conversions.get(scope_key, {}).copy().items():
            if holder := session.heap.find_holder(key):
                self.convert_container(holder, representation)

    def convert_container(self, holder: Holder, representation: Representation) -> StagedValue:
        """Replace a container by a run-time value from here on, or from the start of the regions that it is outside."""
        session, decisions = self._session, self._session.decisions
        if holder.key in decisions.object_lists or holder.object_type is not list:
            representation = Representation.OBJECT
        if holder.replacement is not None:
            if representation is Representation.OBJECT and holder.replacement.holder:
                self.require_object(holder)
            return holder.replacement
        if holder.source and not holder.is_touched:
            is_items = representation is Representation.ITEMS
            import_container = session.importer.import_list if is_items else session.importer.import_opaque
            return self._set_replacement(holder, import_container(holder.source), representation)
        self._request_earlier_conversion(holder, representation)
        if representation is Representation.ITEMS and self._create_items(holder):
            assert holder.replacement is not None
            return holder.replacement
        session.publisher.mark_escaped(holder)
        value = session.host.box_item(holder)
        session.interface.calls[-1].is_item_access = False  # the earlier stores to it must be written back first
        value.regions, value.object_type = holder.regions, holder.object_type
        return self._set_replacement(holder, value, Representation.OBJECT)

    def restart_with_host_object(self, holder: Holder) -> NoReturn:
        """Restart with `holder` as a host object, because a read in progress has found that it cannot be modelled."""
        self._session.decisions.host_objects.add(holder.key)
        if holder.source:
            self._session.decisions.opaque_sources.add(holder.key)
        raise Restart

    def require_object(self, holder: Holder) -> NoReturn:
        """Restart with this list as a host object, because the identity of its items matters."""
        self.request_static_list(holder)
        if holder.key in self._session.decisions.object_lists:
            raise Unstageable(f"it mutates {holder.label!r}, a list that was built at run time")
        self._session.decisions.object_lists.add(holder.key)
        raise Restart

    def _request_earlier_conversion(self, holder: Holder, representation: Representation) -> None:
        session = self._session
        inner_regions = session.emitter.regions[session.heap.count_shared_regions(holder) :]
        keys = [region.key for region in inner_regions[:1]]
        if session.task_scope and holder.key in session.task_scope.outer_keys:
            keys = (
                keys if inner_regions and inner_regions[0] in session.task_scope.regions else [session.task_scope.key]
            )
        for key in keys:
            conversions = session.decisions.conversions[key]
            conversions[holder.key] = max(representation, conversions.get(holder.key, representation))
            session.request_restart()

    def _set_replacement(self, holder: Holder, value: StagedValue, representation: Representation) -> StagedValue:
        holder.replacement = value
        holder.growth_loops = []
        value.replaced = holder
        holder.read_at.clear()
        if representation is Representation.ITEMS:
            value.holder, self.holders_by_blob[value.name] = holder, holder
            if holder.recipe:
                self._session.publisher.share_list(holder)
        return value

    def _create_items(self, holder: Holder) -> bool:
        session, emitter = self._session, self._session.emitter
        items = session.heap.read_items(holder.content)
        is_constant = all(map(is_scalar, items))
        value = self.emit_constant_list(items) if is_constant else None
        if (is_constant and value is None) or not all(map(is_numeric, items)):
            return False
        value = emitter.emit("PyList", [], item_kind="number") if value is None or not items else value
        value.regions = holder.regions
        if not (items and is_constant):
            self._untyped_lists[value.name] = emitter.get_insertion_point().net.Proto().op[-1]
        recipe, holder.recipe = holder.recipe, None  # the Python list has these items already
        self._set_replacement(holder, value, Representation.ITEMS)
        for item in () if is_constant else items:
            self._emit_append(value, item)
        if recipe:
            holder.recipe = recipe
            session.publisher.share_list(holder)
        return True

    def emit_constant_list(self, items: list[Any]) -> StagedValue | None:
        """Return a run-time list of `items`, if they are numbers of one type."""
        packed = pack_scalars(items)
        if packed is None or packed.item_category is None:
            return None
        emitter = self._session.emitter
        return emitter.emit("PyList", [emitter.emit_array(packed.value)], item_kind=packed.item_category.name.lower())

    def adopt_list(self, value: StagedValue) -> StagedValue:
        """Return `value`, a new run-time list that an operator has returned, registered with its own holder."""
        holder = self._session.heap.create_holder(list, [], "list", may_convert=False)
        if holder.key in self._session.decisions.object_lists | self._session.decisions.host_objects:
            raise Unstageable(f"it mutates {holder.label!r}, a list that was built at run time")
        return self._set_replacement(holder, value, Representation.ITEMS)

    def append_item(self, holder: Holder, item: Any) -> None:
        session, heap = self._session, self._session.heap
        inner_regions = session.emitter.regions[heap.count_shared_regions(holder) :]
        is_unread_input = holder.source and not holder.is_touched and holder.key not in session.decisions.static_lists
        is_outside_task = session.task_scope and holder.key in session.task_scope.outer_keys
        is_dynamic = inner_regions or ((is_unread_input or is_outside_task) and not is_build_time_object(item))
        if holder.replacement is None and not is_dynamic:
            heap.store_entry(holder, len(heap.read_keys(holder)), item)
            return
        is_tensor = is_numeric(item)
        if is_tensor and isinstance(item, StagedValue):
            has_identity = holder.recipe and session.publisher.has_identity(item)
            is_tensor = not (has_identity or item.object_type)
        value = self.convert_container(holder, Representation.ITEMS if is_tensor else Representation.OBJECT)
        if holder.growth_loops is not None:
            holder.growth_loops.extend(region for region in inner_regions if region not in holder.growth_loops)
            holder.has_number_items = is_scalar(item) or (is_tensor and session.emitter.is_array(item) is False)
        if value.holder:
            self._emit_append(value, item)
        else:
            reason = "it appends a Python object"
            session.host.emit_method_call(value, "append", [item], {}, reason=reason, is_item_access=True)

    def _emit_append(self, items: StagedValue, item: Any) -> None:
        session, emitter = self._session, self._session.emitter
        item = emitter.to_value(item)
        blob, item_blob, item_type = emitter.get_blob(items), emitter.get_blob(item), emitter.get_tensor_type(item)
        session.host.emit_with_fallback(
            lambda: emitter.emit("PyAppend", [item, items], blob),
            _append_item,
            [items, item],
            is_item_access=True,
            may_return_object=False,
        )
        if emitter.is_array(item) is not False:
            emitter.alias_edges[blob, item_blob] = AliasEdge()
        if item_type is not None:
            stacked = item_type._replace(shape=(None, *item_type.shape), category=ValueCategory.ARRAY)
            emitter.versions[blob].abstract_value = ValueType(LIST_TYPE_BY_CATEGORY[item_type.category], (stacked,))
            if creation := self._untyped_lists.pop(blob, None):  # a typed empty list avoids a recompilation
                arguments = {"item_kind": item_type.category.name.lower(), "dtype": item_type.dtype.name}
                del creation.arg[:]
                creation.arg.extend(MakeArgument(name, text) for name, text in arguments.items())
                creation.arg.append(MakeArgument("shape", [size or 0 for size in item_type.shape]))

    def request_static_list(self, holder: Holder | None) -> None:
        """Restart with the loops unrolled that fill a list of arrays or objects, if they are short."""
        session = self._session
        if holder is None or holder.growth_loops is None or holder.has_number_items or holder.object_type is not list:
            return
        loops = holder.growth_loops
        if holder.source and (
            len(holder.source.value) > MAX_UNROLLED_ITERATIONS or holder.key in session.decisions.static_lists
        ):
            return
        if not (loops or holder.source) or not all(
            can_unroll_loop(session, loop, MAX_UNROLLED_ITERATIONS) for loop in loops
        ):
            return
        iteration_count = math.prod(get_iteration_count(session, loop) for loop in loops)
        if iteration_count * max((len(loop.written) for loop in loops), default=0) <= _MAX_UNROLLED_BLOBS:
            session.decisions.static_lists.add(holder.key)
            session.unroll_loops(loops)

    def mutate_container(self, holder: Holder, apply: Callable[[Any], Any]) -> Any:
        """Return `apply` of a copy of a list or dict, and make the same changes to it by stores.

        Raise `StructureChanges` if the structure would change at run time; the caller then makes a host call.
        """
        session, heap = self._session, self._session.heap
        before = heap.read_items(holder.content)
        after = before.copy()
        result = apply(after)
        old, new = (dict(enumerate(items)) if isinstance(items, list) else items for items in (before, after))
        is_reordered = [key for key in new if key in old] != [key for key in old if key in new]
        is_outer = heap.count_shared_regions(holder) < len(session.emitter.regions)
        if is_reordered or (old.keys() != new.keys() and (is_outer or (session.runs_repeatedly and holder.source))):
            raise StructureChanges
        removed_keys = [key for key in old if key not in new]
        for key in reversed(removed_keys) if isinstance(before, list) else removed_keys:
            heap.store_entry(holder, key, MISSING)
        for key, item in new.items():
            if key not in old or old[key] is not item:
                heap.store_entry(holder, key, item)
        return result


class StructureChanges(Exception):
    """The keys of a container, or their order, would depend on the run."""


def _append_item(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items
