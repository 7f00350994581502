"""The emitter: appends operators to the current net, and tracks the version and the type of each blob."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder import proto
from netbuilder.core import BlobReference, CreateOperator, Net
from netbuilder.extend.autodiff import TapeEntry
from netbuilder.extend.building import build_context, get_current_net, tensors
from netbuilder.extend.operators import HostObject, NoneValue
from netbuilder.extend.program_ir import infer_output_types
from netbuilder.extend.runtime import is_numeric_array, is_scalar
from netbuilder.extend.values import TensorType, ValueType, get_value_type
from netbuilder.operators import Trait, has_trait
from netbuilder.primitives import ValueCategory, get_category
from netbuilder.workspace import Workspace

from .components import Components
from .decisions import Key, SlotKey
from .errors import Unstageable, Unsupported
from .object_model import StagedValue
from .versions import InsertionPoint, Rebinding, Region, Version

NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
_MAX_INLINE_CONSTANT_SIZE = 64


class AliasEdge(NamedTuple):
    """An operator's output is, in NumPy, its first input or a view of that."""

    slot_key: SlotKey | None = None  # the slot that the output is the storage blob of
    is_republished: bool = False  # Python code gets the real view, so only staged reads need the blob to be current
    is_array_store: bool = False  # an assignment, of a value that may be an array


class Update(NamedTuple):
    key: Key
    is_array: bool  # otherwise only the run can tell whether it is in place


