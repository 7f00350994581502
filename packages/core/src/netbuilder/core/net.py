"""Nets, which are sequences of operators, and `Program`, the base class of everything that consists of nets."""

import functools
import itertools
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netbuilder import proto
from netbuilder.errors import BuildError, append_source_location, combine_error_types
from netbuilder.operators import find_operator, get_operators
from netbuilder.proto.renaming import clone_net
from netbuilder.proto.tensors import as_tensor

from . import net_gradients
from .blob import Blob, BlobReference, get_blob_name, get_scoped_blob_name, to_list, to_name_mapping
from .context import NameAllocator, build_context, join_names
from .methods import OperatorMethods
from .operator import CreateOperator, describe_fill_operator, register_python_function
from .resource_ownership import ResourceOwner
from .scope import NameScope, ScopedName

_SEED_MODULUS = 2**32  # `random_seed` is a uint32

_live_programs: "weakref.WeakValueDictionary[int, Program]" = weakref.WeakValueDictionary()  # by serial number
_serial_numbers = itertools.count()


class Program:
    """Base class of everything that can run: nets, steps, plans, builders, tasks and jobs.

    A subclass other than a net or a step defines `to_step(default_name)`, which may freeze the program.
    """

    is_finished = True  # False while nets can still be added
    any_has_metadata = False  # whether any program has had metadata; while it is False, lookups are skipped
    metadata: Mapping[str, Any] = MappingProxyType({})  # the data of plugins, each under its own key
    # The `ValueType` of blobs that a model declares, by name. Only the views of a program use them.
    input_types: Mapping[str, Any] = MappingProxyType({})
    weight_types: Mapping[str, Any] = MappingProxyType({})

    def get_metadata(self, key: str, default: Any) -> Any:
        """Return the metadata under `key`, after storing `default` if there is none."""
        if key not in self.metadata:
            self.metadata = {**self.metadata, key: default}
            Program.any_has_metadata = True
        return self.metadata[key]

    def Nets(self) -> list["Net"]:
        """Return the nets that have been added so far."""
        raise NotImplementedError

    def mark_as_latest(self) -> None:
        """Make this program the first result of `list_programs`."""
        _live_programs[next(_serial_numbers)] = self


def list_programs() -> Iterator[Program]:
    """Yield the live programs of this process, the latest first."""
    for reference in reversed(_live_programs.valuerefs()):
        program = reference()
        if program is not None:
            yield program


def read_captured_values(captured: Mapping[str, Any], interfaces: Iterable[Any]) -> dict[str, Any]:
    """Return the `captured` arrays, and the current values of the Python objects that `interfaces` read."""
    values = dict(captured)
    for interface in interfaces:
        values.update(interface.read_inputs())
    return values


