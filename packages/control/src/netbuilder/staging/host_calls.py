"""Emitting host calls: operators that run Python at their position in the run."""

import dataclasses
import enum
import functools
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from netbuilder import proto
from netbuilder.errors import append_source_location
from netbuilder.extend.building import build_context
from netbuilder.extend.operators import HostSite
from netbuilder.extend.values import get_value_type

from . import promotion
from .components import HostAliases, HostCallsProtocol
from .decisions import Representation
from .effects import Effects, find_effects
from .emitter import iterate_values, make_operator
from .errors import StagingError, Unsupported
from .interface.call_sites import HostCall, Synchronization, call_method, get_trampoline
from .interface.recipes import Constant, Derived, Recipe, evaluate_without_run
from .object_model import Holder, StagedValue, is_complex
from .operands import Operands
from .ownership import get_function_module, is_netbuilder_module
from .session import Session
from .versions import InsertionPoint, PureTapeEntry

T = TypeVar("T")


class Access(enum.IntEnum):
    """What a call may do with its arguments."""

    PURE = 0  # it has no effects, but its result may be a view of an argument
    READS = 1
    KEEPS = 2  # it may retain or mutate them


@dataclasses.dataclass
class CallOptions:
    """What is known about a host call, and how `explain` reports it."""

    reason: str = "it is Python code that has no operator"
    title: str = ""
    access: Access = Access.KEEPS
    is_item_access: bool = False  # on a built-in container, it only gets or sets an item
    mutated: Sequence[Any] = ()  # arguments that it is known to change
    result_count: int | None = None  # the result is a tuple of this length, with an output for each item
    result_type: type | None = None  # if it is known, and is not an array
    result_blob: str | None = None
    is_loop: bool = False  # the called code is a loop statement