class Emitter:
    """Emits the operators of one attempt, and maps each `StagedValue` to the blob that holds it."""

    start: InsertionPoint  # before all of its operators

    def __init__(self, components: Components, name: str, workspace: Workspace | None, runs_repeatedly: bool) -> None:
        self._components = components
        self.name = name
        self.workspace = workspace
        self._runs_repeatedly = runs_repeatedly
        self.regions: list[Region] = []  # those that are open, outermost first
        self.nets: list[Net] = []
        self.insertions: dict[InsertionPoint, list[proto.OperatorDef]] = defaultdict(list)
        self.versions: dict[str, Version] = {}
        self.anonymous_blobs: set[str] = set()  # blobs with generated names
        self.stop_blobs: set[str] = set()  # those of them that steps read
        self.read_from_workspace: set[str] = set()  # blobs whose value from before the run is read by name
        self.captured_arrays: dict[str, NDArray[Any]] = {}
        # By (output, first input), for the alias analysis:
        self.alias_edges: dict[tuple[str, str], AliasEdge] = {}
        self.updates: dict[tuple[str, str], list[Update]] = defaultdict(list)
        self.mirrors: dict[str, tuple[StagedValue, tuple[Region, ...]]] = {}  # blob -> the array that it is a copy of
        self._values: dict[str, StagedValue] = {}
        self.created_values: list[tuple[str, StagedValue]] = []  # each with its first blob
        self._token_counter: str | None = None

    # Blobs and their versions

    def create_blob(self, stem: str) -> str:
        name = build_context.naming.blobs.make_unique(f"{self.name}/{stem}")
        self.anonymous_blobs.add(name)
        return name

    def keep_blob_names(self, blobs: Iterable[str]) -> None:
        """Exempt `blobs` from renaming and removal, because code outside the evaluator has their names."""
        self.anonymous_blobs.difference_update(blobs)

    def _is_visible(self, blob: str) -> bool:
        components = self._components
        return blob in components.publisher.retained_blobs or components.heap.get_slot_key_of_blob(blob) is not None

    def get_value(self, blob: str) -> StagedValue:
        """Return the one `StagedValue` that stands for what `blob` holds now."""
        if blob not in self._values:
            self._values[blob] = StagedValue(blob, self, tuple(self.regions))
            self.created_values.append((blob, self._values[blob]))
        return self._values[blob]

    def get_named_value(self, blob: str) -> StagedValue:
        """Return the value of a blob that the code names, which may have been written before the run."""
        is_new = blob not in self._values and blob not in self.versions
        value = self.get_value(blob)
        if is_new:
            value.regions = ()
        return value

    def has_value(self, blob: str) -> bool:
        return blob in self._values or blob in self.versions

    def get_insertion_point(self) -> InsertionPoint:
        net = get_current_net()
        return InsertionPoint(net, len(net))

    def get_version(self, blob: str) -> Version:
        """Return the current version of `blob`. In a loop, an earlier version is replaced by a loop-carried one."""
        if blob not in self.versions:
            held = self.workspace.peek_remote(blob, required=False) if self.workspace else None
            self.versions[blob] = Version(blob, abstract_value=to_abstract_value(held))
            self.read_from_workspace.add(blob)
        for depth, region in enumerate(self.regions, 1):
            outer = self.versions[blob]
            if region.is_loop and outer.depth < depth:
                is_rebound = blob in region.storage_blobs
                region.carried[blob] = self.versions[blob] = Version(
                    blob,
                    abstract_value=outer.abstract_value,
                    depth=depth,
                    sources=[outer],
                    is_exact=outer.is_exact and not is_rebound,
                    may_be_strided=outer.may_be_strided or is_rebound,
                )
        return self.versions[blob]

    def record_write(self, blob: str, version: Version) -> None:
        """Record that the next operator overwrites `blob`."""
        old, version.depth = self.versions.get(blob), len(self.regions)
        if old and not old.overwritten_at:
            is_outer = old.depth < len(self.regions)
            old.overwritten_at = self.regions[old.depth].entry if is_outer else self.get_insertion_point()
        if self.regions:
            self.regions[-1].written.setdefault(blob, old)
        self.versions[blob] = version

    def save_version(self, version: Version) -> str:
        """Return a blob that holds `version`, which is copied before it is overwritten, if necessary."""
        if version.overwritten_at and not version.saved_blob:
            version.saved_blob = self._insert_copy(version.blob, version.overwritten_at, snapshot=True)
        return version.saved_blob or version.blob

    def release_blob(self, blob: str) -> None:
        """Detach `blob`, which is about to be overwritten, from its current `StagedValue`. That keeps the old value."""
        self.mirrors.pop(blob, None)
        value = self._values.pop(blob, None)
        if value is not None:
            value.rebinding = Rebinding(self.get_version(blob), self.get_insertion_point())
            if value.shared:
                value.shared.blobs.append(self.get_blob(value))

    def get_blob(self, value: StagedValue) -> str:
        """Return the blob that holds the current contents of `value`."""
        if value.view and self._components.views.is_stale(value):
            self._components.views.refresh_view(value)
        return self.get_stored_blob(value)

    def get_stored_blob(self, value: StagedValue) -> str:
        """Return the blob of `value`, without refreshing a stale view."""
        if value.rebinding:
            version, insertion_point = value.rebinding
            old_blob = value.name
            value.name = self._insert_copy(old_blob, insertion_point, by_reference=value.is_boxed or None)
            value.rebinding = None
            self._values[value.name] = value
            self.versions[value.name] = version
            self.alias_edges[value.name, old_blob] = AliasEdge(self._components.heap.get_slot_key_of_blob(old_blob))
        return value.name

    def _insert_copy(self, blob: str, insertion_point: InsertionPoint, **arguments: Any) -> str:
        copy = self.create_blob("old")
        self.insertions[insertion_point].append(make_operator("PyKeep", [blob], [copy], **arguments))
        return copy

    def move_value(self, value: StagedValue, blob: str) -> None:
        """Record that `blob`, which has just been written, holds `value` from now on."""
        if not value.rebinding and self._values.get(value.name) is value:
            del self._values[value.name]
        value.name = blob
        value.rebinding = None
        self._values[blob] = value

    # Types

    def peek_version(self, value: StagedValue) -> Version:
        return value.rebinding.version if value.rebinding else self.get_version(value.name)

    def get_abstract_value(self, value: StagedValue) -> Any:
        return self.peek_version(value).abstract_value

    def get_tensor_type(self, value: StagedValue) -> TensorType | None:
        abstract_value = self.get_abstract_value(value)
        if abstract_value is None:
            return None
        value_type = abstract_value if isinstance(abstract_value, ValueType) else get_value_type(abstract_value)
        if value_type is None:
            return None
        match value_type.parts:
            case (tensor_type,):
                return tensor_type
            case (_, rows, dense):  # a sparse gradient
                return rows._replace(shape=(dense.shape[0], *rows.shape[1:]))
        return None

    def is_array(self, value: StagedValue) -> bool | None:
        """Return whether `value` is an array in the first iteration, or None if that is not known."""
        abstract_value = self.get_abstract_value(value)
        if abstract_value is None:
            return False if value.object_type or value.holder else None
        return value.holder is None and self.is_array_type(abstract_value)

    @staticmethod
    def is_array_type(abstract_value: Any) -> bool:
        return isinstance(abstract_value, ValueType) and any(
            part.category is ValueCategory.ARRAY for part in abstract_value.parts
        )

    def is_stable(self, value: StagedValue) -> bool:
        """Return whether the run creates `value` at most once, so that its blob holds no other array."""
        if value.source:
            return True
        if self._runs_repeatedly or any(value.name in region.storage_blobs for region in self.regions):
            return False
        return not any(region.is_loop and region in self.regions for region in value.regions)

    # From Python objects to blobs

    def to_value(self, item: Any) -> StagedValue:
        """Return `item` as a value in a blob. A list or tuple becomes an array."""
        item = self._components.heap.resolve_item(item)
        if isinstance(item, StagedValue):
            return item
        if is_scalar(item):
            return self.emit_constant(item)
        if item is None:
            return self.emit_none()
        if is_numeric_array(item):
            return self.emit_array(item)
        if isinstance(item, list | tuple | range):
            items = self._components.heap.read_nested(item)
            if any(True for _ in iterate_values(items)):
                return self.emit("PyFunction", items, function="np.array", call=json.dumps([[["_"] * len(items)], {}]))
            if is_numeric_array(array := np.asarray(items)):
                return self.emit_array(array)
        raise Unsupported(f"a blob cannot hold a value of type {type(item).__name__}")

    def emit_constant(self, item: Any, blob: str | None = None) -> StagedValue:
        value = tensors.encode_tensor(tensors.as_tensor(item))
        return self.emit("Constant", [], blob, value=value, kind=get_category(item).name.lower())

    def emit_none(self, blob: str | None = None) -> StagedValue:
        value = self.emit("PyNone", [], blob)
        value.may_be_object = True
        return value

    def emit_array(self, array: NDArray[Any]) -> StagedValue:
        """Return a new array that is initialized from `array` each time that this operator runs."""
        if array.size <= _MAX_INLINE_CONSTANT_SIZE:
            value = self.emit_constant(np.asarray(array))
        else:
            blob = build_context.naming.blobs.make_unique(f"{self.name}/array")
            self.captured_arrays[blob] = tensors.as_tensor(array)
            self.captured_arrays[blob].flags.writeable = False
            self.versions[blob] = Version(
                blob, abstract_value=get_value_type(self.captured_arrays[blob]), is_exact=True
            )
            value = self.emit("PyAssign", [self.get_named_value(blob)])
        self.versions[value.name].may_be_strided = not array.flags.c_contiguous
        return value

    # Operators

    def emit(self, op_type: str, inputs: Sequence[Any], blob: str | None = None, /, **arguments: Any) -> StagedValue:
        """Add an operator with one output: `blob`, or a new one."""
        names = [self.get_blob(self.to_value(item)) for item in inputs]
        stem = arguments.get("op") or arguments.get("function", "").rpartition(".")[2] or op_type.removeprefix("Py")
        blob = blob or self.create_blob(stem)
        insertion_point = self.get_insertion_point()
        self.add_operator(make_operator(op_type, names, [blob], **arguments))
        value = self.get_value(blob)
        value.creation_point = value.creation_point or insertion_point
        return value

    def emit_effect(self, op_type: str, inputs: Sequence[Any], /, **arguments: Any) -> None:
        self.add_operator(make_operator(op_type, [self.get_blob(self.to_value(x)) for x in inputs], [], **arguments))

    def emit_token(self, value: StagedValue) -> StagedValue:
        """Return a number that differs for each array that the run creates as `value`. See `recipes.Origin`."""
        if self._token_counter is None:
            self._token_counter = self.create_blob("tokens")
            self.insertions[self.start].append(
                make_operator("PySelector", [], [self._token_counter], index=-1, debug_info="")
            )
        blob, counter = self.create_blob("token"), self._token_counter
        self.insertions[value.creation_point].append(
            make_operator("PyNextToken", [counter], [counter, blob], debug_info="")
        )
        self.versions[blob] = Version(blob, abstract_value=get_value_type(0), depth=len(value.regions))
        token = self.get_value(blob)
        token.regions = value.regions
        return token

    def emit_untracked(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **arguments: Any) -> None:
        """Add an operator whose outputs no `StagedValue` stands for."""
        self.get_insertion_point().net.append([make_operator(op_type, inputs, outputs, **arguments)])

    def add_operator(self, op: proto.OperatorDef, tape_entry: TapeEntry | None = None) -> None:
        inputs = [self.get_version(blob) for blob in op.input]
        if self.regions:
            self.regions[-1].read.update(dict.fromkeys(op.input))
        tape_entry = tape_entry or TapeEntry(op, inputs)
        tape_entry.inputs = inputs
        is_exact = all(version.is_exact for version in inputs)
        may_be_strided = any(version.may_be_strided for version in inputs) and op.type != "PyCopy"
        results = map(_drop_object_type, infer_output_types(op, [version.abstract_value for version in inputs]))
        tape_entry.outputs = [
            Version(blob, tape_entry, abstract_value=result, is_exact=is_exact, may_be_strided=may_be_strided)
            for blob, result in zip(op.output, results, strict=True)
        ]
        for version in tape_entry.outputs:
            self.record_write(version.blob, version)
        if self.regions and self._is_array_work(op, [*inputs, *tape_entry.outputs]):
            for region in self.regions:
                region.array_operation_count += 1
        self.get_insertion_point().net.append([op])

    def _is_array_work(self, op: proto.OperatorDef, versions: Sequence[Any]) -> bool:
        if has_trait(op, Trait.DATA_MOVEMENT):
            return False
        is_array_function = any(argument.s == b"matmul" or argument.s.startswith(b"np.") for argument in op.arg)
        return is_array_function or any(self.is_array_type(version.abstract_value) for version in versions)

    def discard_operators(self, start: InsertionPoint) -> None:
        """Remove the operators from `start` on. If one has written a blob that is still needed, stage again."""
        ops = start.net.Proto().op
        is_update = any(
            blob in op.input or blob not in self.anonymous_blobs for op in ops[start.index :] for blob in op.output
        )
        if is_update or self.get_insertion_point().net is not start.net:
            raise Unstageable("an operand may be a Python object")
        del ops[start.index :]
        later_points = [point for point in self.insertions if point.net is start.net and point.index > start.index]
        for insertion_point in later_points:
            self.insertions[start].extend(self.insertions.pop(insertion_point))

    def record_external_nets(self, nets: Iterable[Net]) -> None:
        """Record the reads and writes of nets that were built elsewhere and run here. They are not differentiated."""
        for op in (op for net in nets if getattr(net, "emitter", None) is not self for op in net.Proto().op):
            self.keep_blob_names([*op.input, *op.output])
            sources = [self.get_version(blob) for blob in op.input]
            if self.regions:
                self.regions[-1].read.update(dict.fromkeys(op.input))
            for blob in op.output:
                self.record_write(blob, Version(blob, sources=[*sources, self.get_version(blob)]))
                if blob in self._values:
                    self._components.views.record_update(self._values[blob])

    def store_value(self, blob: str, value: StagedValue, edge: AliasEdge, may_be_unset: bool = False) -> None:
        """Make `blob` hold `value`. A temporary of this region moves there; any other array is mirrored there."""
        source = self.get_blob(value)
        if source == blob:
            return
        can_move = source in self.anonymous_blobs and not self._is_visible(source) and value.holder is None
        can_move = can_move and value.regions == tuple(self.regions) and not (value.is_foreign or value.source)
        self.release_blob(blob)
        self.add_operator(make_operator("PyKeep" if may_be_unset else "PyAssign", [source], [blob]))
        self.alias_edges[blob, source] = edge._replace(is_array_store=self.is_array(value) is not False)
        if can_move:
            self.move_value(value, blob)
            self.versions[blob].is_move = True
        if self.is_array(value) is not False and not edge.is_republished and (value.view or not can_move):
            self.mirrors[blob] = value, tuple(self.regions)


