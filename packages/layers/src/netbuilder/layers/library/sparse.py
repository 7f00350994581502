"""Layers on ids, lists of ids, and lists of ids with scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.core import DataType, Net
from netbuilder.schema import FeatureSpec, List, Metadata, Scalar, Struct

from ..layer import INTEGER_KINDS, Model, ModelLayer, format_type_mismatch
from ..records import get_key, has_scores
from ..tags import Tags
from .defaults import apply_default, make_constant_initializer, make_uniform_initializer

_REDUCERS_WITH_TRAINED_SCORES = ("PositionWeighted", "RecencyWeighted")
_REDUCERS = ("Sum", "Mean", "Max", "Sqrt", "None", "WeightedSum", *_REDUCERS_WITH_TRAINED_SCORES)

# For each feature type, the names of the output fields that hold its list items.
_ITEM_FIELD_NAMES = {"FLOAT": [], "ID_LIST": ["values"], "ID_SCORE_LIST": ["ids", "scores"]}
_MAP_COLUMN_COUNT = 3  # lengths, keys, and values or their lengths


def _find_categorical_limit(column: Scalar) -> int | None:
    return column.metadata.categorical_limit if column.metadata else None


def _get_categorical_limit(layer: ModelLayer, ids: Scalar) -> int:
    limit = _find_categorical_limit(ids)
    if not limit:
        layer.raise_error(
            f"column {ids().name!r} has no categorical_limit, so the table size is unknown. Declare it as "
            "Scalar(np.int64, metadata=Metadata(categorical_limit=...)), or hash it with SparseFeatureHash"
        )
    return int(limit)


def _get_id_column(layer: ModelLayer) -> Scalar:
    """Return the ids of a layer whose input is a column of ids, or a list of ids."""
    return layer.column(kinds=INTEGER_KINDS, ranks=[0]) if isinstance(layer.input_record, Scalar) else layer.ids()


class SparseLookup(ModelLayer):
    """An embedding of shape `inner_shape` for each id, in a table with as many rows as the ids' `categorical_limit`.

    A list's embeddings are pooled by `reducer`: `Sum`, `Mean`, `Max`, `Sqrt` (the sum over the root of the length) or
    `None`. `WeightedSum` weights them by the list's scores, and so do `PositionWeighted`, `RecencyWeighted` and
    `use_external_weights`, which also propagate gradients to the scores. A column of ids is not pooled.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        inner_shape: int | Sequence[int],
        reducer: str = "Sum",
        weight_init: Any = None,
        weight_optim: Any = None,
        name: str = "sparse_lookup",
        regularizer: Any = None,
        use_external_weights: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.id_column = _get_id_column(self)
        self.reducer = str(reducer)
        if self.reducer not in _REDUCERS:
            self.raise_error(f"reducer must be one of {', '.join(_REDUCERS)}, got {reducer!r}")
        if use_external_weights and reducer not in ("Sum", "WeightedSum"):
            self.raise_error(f"use_external_weights requires reducer 'Sum' or 'WeightedSum', got {reducer!r}")
        self.trains_scores = use_external_weights or reducer in _REDUCERS_WITH_TRAINED_SCORES
        if self.trains_scores and not has_scores(self.input_record):
            self.raise_error(format_type_mismatch("", self.input_record, "a list of ids with scores"))

        row_count = _get_categorical_limit(self, self.id_column)
        row_shape = tuple(map(int, np.atleast_1d(inner_shape)))
        default_init = make_uniform_initializer(row_count, uniform_weight_init_scale_numerator)
        weight_init = apply_default(weight_init, default_init)
        self.w = self.create_param("w", [row_count, *row_shape], weight_init, weight_optim, regularizer=regularizer)
        # Caffe2 expects this blob in the layer's checkpoints.
        self.create_param("scale_bias", [], make_constant_initializer(0), model.NoOptim)
        self.output_schema = self.new_column((np.float32, row_shape))

    def add_ops(self, net: Net) -> None:
        record = self.input_record
        ids = self.id_column()
        output = self.output_schema()
        if isinstance(record, Scalar) or self.reducer == "None":
            net.Gather([self.w, ids], output, wrap_indices=False)
        elif self.reducer == "Max":
            net.LengthsMax([net.Gather([self.w, ids], wrap_indices=False), record.lengths()], output)
        elif self.trains_scores or self.reducer == "Sqrt" or (self.reducer == "WeightedSum" and has_scores(record)):
            weights = net.LengthsToWeights(record.lengths()) if self.reducer == "Sqrt" else record.values()
            inputs = [self.w, weights, ids, record.lengths()]
            net.SparseLengthsWeightedSum(inputs, output, grad_on_weights=self.trains_scores)
        elif self.reducer == "Mean":
            net.SparseLengthsMean([self.w, ids, record.lengths()], output)
        else:
            net.SparseLengthsSum([self.w, ids, record.lengths()], output)


