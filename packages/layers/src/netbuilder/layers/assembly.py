"""Selection of a model's layers for one context, and assembly of their operators into nets."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from netbuilder import proto
from netbuilder.core import BlobReference, Net
from netbuilder.extend.building import claim_weights, remove_columns, walk_operators
from netbuilder.schema import Field, Struct

from .contexts import EXCLUSION_TAGS, InstantiationContext
from .errors import make_model_error
from .layer import ModelLayer
from .model import LayerModelHelper
from .tags import Tags, flatten_tags


class NetAssembler:
    """The layers of a model that one context includes, each with a net of its operators."""

    def __init__(self, model: LayerModelHelper, context: str, include_tags: Any) -> None:
        self._model = model
        self._context = context
        is_prediction = context == InstantiationContext.PREDICTION
        extra_inputs = Struct() if is_prediction else model.trainer_extra_schema
        metrics = Struct() if is_prediction else model.metrics_schema
        self._inputs = _merge_records(model.input_feature_schema, "features", extra_inputs, "extra")
        self._outputs = _merge_records(model.output_schema, "output", metrics, "metrics")
        self._producers = {
            name: layer for layer in reversed(model.layers) for name in _get_blob_names(layer.output_schema)
        }

        self._layer_init_net = Net.from_proto(proto.NetDef())
        self.layer_nets: dict[ModelLayer, Net] = {}
        for layer in model.layers:
            has_included_tag = include_tags is None or not layer.tags.isdisjoint(flatten_tags(include_tags))
            if has_included_tag and EXCLUSION_TAGS[context] not in layer.tags:
                self.layer_nets[layer] = Net.from_proto(proto.NetDef(name="net"))
                layer.add_operators(self.layer_nets[layer], self._layer_init_net, context)

        schema_layers = [layer for layer in model.layers if Tags.PREDICTION_SCHEMA in layer.tags]
        if is_prediction and schema_layers:
            self._replace_with_inputs(schema_layers, self._find_layers_after(schema_layers))
        self._check_producers(list(self.layer_nets), self._explain_exclusion)

    def build_net(self, name: str, preprocessed: bool) -> Net:
        """Return the net of the included layers, without the preprocessing layers if `preprocessed`."""
        if preprocessed:
            self.split_preprocessing()
        net = self._concatenate_layers(name, list(self.layer_nets))
        outputs = self._outputs
        for blob_name in sorted(_get_blob_names(outputs).intersection(self._model.parameters)):
            if not net.BlobIsDefined(blob_name):
                net.AddExternalInput(BlobReference(blob_name))
        undefined_names = {blob_name for blob_name in _get_blob_names(outputs) if not net.BlobIsDefined(blob_name)}
        if undefined_names:
            if not isinstance(outputs, Struct):
                raise self._make_missing_output_error(min(undefined_names))
            outputs = remove_columns(outputs, undefined_names)
        net.set_output_record(outputs)
        self._apply_seed(net)
        return net

    def build_init_net(self) -> Net:
        net = self._model.create_init_net("train_init_net").AppendNet(self._layer_init_net)
        claim_weights(net, self._model.weight_owner, get_output_names(net) - self._model.builtin_constants)
        self._apply_seed(net)
        return net

    def split_preprocessing(self) -> Net:
        """Remove the preprocessing layers, and return them as a net whose output record is the new input record."""
        preprocessing_layers = [layer for layer in self.layer_nets if Tags.PREPROCESSING in layer.tags]
        other_layers = [layer for layer in self.layer_nets if layer not in preprocessing_layers]
        self._check_producers(
            preprocessing_layers, lambda _: f"which runs after the preprocessing. Tag it {Tags.PREPROCESSING!r} too"
        )
        if self._context == InstantiationContext.TRAINING:
            self._check_frozen(preprocessing_layers)
        net = self._concatenate_layers("preprocessing_net", preprocessing_layers)
        self._replace_with_inputs(preprocessing_layers, other_layers)
        net.set_output_record(self._inputs)
        self._apply_seed(net)
        return net

    def _concatenate_layers(self, name: str, layers: Sequence[ModelLayer]) -> Net:
        net = Net(name)
        net.set_input_record(self._inputs)
        self._model.weight_owner.parameter_names.update(self._model.parameters)
        claim_weights(net, self._model.weight_owner)
        for layer in layers:
            net.AppendNet(self.layer_nets[layer])
        return net

    def _apply_seed(self, net: Net) -> None:
        if self._model.seed:
            net.set_rand_seed(*self._model.seed, seed_on_op_def=True)

    # Cutting the graph of layers

    def _collect_reads(self, layers: Iterable[ModelLayer]) -> set[str]:
        operators = (op for layer in layers for op in self.layer_nets[layer].Proto().op)
        return {name for op in walk_operators(operators) for name in op.input}

    def _find_layers_after(self, cut_layers: Sequence[ModelLayer]) -> list[ModelLayer]:
        """Return the included layers, without `cut_layers` and the layers whose outputs only those use."""
        cut_inputs = _collect_input_names(cut_layers)
        kept_layers = [layer for layer in self.layer_nets if layer not in cut_layers]
        for layer in kept_layers[::-1]:
            output_names = _get_blob_names(layer.output_schema)
            if output_names.isdisjoint(cut_inputs):
                continue
            other_layers = [other for other in kept_layers if other is not layer]
            if output_names.isdisjoint(self._collect_reads(other_layers) | _get_blob_names(self._outputs)):
                cut_inputs |= self._collect_reads([layer])
                kept_layers = other_layers
        return kept_layers

    def _replace_with_inputs(self, cut_layers: Sequence[ModelLayer], kept_layers: Sequence[ModelLayer]) -> None:
        """Keep only `kept_layers`. The inputs become those that they read, plus the final outputs of `cut_layers`."""
        live_names = (
            self._collect_reads(kept_layers) | _get_blob_names(self._outputs) | _get_blob_names(self._model.loss)
        )
        cut_inputs = _collect_input_names(cut_layers)
        self.layer_nets = {layer: self.layer_nets[layer] for layer in kept_layers}
        inputs = _wrap_in_struct(self._inputs, "features")
        self._inputs = remove_columns(inputs, _get_blob_names(inputs) - live_names)
        for layer in cut_layers:
            record = layer.output_schema
            output_names = _get_blob_names(record)
            is_intermediate = output_names.isdisjoint(live_names) and not output_names.isdisjoint(cut_inputs)
            if not record or is_intermediate:
                continue
            can_inline = isinstance(record, Struct) and self._inputs.fields.keys().isdisjoint(record.fields)
            self._inputs += record if can_inline else Struct((layer.name, record))

    # Validation

    def _check_producers(self, layers: Sequence[ModelLayer], explain_absence: Callable[[ModelLayer], str]) -> None:
        """Raise if one of `layers` reads the output of a layer that is not among them."""
        external_names = _get_blob_names(self._inputs).union(self._model.parameters)
        for layer in layers:
            for name in sorted(self._collect_reads([layer]) - external_names):
                producer = self._producers.get(name)
                if producer is not None and producer not in layers:
                    layer.raise_error(f"input {name!r} comes from layer {producer.name!r}, {explain_absence(producer)}")

    def _check_frozen(self, preprocessing_layers: Sequence[ModelLayer]) -> None:
        for layer in preprocessing_layers:
            for param in layer.params:
                if param.optimizer != self._model.NoOptim:
                    layer.raise_error(
                        f"the optimizer of {param.parameter.name!r} must be model.NoOptim, "
                        "because a preprocessing layer gets no gradient"
                    )

    def _explain_exclusion(self, layer: ModelLayer) -> str:
        tag = EXCLUSION_TAGS[self._context]
        cause = f"the tag {tag!r}" if tag in layer.tags else "include_tags"
        return (
            f"which {cause} excludes from the {self._context} net. Give both layers the same tags, or merge the paths "
            "with SelectRecordByContext"
        )

    def _make_missing_output_error(self, name: str) -> Exception:
        producer = self._producers.get(name)
        if producer is None:
            return make_model_error(f"no layer produces the output {name!r}")
        return make_model_error(
            f"output {name!r} comes from layer {producer.name!r}, {self._explain_exclusion(producer)}"
        )


def get_output_names(net: Net) -> set[str]:
    return {name for op in net.Proto().op for name in op.output}


def _get_blob_names(record: Field) -> set[str]:
    return {str(column()) for column in record.all_scalars() if column.has_blobs()}


def _collect_input_names(layers: Iterable[ModelLayer]) -> set[str]:
    return {name for layer in layers for name in _get_blob_names(layer.input_record)}


def _wrap_in_struct(record: Field, field_name: str) -> Struct:
    return record if isinstance(record, Struct) else Struct((field_name, record))


def _merge_records(first: Field, first_name: str, second: Field, second_name: str) -> Any:
    """Return a record with the columns of both. One that is not a Struct becomes a field with its name."""
    if not second.all_scalars():
        return first
    if not first.all_scalars():
        return second
    left = _wrap_in_struct(first, first_name)
    right = _wrap_in_struct(second, second_name)
    duplicates = _get_blob_names(left) & {str(right[name]()) for name in right.field_names() if name in left}
    return left + remove_columns(right, duplicates)
