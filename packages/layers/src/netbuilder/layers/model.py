"""A model: its inputs, its layers in order, and its outputs, metrics and losses."""

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder import hooks, proto, schema
from netbuilder.core import BlobReference, CurrentNameScope, NamingContext, Net, Program, ScopedName
from netbuilder.errors import suggest_names
from netbuilder.extend.building import WeightOwner
from netbuilder.extend.program_ir import infer_output_types
from netbuilder.operators import get_operators
from netbuilder.schema import Field, Scalar, Struct

from .contexts import InstantiationContext
from .errors import make_model_error
from .layer import ModelLayer
from .library.functional import get_operator_layer
from .parameter import LayerParameter, make_fill_operator
from .parameter_sharing import resolve_shared_name
from .regularizers import Regularizer
from .type_table import TypeTable


class LayerModelHelper(Program):
    """`model.FC(record, 10)` adds a layer and returns its output record; so does any operator, such as `model.Relu`.

    `input_feature_schema` is available in every context, and `trainer_extra_schema`, such as labels, in all but
    prediction. Both get blobs that are named after their fields, unless they have blobs and `keep_blobs` is true.
    """

    def __init__(
        self, name: str, input_feature_schema: Field, trainer_extra_schema: Field, keep_blobs: bool = False
    ) -> None:
        self.name = name
        self.scope = CurrentNameScope()
        self.net = Net.from_proto(proto.NetDef(name=name))  # only allocates blob names, and has no operators
        self.input_feature_schema = self._create_input_record(input_feature_schema, keep_blobs)
        self.trainer_extra_schema = self._create_input_record(trainer_extra_schema, keep_blobs)
        self.output_schema: Any = Struct()
        self.metrics_schema: Any = Struct()
        self.loss: Any = Struct()
        self.default_optimizer: Callable[..., None] | None = None
        self.layers: list[ModelLayer] = []
        self.parameters: dict[str, LayerParameter] = {}
        self.global_constants: dict[str, BlobReference] = {}
        self.seed: tuple[int, bool] | None = None  # the arguments of store_seed
        self.types = TypeTable()
        self.weight_owner = WeightOwner(name)
        self._initializers: list[proto.OperatorDef] = []  # for the constants and parameters that belong to no layer

        self.add_global_constant("ONE", 1.0)
        self.add_global_constant("NAN", np.nan)
        self.add_global_constant("ZERO", 0.0)
        self.add_global_constant("ZERO_RANGE", [0, 0], np.int32)
        self.builtin_constants = frozenset(map(str, self.global_constants.values()))  # equal in all models

    def _create_input_record(self, record: Field, keep_blobs: bool) -> Any:
        if keep_blobs and record.has_blobs():
            return record.clone()
        return schema.NewRecord(self.net, record)

    # Layers

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        layer_types = _collect_layer_types()
        if name not in layer_types and name not in get_operators():
            suggestion = suggest_names(name, dir(self)) + hooks.format_plugin_problems()
            raise make_model_error(f"there is no layer or operator {name!r}.{suggestion}", AttributeError)
        constructor = layer_types.get(name) or get_operator_layer(name)

        def add_layer(*args: Any, **kwargs: Any) -> Any:
            return self.add_layer(constructor(self, *args, **kwargs))

        signature = inspect.signature(constructor)
        _, *parameters = signature.parameters.values()
        add_layer.__name__ = name
        add_layer.__doc__ = constructor.__doc__
        add_layer.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return add_layer

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_collect_layer_types(), *get_operators()]

    def next_layer_name(self, prefix: str) -> str:
        return _make_unique_name(ScopedName(prefix), {layer.name for layer in self.layers})

    def add_layer(self, layer: ModelLayer) -> Any:
        output_schema = vars(layer).get("output_schema")
        if not isinstance(output_schema, Field):
            layer.raise_error(f"__init__ must set output_schema to a record, got {output_schema!r}")
        self.layers.append(layer)
        self.parameters.update({param.parameter.name: param for param in layer.params})
        return output_schema

    # Outputs

    def add_loss(self, loss: Field, name: str = "unnamed") -> None:
        """Add a term to the training objective, which is the sum of all losses."""
        losses = self.loss if isinstance(self.loss, Struct) else Struct(("unnamed", self.loss))
        self.loss = losses + Struct((_make_unique_name(name, losses.fields), loss))

    def add_output_schema(self, name: str, value: Field) -> None:
        self.output_schema = _append_field(self.output_schema, "output_schema", name, value)

    def add_metric_field(self, name: str, value: Field) -> None:
        self.metrics_schema = _append_field(self.metrics_schema, "metrics_schema", name, value)

    def filter_metrics_schema(self, white_set: Collection[str]) -> None:
        """Keep only the metrics whose names are in `white_set`."""
        columns = zip(self.metrics_schema.field_names(), self.metrics_schema.all_scalars(), strict=True)
        self.metrics_schema = Struct(*((name, column) for name, column in columns if name in white_set))

    # Constants and parameters

    def add_global_constant(
        self,
        name: str,
        array: Any = None,
        dtype: DTypeLike | None = None,
        initializer: Callable[[BlobReference], proto.OperatorDef] | None = None,
    ) -> BlobReference:
        """Return a blob that the init net fills with `array`, or with the operator `initializer(blob)`."""
        if name in self.global_constants:
            raise make_model_error(f"model {self.name!r} already has a constant {name!r}")
        if (array is None) == (initializer is None):
            raise make_model_error(f"constant {name!r} requires exactly one of `array` and `initializer`")
        blob = self.net.NextBlob(name)
        net = Net.from_proto(proto.NetDef())
        if initializer:
            net.append([initializer(blob)])
        else:
            net.Const(array, blob, dtype)
            inferred_dtype, shape = self.types.infer_outputs(net, ()).get(blob.name, (np.void, ()))
            self.types.set_blob_type(Scalar(blob=blob), inferred_dtype, shape)
        self._initializers += net.Proto().op
        self.global_constants[name] = blob
        return blob

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int],
        initializer: Any,
        optimizer: Callable[..., None] | None = None,
        ps_param: Any = None,
        regularizer: Regularizer | None = None,
    ) -> LayerParameter:
        """Create a parameter that belongs to no layer. `initializer` is an array, or `(operator_type, arguments)`."""
        name = ScopedName(str(param_name))
        param = self.get_or_create_parameter(name, shape, initializer, optimizer, ps_param, regularizer)
        if param.parameter.name not in self.parameters:
            self.parameters[param.parameter.name] = param
            self._initializers.append(param.initializer)
            self.types.set_blob_type(Scalar(blob=param.parameter), np.float32, param.shape)
        return param

    def get_or_create_parameter(
        self,
        name: str,
        shape: Sequence[int],
        initializer: Any,
        optimizer: Callable[..., None] | None,
        ps_param: Any,
        regularizer: Regularizer | None,
    ) -> LayerParameter:
        """Return the parameter that `name` is shared with, or else a new one, which is not yet in `parameters`."""
        name = resolve_shared_name(name)
        shape = tuple(map(int, shape))
        existing = self.parameters.get(name)
        if existing is None:
            fill = make_fill_operator(name, shape, initializer)
            return LayerParameter(BlobReference(name), shape, fill, optimizer, ps_param, regularizer)
        if existing.shape != shape:
            raise make_model_error(
                f"parameter {name!r} has shape {list(existing.shape)}, so it cannot be shared with shape {list(shape)}"
            )
        return existing

    @property
    def params(self) -> list[BlobReference]:
        return [param.parameter for param in self.parameters.values()]

    def NoOptim(self, *args: Any, **kwargs: Any) -> None:
        """Add no update. Use it as the optimizer of a frozen parameter."""

    def create_init_net(self, name: str) -> Net:
        """Return a net that fills the constants, and the parameters that belong to no layer."""
        net = Net(name)
        net.append(self._initializers)
        return net

    def store_seed(self, seed: int, sequence_seed: bool = True) -> None:
        """Seed the generated nets. See `Net.set_rand_seed`."""
        self.seed = seed, sequence_seed

    def Nets(self) -> list[Net]:
        return []  # the generate_* functions create them on demand

    def to_preview_step(self) -> Net:
        """Return a net for display, with the training operators of every layer regardless of its tags."""
        net = Net.from_proto(proto.NetDef(name=self.name))
        with NamingContext():
            for layer in self.layers:
                layer.add_operators(net, Net.from_proto(proto.NetDef()), InstantiationContext.TRAINING)
        columns = [*self.input_feature_schema.all_scalars(), *self.trainer_extra_schema.all_scalars()]
        net.input_types = {str(column()): self.types.get_blob_type(column).value_type for column in columns}
        initializers = [*self._initializers, *(param.initializer for param in self.parameters.values())]
        weight_types = {op.output[0]: infer_output_types(op, [])[0] for op in initializers}
        net.weight_types = {name: value_type for name, value_type in weight_types.items() if value_type}
        return net

    def __repr__(self) -> str:
        element_count = sum(math.prod(param.shape) for param in self.parameters.values())
        lines = [f"{self.name}: {len(self.layers)} layers, {element_count:,} parameters"]
        for layer in self.layers:
            lines.append(f"  {layer.name}: {type(layer).__name__}  {', '.join(sorted(layer.tags))}".rstrip())
        return "\n".join(lines)


def _collect_layer_types() -> dict[str, type[ModelLayer]]:
    return hooks.collect_contributions("netbuilder_layers", _get_layer_type_name)


def _get_layer_type_name(layer_type: object) -> str:
    if not (isinstance(layer_type, type) and issubclass(layer_type, ModelLayer)):
        raise TypeError(f"{layer_type!r} is not a subclass of ModelLayer")
    return layer_type.__name__


def _make_unique_name(name: str, used_names: Collection[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_auto_{index}" for index in itertools.count()))
    return next(candidate for candidate in candidates if candidate not in used_names)


def _append_field(record: Field, record_name: str, field_name: str, value: Field) -> Struct:
    if not isinstance(record, Struct):
        raise make_model_error(
            f"cannot add field {field_name!r}: {record_name} must be a Struct, got {type(record).__name__}"
        )
    if field_name in record:
        raise make_model_error(f"{record_name} already has a field {field_name!r}")
    return record + Struct((field_name, value))