def make_operator(
    op_type: str, inputs: Iterable[str], outputs: Iterable[str], /, **arguments: Any
) -> proto.OperatorDef:
    return CreateOperator(op_type, list(map(BlobReference, inputs)), list(map(BlobReference, outputs)), **arguments)


def to_abstract_value(value: Any) -> Any:
    """Return the abstract value of what a blob holds."""
    if value is None or type(value) in (bool, int, float):
        return value
    return _drop_object_type(get_value_type(value))


def widen_to_type(abstract_value: Any) -> Any:
    return get_value_type(abstract_value) if isinstance(abstract_value, NUMBERS) else abstract_value


def _drop_object_type(abstract_value: Any) -> Any:
    return None if getattr(abstract_value, "container", None) in (HostObject, NoneValue) else abstract_value


def is_numeric(item: Any) -> bool:
    """Return whether `item` can be the value of a variable's blob."""
    return is_scalar(item) or (isinstance(item, StagedValue) and item.holder is None)


def iterate_values(item: Any) -> Iterable[StagedValue]:
    """Yield the run-time values in `item`, through tuples, lists, dicts, slices and `staged_parts`."""
    if isinstance(item, StagedValue):
        yield item
    elif isinstance(item, list | tuple | dict):
        for element in item.values() if isinstance(item, dict) else item:
            yield from iterate_values(element)
    elif isinstance(item, slice):
        yield from iterate_values((item.start, item.stop, item.step))
    elif hasattr(type(item), "staged_parts"):
        yield from iterate_values(item.staged_parts)