class HostCalls(HostCallsProtocol):
    """Emits host calls, and applies their effects to the heap."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.aliases: dict[int, HostAliases] = {}  # by site index
        self.results: dict[int, list[StagedValue]] = {}
        self.has_open_call = False  # one that may have changed any object

    def emit_call(
        self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None = None, **options: Any
    ) -> Any:
        """Emit a host call, and return its result. `options` are those of `CallOptions`."""
        session, emitter = self._session, self._session.emitter
        call_options = CallOptions(**options)
        call_options.title = call_options.title or get_title(function)
        keywords = dict(keywords or {})
        roots = [function, *arguments, *keywords.values()]
        effects = self._prepare_effects(roots, call_options)
        written_arrays = _list_roots(effects.written_arrays)

        operands = Operands(is_read_only=call_options.access < Access.KEEPS)
        site = self._describe_call(function, arguments, keywords, operands, call_options.is_item_access)
        self._describe_effects(site, effects, written_arrays, operands, call_options)

        inputs = [emitter.get_blob(value) for value in operands.values]
        results = self._create_result_blobs(call_options)
        entries = [emitter.create_blob(holder.get_label(key)) for holder, key in effects.stored_entries]
        updated = [emitter.get_blob(value) for value in written_arrays]
        updated_types = [emitter.peek_version(value).abstract_value for value in written_arrays]
        outputs = [*results, *entries, *updated]
        op = make_operator("PyHostCall", inputs, outputs, function=call_options.title, reason=call_options.reason)
        site_index = self._add_site(site, op)

        tape_entry = None
        if call_options.access is Access.PURE and not effects.runs_user_code and call_options.result_count is None:
            evaluate = self._make_evaluator(function, arguments, keywords, operands)
            tape_entry = PureTapeEntry(op, [], evaluate=evaluate) if evaluate else None
        emitter.add_operator(op, tape_entry)
        for blob, abstract_value in zip(updated, updated_types, strict=True):
            emitter.versions[blob].abstract_value = abstract_value

        result_values = [self._mark_result(emitter.get_value(blob)) for blob in results]
        entry_values = [self._mark_result(emitter.get_value(blob)) for blob in entries]
        self.results[site_index] = [*result_values, *entry_values]
        self._record_complex_operation(roots, result_values)
        self._record_arrays(site_index, operands.values, written_arrays, call_options)
        for (holder, key), value in zip(effects.stored_entries, entry_values, strict=True):
            value.may_be_unset = True
            session.heap.store_entry(holder, key, value)
        return self._finish_result(result_values, roots, call_options, effects)

    def _describe_effects(
        self,
        site: HostCall,
        effects: Effects,
        written_arrays: list[StagedValue],
        operands: Operands,
        options: CallOptions,
    ) -> None:
        """Add to `site` what the run must synchronize around the call."""
        emitter, publisher = self._session.emitter, self._session.publisher
        for value in effects.read_values:
            if emitter.is_array(value) is not False and not value.may_be_unset:
                publisher.build_recipe(value, operands)
        site.written_arrays = [publisher.build_recipe(value, operands) for value in written_arrays]
        site.stored_entries = [self._describe_entry(holder, key) for holder, key in effects.stored_entries]
        site.declared_changes = frozenset(key for _, key in effects.stored_entries)
        site.result_count = options.result_count
        site.reason = options.reason
        site.is_in_loop = options.is_loop or any(region.is_loop for region in emitter.regions)
        if emitter.regions:
            emitter.regions[-1].has_unconditional_host_call = True
        if operands.reaches_objects or effects.runs_user_code:
            site.synchronization = Synchronization.ALL
            self.has_open_call |= not options.is_item_access

    def _create_result_blobs(self, options: CallOptions) -> list[str]:
        result_count = 1 if options.result_count is None else options.result_count
        stem = re.sub(r"\W+", "_", options.title.rpartition(".")[2]).strip("_") or "call"
        return [options.result_blob or self._session.emitter.create_blob(stem) for _ in range(result_count)]

    def emit_method_call(
        self, owner: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], **options: Any
    ) -> Any:
        return self.emit_call(call_method, [owner, name, *arguments], keywords, title=f".{name}", **options)

    def box_item(self, item: Any, blob: str | None = None) -> StagedValue:
        """Return the real Python object for `item`, in `blob` or in a new one."""
        if blob:
            for value in iterate_values(item):
                self._session.emitter.get_blob(value)
            self._session.emitter.release_blob(blob)
        reason = "the identity of this object depends on run-time control flow"
        is_text = getattr(item, "python_type", None) is str
        options = {"result_type": str, "access": Access.READS} if is_text else {"is_item_access": True}
        result: StagedValue = self.emit_call(
            _return_argument, [item], title="object", reason=reason, result_blob=blob, **options
        )
        return result

    def _prepare_effects(self, roots: list[Any], options: CallOptions) -> Effects:
        """Find the effects, and make run-time objects of the containers that the call changes."""
        session = self._session
        effects = Effects() if options.is_item_access else find_effects(session, roots)
        if effects.needs_builder:
            message = (
                f"{options.title} has to run as Python, because {options.reason}; but it uses `ops`, which works only "
                "in staged code. Move the part that requires Python out of the code that uses `ops`"
            )
            raise StagingError(append_source_location(build_context.get_source_location(), message))
        for item in map(session.heap.resolve_item, options.mutated):
            holder = item.holder if isinstance(item, StagedValue) else session.heap.get_holder(item)
            if holder and holder.object_type in (list, dict, set):
                effects.changed_containers.append(holder)
            elif isinstance(item, StagedValue) and session.emitter.is_array(item) is not False:
                effects.written_arrays.append(item)
        for holder in effects.changed_containers:
            session.containers.convert_container(holder, Representation.OBJECT)
        for value in effects.written_arrays:
            prepare_host_update(session, value)
        return effects

    def _describe_call(
        self,
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        operands: Operands,
        is_item_access: bool,
    ) -> HostCall:
        session = self._session
        describe = functools.partial(session.publisher.build_recipe, operands=operands)
        filename, line_number, namespace = session.python_location
        return HostCall(
            describe(function),
            [describe(argument) for argument in arguments],
            {name: describe(argument) for name, argument in keywords.items()},
            get_trampoline(filename, line_number, namespace),
            build_context.get_source_location(),
            is_item_access=is_item_access,
        )

    def _describe_entry(self, holder: Holder, key: Any) -> Recipe:
        self._session.publisher.mark_escaped(holder)
        assert holder.recipe
        return Derived(holder.get_accessor(key).read_entry, [holder.recipe, Constant(key)])

    def _add_site(self, site: HostCall, op: proto.OperatorDef) -> int:
        interface, regions = self._session.interface, self._session.emitter.regions
        loop = next((region for region in regions if region.is_loop), None)
        if self._session.runs_repeatedly:
            site.first_repeated_index = 0
        elif loop:
            site.first_repeated_index = loop.first_call_index
        op.name = HostSite(interface.name, len(interface.calls)).encode()
        interface.calls.append(site)
        return len(interface.calls) - 1

    def _make_evaluator(
        self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], operands: Operands
    ) -> Any:
        """Return a function from the values of the operator's inputs to the result of a pure call, or None."""
        session = self._session
        unpinned_operands = Operands(is_read_only=True, pins_arrays=False)
        items = session.heap.read_nested((function, tuple(arguments), dict(keywords)))
        recipes = [session.publisher.build_recipe(item, unpinned_operands) for item in items]
        input_index_by_id = {id(value): index for index, value in enumerate(operands.values)}
        if any(id(value) not in input_index_by_id for value in unpinned_operands.values):
            return None
        input_indices = [input_index_by_id[id(value)] for value in unpinned_operands.values]

        def evaluate_call(inputs: Sequence[Any]) -> Any:
            values = [inputs[index] for index in input_indices]
            callee, positional, named = (evaluate_without_run(recipe, values) for recipe in recipes)
            return callee(*positional, **named)

        return evaluate_call

    def _record_complex_operation(self, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if any(map(is_complex, operands)):
            for region in self._session.emitter.regions:
                region.complex_operation_count += 1
            for result in results:
                if isinstance(result, StagedValue):
                    result.is_complex = True

    @staticmethod
    def _mark_result(value: StagedValue) -> StagedValue:
        value.may_be_object = value.is_foreign = value.is_host_result = True
        return value

    def _record_arrays(
        self, site_index: int, operands: list[StagedValue], written: list[StagedValue], options: CallOptions
    ) -> None:
        """Record which arrays Python code may now hold, and which it may have changed."""
        emitter = self._session.emitter
        arrays = [value for value in operands if emitter.is_array(value) is not False and value.holder is None]
        unpinned = [value.name for value in arrays if value.shared is None and not value.is_foreign]
        if unpinned and options.access is not Access.READS:
            is_through_result = options.access is Access.PURE and options.result_count is None
            result_blob = self.results[site_index][0].name if is_through_result else None
            self.aliases[site_index] = HostAliases(unpinned, result_blob)
        may_change_any = options.access is Access.KEEPS and not options.is_item_access
        for root in _list_roots(arrays if may_change_any else written):
            self._session.views.record_update(root)

    def _finish_result(
        self, values: list[StagedValue], roots: list[Any], options: CallOptions, effects: Effects
    ) -> Any:
        if options.result_count is not None:
            return tuple(values)
        (value,) = values
        if options.result_type in (bool, int):
            value.may_be_object = value.is_foreign = False
            self._session.emitter.versions[value.name].abstract_value = get_value_type(options.result_type())
        elif options.result_type:
            value.object_type = options.result_type
        elif effects.runs_user_code and _may_defer_calls(roots[0]):
            value.origin_items = roots
        return value

    # Operators that become host calls when an input turns out to be an object

    def emit_with_fallback(
        self,
        emit: Callable[[], T],
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None = None,
        *,
        updates_first: bool = False,
        is_item_access: bool = False,
        may_return_object: bool = True,
    ) -> T:
        """Return `emit()`. If its operator gets an object that is not a tensor, the run calls `function` instead.

        Raise `Unsupported`, with nothing emitted, if no single operator implements the call.
        """
        emitter = self._session.emitter
        values = list(iterate_values([arguments, dict(keywords or {})]))
        for value in values:
            emitter.get_blob(value)  # a view is derived again before the operators that may be discarded
        blobs = {value.name for value in values if value.may_be_object or value.holder}
        start = emitter.get_insertion_point()
        try:
            if any(value.object_type for value in values):
                raise Unsupported("an operand is a Python object")
            result = emit()
            if blobs:
                self._attach_fallback(start, blobs, function, arguments, keywords or {}, updates_first, is_item_access)
        except Unsupported:
            emitter.discard_operators(start)
            raise
        if isinstance(result, StagedValue) and not updates_first and may_return_object:
            result.may_be_object |= any(value.may_be_object for value in values)
        if may_return_object:
            self._record_complex_operation(values, [result])
        return result

    def _attach_fallback(
        self,
        start: InsertionPoint,
        blobs: set[str],
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        updates_first: bool,
        is_item_access: bool,
    ) -> None:
        emitter = self._session.emitter
        readers = [op for op in start.net.Proto().op[start.index :] if not blobs.isdisjoint(op.input)]
        if (
            len(readers) != 1
            or emitter.get_insertion_point().net is not start.net
            or readers[0] != start.net.Proto().op[-1]
        ):
            raise Unsupported("an operand may be a Python object")
        op, operands = readers[0], Operands(is_read_only=True, pins_arrays=False)
        site = self._describe_call(function, arguments, keywords, operands, is_item_access)
        if not all(value.name in op.input for value in operands.values):
            raise Unsupported("an operand may be a Python object")
        site.operand_positions = [list(op.input).index(value.name) for value in operands.values]
        site.synchronization, site.result_count = Synchronization.ALL, None if op.output else 0
        site.updates_first_operand = updates_first
        self._add_site(site, op)


def prepare_host_update(session: Session, target: StagedValue) -> None:
    """Ensure that `target` is the array that Python would update, and not a copy of it."""
    root = target.view.root if target.view else target
    if root.list_holder:
        session.containers.require_object(root.list_holder)
    if root.merged_slot and root.is_foreign:
        promotion.box_slots(session, [root.merged_slot])


def _may_defer_calls(function: Any) -> bool:
    """Return whether the result of `function` may run its code later, as a generator or an instance does."""
    if isinstance(function, StagedValue):
        return True
    definition = getattr(getattr(function, "__func__", function), "definition", None)
    return definition is None or definition.is_generator or definition.is_internal


def _list_roots(values: Sequence[StagedValue]) -> list[StagedValue]:
    """Return the distinct arrays that `values` are, or are views of."""
    roots = (value.view.root if value.view else value for value in values)
    return list({id(root): root for root in roots}.values())


def _return_argument(item: Any) -> Any:
    return item


def get_title(function: Any) -> str:
    """Return a short name of a callable, such as `np.savez`."""
    if isinstance(function, StagedValue):
        return function.source.label if function.source else "call"
    function = getattr(function, "func", None) or function
    name = getattr(function, "__name__", None) or getattr(getattr(function, "holder", None), "label", "call")
    module = get_function_module(function)
    if module in ("builtins", "_operator") or is_netbuilder_module(module) or isinstance(function, types.MethodType):
        return str(name)
    public_module = module.partition("._")[0].replace("numpy", "np")
    return f"{public_module}.{name}"