class SparseFeatureHash(ModelLayer):
    """The input with its ids mapped below `modulo`: by a hash, or as the remainder of `id` or of `id // divisor`."""

    default_tags = (Tags.CPU_ONLY,)

    def __init__(
        self,
        model: Model,
        input_record: Any,
        seed: int = 0,
        modulo: int | None = None,
        use_hashing: bool = True,
        use_divide_mod: bool = False,
        divisor: int | None = None,
        name: str = "sparse_feature_hash",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        input_ids = _get_id_column(self)
        metadata = input_ids.metadata or Metadata()
        desired_hash_size = getattr(metadata.feature_specs, "desired_hash_size", None)
        self.modulo = apply_default(modulo, desired_hash_size) or _get_categorical_limit(self, input_ids)
        if use_divide_mod and (use_hashing or not divisor or divisor < 1):
            self.raise_error(
                "use_divide_mod requires use_hashing=False and a positive divisor, "
                f"got use_hashing={use_hashing}, divisor={divisor}"
            )
        self.seed = seed
        self.use_hashing = use_hashing
        self.divisor = divisor if use_divide_mod else None
        self.output_schema = self.create_record(self.input_record)
        self.output_ids = self.output_schema if isinstance(self.output_schema, Scalar) else get_key(self.output_schema)
        self.output_ids.set_metadata(metadata._replace(categorical_limit=self.modulo))

    def add_ops(self, net: Net) -> None:
        for source, target in zip(self.input_record.all_scalars(), self.output_schema.all_scalars(), strict=True):
            if target is not self.output_ids:
                net.Copy(source(), target())
            elif self.use_hashing:
                net.IndexHash(source(), target(), seed=self.seed, modulo=self.modulo)
            else:
                ids = net.Div([source(), net.Const(self.divisor, dtype=source.dtype)]) if self.divisor else source()
                net.Mod(ids, target(), divisor=self.modulo, sign_follow_divisor=True)


class PositionWeighted(ModelLayer):
    """Outputs `position_weights`: for each id in a list, a trainable weight for its index in that list."""

    default_tags = (Tags.HANDLE_AS_SPARSE_LAYER,)

    def __init__(
        self, model: Model, input_record: Any, weight_optim: Any = None, name: str = "position_weights", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        ids = self.ids()
        lengths = self.input_record.lengths
        position_count = _get_categorical_limit(self, lengths if lengths.metadata else ids)
        self.pos_w = self.create_param("pos_w", [position_count], make_constant_initializer(1), weight_optim)
        self.output_schema = Struct(("position_weights", self.new_column(np.float32, "pos_w_gather")))

    def add_ops(self, net: Net) -> None:
        net.Gather([self.pos_w, net.LengthsRangeFill(self.input_record.lengths())], self.output_schema.field_blobs())


class BucketWeighted(ModelLayer):
    """Outputs `bucket_weights`: for each score in a list, a trainable weight for its bucket.

    The buckets lie between `bucket_boundaries`, or are the integers below `max_score`.
    """

    default_tags = (Tags.HANDLE_AS_SPARSE_LAYER,)

    def __init__(
        self,
        model: Model,
        input_record: Any,
        max_score: int = 0,
        bucket_boundaries: Sequence[float] | None = None,
        hash_buckets: bool = True,
        weight_optim: Any = None,
        name: str = "bucket_weighted",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.scores = self.column("values:values")
        self.boundaries = None if bucket_boundaries is None else list(map(float, bucket_boundaries))
        self.bucket_count = max_score if self.boundaries is None else len(self.boundaries) + 1
        if self.bucket_count < 1:
            self.raise_error(f"max_score must be positive if bucket_boundaries is None, got {max_score}")
        self.hash_buckets = hash_buckets
        self.bucket_w = self.create_param("bucket_w", [self.bucket_count], make_constant_initializer(1), weight_optim)
        self.output_schema = Struct(("bucket_weights", self.new_column(np.float32, "bucket_w_gather")))

    def add_ops(self, net: Net) -> None:
        if self.boundaries is None:
            buckets = net.Cast(self.scores(), to=DataType.INT32)
        else:
            buckets = net.Bucketize(self.scores(), boundaries=self.boundaries)
        if self.hash_buckets:
            buckets = net.IndexHash(buckets, modulo=self.bucket_count)
        net.Gather([self.bucket_w, buckets], self.output_schema.field_blobs(), wrap_indices=False)


class MergeIdLists(ModelLayer):
    """For each row, the sorted union of several lists of ids."""

    def __init__(self, model: Model, input_record: Any, name: str = "merged", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        id_lists = self.field("", Struct, "a Struct of lists of ids").fields
        if not id_lists:
            self.raise_error("input_record must have at least one list of ids, got an empty Struct")
        id_columns = [self.ids(path) for path in id_lists]
        self.input_blobs = []
        for id_list, ids in zip(id_lists.values(), id_columns, strict=True):
            self.input_blobs += [id_list.lengths(), ids()]
        limits = [_find_categorical_limit(ids) or 0 for ids in id_columns]
        metadata = Metadata(categorical_limit=max(limits)) if all(limits) else None
        self.output_schema = self.create_record(List(Scalar(id_columns[0].dtype, metadata=metadata)))

    def add_ops(self, net: Net) -> None:
        net.MergeIdLists(self.input_blobs, self.output_schema.field_blobs())


class MapToRange(ModelLayer):
    """Outputs `indices` below `max_index`. Training numbers new ids from 1; in other contexts they map to 0."""

    def __init__(
        self, model: Model, input_record: Any, max_index: int, name: str = "map_to_range", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.handler = self.create_param("handler", [], ("LongIndexCreate", {"max_elements": max_index}), model.NoOptim)
        indices = self.new_column((np.int64, self.column(kinds=INTEGER_KINDS).dtype.shape), "indices")
        indices.set_metadata(Metadata(categorical_limit=max_index))
        self.output_schema = Struct(("indices", indices), ("handler", self.handler))

    def add_ops(self, net: Net) -> None:
        net.IndexFreeze(self.handler, self.handler)
        self.add_train_ops(net)

    def add_train_ops(self, net: Net) -> None:
        net.IndexGet([self.handler, self.input_record()], self.output_schema.indices())


class FeatureSparseToDense(ModelLayer):
    """From maps keyed by feature id, the features that each `(field, FeatureSpec)` of `input_specs` lists, in order.

    `FLOAT` outputs a vector, with `default_dense_value` (0) for missing features. `ID_LIST` outputs `ranges`, an
    offset and a length in `values` for each feature; `ID_SCORE_LIST` outputs `ranges` in `ids` and `scores`.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        input_specs: Sequence[tuple[str, FeatureSpec]],
        name: str = "feature_sparse_to_dense",
        default_dense_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.input_specs = list(input_specs)
        self.default_dense_value = float(default_dense_value or 0)
        output_fields = [(path, self._build_output_type(path, spec)) for path, spec in self.input_specs]
        self.output_schema = self.create_record(Struct(*output_fields))

    def _build_output_type(self, path: str, spec: FeatureSpec) -> Any:
        item_names = _ITEM_FIELD_NAMES.get(spec.feature_type)
        if item_names is None:
            self.raise_error(f"feature_type must be one of {', '.join(_ITEM_FIELD_NAMES)}, got {spec.feature_type!r}")
        expected = f"a map from feature ids to {spec.feature_type}"
        columns = self.field(path, List, expected).all_scalars()
        if len(columns) != _MAP_COLUMN_COUNT + len(item_names):
            self.raise_error(format_type_mismatch(path, self.input_record[path], expected))
        feature_count = len(spec.feature_ids)
        if not item_names:
            return np.float32, (feature_count,)
        item_fields = zip(item_names, columns[_MAP_COLUMN_COUNT:], strict=True)
        return Struct(("ranges", (np.int32, (feature_count, 2))), *item_fields)

    def add_ops(self, net: Net) -> None:
        for path, spec in self.input_specs:
            lengths, keys, values, *input_items = self.input_record[path].field_blobs()
            dense_output, *output_items = self.output_schema[path].field_blobs()
            if input_items:
                default = net.Const([0, 0], dtype=np.int32)
                values = net.LengthsToRanges(values)
            else:
                default = net.Const(self.default_dense_value)
            net.SparseToDenseMask([keys, values, default, lengths], dense_output, mask=list(spec.feature_ids))
            for source, target in zip(input_items, output_items, strict=True):
                net.Alias(source, target)