class Net(Program, ResourceOwner, OperatorMethods):
    """A list of operators. `net.FC([x, w, b], "y")` adds one, and returns references to its outputs.

    The operators are stored only in the `NetDef` that `Proto()` returns, so edits to it take effect.
    """

    _proto: proto.NetDef

    def __init__(self, name_or_proto: str | proto.NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, proto.NetDef):
            self._initialize_state(name_or_proto if inplace else copy_net_proto(name_or_proto))
            self._mark_exposed()
        else:
            self._initialize_state(proto.NetDef(name=name_or_proto))
        qualified_name = join_names(build_context.get_builder_name(), self._proto.name)
        self._proto.name = build_context.naming.nets.make_unique(qualified_name)
        if build_context.builder is None:
            self.mark_as_latest()

    @classmethod
    def from_proto(cls, net_proto: proto.NetDef) -> Self:
        """Return a net that wraps `net_proto`, without copying or renaming it."""
        net = cls.__new__(cls)
        net._initialize_state(net_proto)
        net._mark_exposed()
        return net

    def _initialize_state(self, net_proto: proto.NetDef) -> None:
        self._proto = net_proto
        self.captured: dict[str, NDArray[Any]] = {}  # arrays that the net owns, which are fed before each run
        self.interfaces: dict[Any, None] = {}  # an ordered set: the `runtime.interface.Interface` of its staged code
        self.is_confined = False  # it was loaded from a file, so its paths must stay under the workspace's root
        self.missing_setup_message: str | None = None  # the error if no enclosing step `runs_setup`
        self._input_record: Any = None
        self._output_record: Any = None
        self._declared_inputs: set[str] = set()
        self._attributes: dict[str, list[Any]] = defaultdict(list)
        # A cache of the external inputs and of the outputs of the first `_scanned_operator_count` operators.
        self._defined_names: set[str] | None = None
        self._scanned_operator_count = 0
        self._retain_operator_resources(net_proto.op)

    def copy_metadata_from(self, other: "Net", renames: Mapping[str, str] | None = None) -> None:
        """Merge the state that `other` keeps outside its `NetDef`, after its operators were copied with `renames`."""
        renames = renames or {}
        self.captured.update({renames.get(blob, blob): array for blob, array in other.captured.items()})
        self.interfaces.update(other.interfaces)
        self.is_confined = self.is_confined or other.is_confined
        self.missing_setup_message = self.missing_setup_message or other.missing_setup_message
        for name, values in other._attributes.items():
            self._attributes[name] += values

    def create_alias(self) -> "Net":
        """Return a net that shares this one's `NetDef` and records, and has its own copy of the attributes."""
        alias = Net.from_proto(self.Proto())
        alias.copy_metadata_from(self)
        alias._input_record = self._input_record
        alias._output_record = self._output_record
        return alias

    def read_captured(self) -> dict[str, Any]:
        return read_captured_values(self.captured, self.interfaces)

    def Name(self) -> str:
        return self._proto.name

    def Nets(self) -> list["Net"]:
        return [self]

    def Proto(self) -> proto.NetDef:
        self._defined_names = None  # the caller may edit the operators
        self._mark_exposed()
        return self._proto

    def is_empty(self) -> bool:
        """Return whether omitting this net from a program has no effect."""
        return not (len(self) or self._attributes or self.captured or self.interfaces)

    def __len__(self) -> int:
        return len(self._proto.op)

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return self.Name()

    def __repr__(self) -> str:
        return f"<Net {self.Name()!r} with {len(self)} operators>"

    # Operators

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return make_operator_method(op_type, lambda: self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *get_operators()]

    def add_operator(self, op_type: str, inputs: Any, outputs: Any, arguments: Mapping[str, Any]) -> Any:
        """Add an operator, and return None, one reference or a tuple of references for its outputs.

        `outputs` is one or more blobs, their count, or None for the operator's minimum count.
        """
        if outputs is None or isinstance(outputs, int):
            outputs = self._generate_output_names(op_type, outputs)
        op = CreateOperator(op_type, inputs, outputs, **arguments)
        self.append([op])
        references = tuple(BlobReference(name, self) for name in op.output)
        if len(references) == 1:
            return references[0]
        return references or None

    def _generate_output_names(self, op_type: str, count: int | None) -> list[str]:
        if count is None:
            count = find_operator(op_type).outputs[0]
            if count == 1:
                return [self.NextName(op_type)]
        return [self.NextName(op_type, index) for index in range(count)]

    def append(self, ops: Iterable[proto.OperatorDef]) -> None:
        """Add copies of `ops`. Their inputs that the net does not define become external inputs."""
        for op in ops:
            defined_names = self._get_defined_names()
            for name in op.input:
                if name not in defined_names:
                    defined_names.add(name)
                    self._proto.external_input.append(name)
            self._proto.op.add().CopyFrom(op)
            self._retain_operator_resources([op])

    def Const(self, array: Any, blob_out: Blob | None = None, dtype: DTypeLike | None = None) -> Any:
        """Return a blob that holds `array`. Floats become float32 unless `dtype` is given."""
        outputs = 1 if blob_out is None else blob_out
        if isinstance(array, bool) and dtype is None:
            return self.add_operator("ConstantFill", [], outputs, {"dtype": proto.TensorProto.BOOL, "value": array})
        tensor = as_tensor(array)
        if tensor.dtype != object and (dtype is not None or tensor.dtype.kind == "f"):
            tensor = tensor.astype(np.float32 if dtype is None else dtype)
        op_type, arguments = describe_fill_operator(tensor)
        return self.add_operator(op_type, [], outputs, arguments)

    def Python(
        self,
        f: Any,
        grad_f: Any = None,
        pass_workspace: bool = False,
        grad_output_indices: Sequence[int] | None = None,
        grad_input_indices: Sequence[int] | None = None,
    ) -> Callable[..., Any]:
        """`net.Python(f)(inputs, outputs)` adds an operator that calls `f(inputs, outputs)`, with lists of tensors.

        `f` may be `(builder, args, kwargs)`, which creates a new function for each instance of the operator.
        `grad_f` receives the inputs, the outputs and the gradients of the outputs at `grad_output_indices`, and feeds
        the gradients of the inputs at `grad_input_indices`. With `pass_workspace`, both receive the workspace too.
        """
        token, callback = register_python_function(f, grad_f, pass_workspace, grad_output_indices, grad_input_indices)
        self._retain_resources({token: callback})

        def add_operator(inputs: Any = (), outputs: Any = 1, **arguments: Any) -> Any:
            return self.add_operator("Python", inputs, outputs, {**arguments, "token": token})

        return add_operator

    def LogInfo(self, *msg_or_blobs: Blob) -> None:
        """Print these messages and blobs when the net runs."""
        for item in msg_or_blobs:
            blob = item if isinstance(item, BlobReference) else self.Const(item)
            self.add_operator("Print", blob, [], {})

    def AppendNet(self, net: "Net", device_option: proto.DeviceOption | None = None) -> Self:
        """Add copies of the operators of `net`. Those without a device option get `device_option`."""
        appended = copy_net_proto(net._proto)
        for op in appended.op:
            if device_option is not None and not op.HasField("device_option"):
                op.device_option.CopyFrom(device_option)
        self.append(appended.op)
        for name in appended.external_output:
            if name not in self._proto.external_output:
                self._proto.external_output.append(name)
        self.copy_metadata_from(net)
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Blob] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: Mapping[str, Callable[..., None]] | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> "Net":
        """Return a copy named `name`, with blobs renamed by `blob_remap` and only the operators at `op_id_mask`.

        `remap_funcs[type](op, prefix, blob_remap)` may edit the copy of each operator of that type.
        """
        renames = to_name_mapping(blob_remap)
        clone_proto = clone_net(self._proto, name, renames, op_id_mask, remap_funcs, update_external_list)
        clone = Net(clone_proto, inplace=True)
        clone.copy_metadata_from(self, renames)
        if keep_schema:
            clone._input_record = clone._rebind_record(self._input_record, renames)
            clone._output_record = clone._rebind_record(self._output_record, renames)
        return clone

    def _rebind_record(self, record: Any, renames: Mapping[str, str]) -> Any:
        """Return a copy of `record` whose blobs are renamed and belong to this net."""
        if record is None:
            return None
        blobs = [BlobReference(renames.get(blob.name, blob.name), self) for blob in record.field_blobs()]
        return record.with_blobs(blobs)

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[BlobReference, Any]:
        """Add the backward pass of the operators from index `skip` on, and return each blob's gradient.

        `ys` is one or more blobs, whose gradients are ones, or a mapping from blobs to their gradients.
        """
        seeds = ys if isinstance(ys, Mapping) else dict.fromkeys(to_list(ys))
        seed_names = {get_blob_name(y): None if seed is None else get_blob_name(seed) for y, seed in seeds.items()}
        return net_gradients.add_backward_pass(self, seed_names, skip)

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Assign the operators that have no device option to the GPU `gpu_id`.

        `use_cudnn` sets their engine, which Caffe2 uses if it runs the saved net.
        """
        self._proto.device_option.device_type = proto.CUDA
        self._proto.device_option.device_id = gpu_id
        if use_cudnn:
            for op in self._proto.op:
                op.engine = "CUDNN"

    def set_rand_seed(self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False) -> None:
        """Seed the operators that have been added so far.

        With `sequence_seed` they get `seed`, `seed + 1`, ... Otherwise, with `seed_on_op_def`, each gets `seed` plus a
        hash of its type and blobs. With neither, they share one stream that the net seeds.
        """
        if not (sequence_seed or seed_on_op_def):
            self._proto.device_option.random_seed = seed
            return
        for index, op in enumerate(self._proto.op):
            offset = index if sequence_seed else zlib.crc32(repr((op.type, *op.input, *op.output)).encode())
            op.device_option.random_seed = (seed + offset) % _SEED_MODULUS

    # Names

    @functools.cached_property
    def _name_allocator(self) -> NameAllocator:
        return NameAllocator()

    def _get_defined_names(self) -> set[str]:
        """Return the external inputs and the outputs of all operators. The cache is updated incrementally."""
        if self._defined_names is None or self._scanned_operator_count > len(self):
            self._defined_names = set(self._proto.external_input)
            self._scanned_operator_count = 0
        for op in self._proto.op[self._scanned_operator_count :]:
            self._defined_names.update(op.output)
        self._scanned_operator_count = len(self)
        return self._defined_names

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """Return an unused name such as `<net>/<prefix>` or `<net>/<prefix>_2`, without the current name scope."""
        scope = build_context.name_scope
        output_suffix = "" if output_id is None else f":{output_id}"

        def format_name(attempt: int) -> str:
            if not prefix:
                return f"{scope}{self.Name()}_blob_{attempt}"
            attempt_suffix = f"_{attempt + 1}" if attempt else ""
            return f"{scope}{self.Name()}/{prefix}{attempt_suffix}{output_suffix}"

        return self._name_allocator.allocate_name(format_name, self._get_defined_names()).removeprefix(scope)

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        """Return the first unused blob of `prefix`, `prefix_auto_0`, `prefix_auto_1`, ..."""

        def format_name(attempt: int) -> str:
            return f"{prefix}_auto_{attempt - 1}" if attempt else str(prefix)

        return BlobReference(self._name_allocator.allocate_name(format_name, self._get_defined_names()), self)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        return self.NextBlob(ScopedName(prefix))

    def BlobIsDefined(self, blob: Blob) -> bool:
        return get_blob_name(blob) in self._get_defined_names()

    def UsesBlob(self, blob: Blob) -> bool:
        return get_blob_name(blob) in self.UsedBlobNames()

    def UsedBlobNames(self) -> set[str]:
        names = {name for op in self._proto.op for name in (*op.input, *op.output)}
        return names.union(self._proto.external_input, self._proto.external_output)

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"net {self.Name()!r} does not define blob {get_blob_name(blob_name)!r}")
        return BlobReference(blob_name, self)

    # Inputs, outputs and attributes

    def AddExternalInput(self, *inputs: Any) -> Any:
        references = self.AddExternalInputs(*inputs)
        return references[0] if len(references) == 1 else references

    def AddExternalInputs(self, *inputs: Any) -> list[Any]:
        """Declare blobs, or the columns of records, as inputs. Return a reference or a record for each."""
        return [
            self._declare_input_record(item) if hasattr(type(item), "with_blobs") else self._declare_input(item)
            for item in inputs
        ]

    def _declare_input(self, blob: Blob) -> BlobReference:
        name = get_scoped_blob_name(blob)
        if name in self._declared_inputs:
            raise ValueError(f"net {self.Name()!r} already has the input {name!r}")
        self._declared_inputs.add(name)
        if name not in self._proto.external_input:
            self._proto.external_input.append(name)
        self._get_defined_names().add(name)
        return BlobReference(name, self)

    def _declare_input_record(self, record: Any) -> Any:
        blobs = record.field_blobs() if record.has_blobs() else [name or "input" for name in record.field_names()]
        return record.with_blobs(list(map(self._declare_input, blobs)))

    def set_input_record(self, input_record: Any) -> Any:
        """Set and return the input record. A schema gets blobs, in a name scope with the net's name."""
        if self._input_record is not None:
            raise ValueError(f"net {self.Name()!r} already has an input record")
        if input_record.has_blobs():
            self._declared_inputs.difference_update(map(get_blob_name, input_record.field_blobs()))
            self._input_record = self._declare_input_record(input_record)
        else:
            with NameScope(self.Name()):
                self._input_record = self._declare_input_record(input_record)
        return self._input_record

    def set_output_record(self, record: Any) -> None:
        """Set the output record, and declare its blobs as external outputs."""
        if self._output_record is not None:
            raise ValueError(f"net {self.Name()!r} already has an output record")
        new_outputs = [blob for blob in record.field_blobs() if get_blob_name(blob) not in self._proto.external_output]
        self.AddExternalOutput(*new_outputs)
        self._output_record = record

    def input_record(self) -> Any:
        return self._input_record

    def output_record(self) -> Any:
        return self._output_record

    def AddExternalOutput(self, *outputs: Blob) -> None:
        for name in map(get_scoped_blob_name, outputs):
            if not self.BlobIsDefined(name):
                raise ValueError(f"net {self.Name()!r} cannot output blob {name!r}, which it does not define")
            self._proto.external_output.append(name)

    AddExternalOutputs = AddExternalOutput

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_output]

    def add_attribute(self, name: str, obj: Any) -> None:
        self._attributes[name].append(obj)

    def get_attributes(self, name: str) -> list[Any]:
        return list(self._attributes.get(name, ()))


def get_current_net() -> Net:
    """Return the net to which the current builder adds operators. A builder must be open."""
    assert build_context.builder is not None
    net = build_context.builder.current_net()
    assert isinstance(net, Net)
    return net


def copy_net_proto(net_proto: proto.NetDef) -> proto.NetDef:
    copy = proto.NetDef()
    copy.CopyFrom(net_proto)
    return copy


def make_operator_method(op_type: str, get_net: Callable[[], Net]) -> Callable[..., Any]:
    """Return a function that adds an operator to `get_net()`, with the operator's name, docstring and signature."""
    try:
        definition = find_operator(op_type)
    except BuildError as error:
        message = append_source_location(build_context.get_source_location(), str(error))
        raise combine_error_types(BuildError, AttributeError)(message) from None

    def add_operator(inputs: Any = (), outputs: Any = None, **arguments: Any) -> Any:
        return get_net().add_operator(op_type, inputs, outputs, arguments)

    add_operator.__name__ = op_type
    add_operator.__doc__ = definition.help
    add_operator.__signature__ = definition.method_signature  # type: ignore[attr-defined]
    return add_operator
