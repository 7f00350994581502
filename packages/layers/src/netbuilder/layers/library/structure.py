"""Layers that concatenate, split and select records."""

from collections.abc import Mapping, Sequence
from typing import Any

from netbuilder import schema
from netbuilder.core import BlobReference, Net
from netbuilder.errors import suggest_names
from netbuilder.schema import Field, List, Scalar, Struct

from ..contexts import CONTEXTS, InstantiationContext
from ..layer import ANY_KIND, INTEGER_KINDS, Model, ModelLayer, format_type_mismatch
from ..records import describe_record


class Concat(ModelLayer):
    """The columns concatenated along `axis`, where 0 is the batch; or with `add_axis`, stacked along a new axis."""

    def __init__(
        self, model: Model, input_record: Any, axis: int = 1, add_axis: int = 0, name: str = "concat", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.axis = axis
        self.add_axis = bool(add_axis)
        min_axis = int(self.add_axis)  # a new axis cannot precede the batch axis
        if axis < min_axis:
            self.raise_error(f"axis must be at least {min_axis} with add_axis={add_axis}, got {axis}")

        columns = self.get_columns()
        first = columns[0]
        for path in self.input_record.fields:
            column = self.column(path, ANY_KIND, range(axis - min_axis, axis + 3))
            if column.dtype.base != first.dtype.base or self._get_fixed_sizes(column) != self._get_fixed_sizes(first):
                self.raise_error(
                    f"field {path!r} is {describe_record(column)}, "
                    f"which is incompatible with the first field, {describe_record(first)}"
                )

        row_shape = self._get_fixed_sizes(first)
        if self.add_axis:
            row_shape.insert(axis - 1, len(columns))
        elif axis > 0:
            row_shape.insert(axis - 1, sum(column.dtype.shape[axis - 1] for column in columns))
        self.output_schema = self.new_column((first.dtype.base, tuple(row_shape)))

    def _get_fixed_sizes(self, column: Scalar) -> list[int]:
        """Return the dimensions of a row that must be equal in all columns."""
        sizes = list(column.dtype.shape)
        if self.axis > 0 and not self.add_axis:
            del sizes[self.axis - 1]
        return sizes

    def add_ops(self, net: Net) -> None:
        outputs = [self.output_schema(), "sizes"]
        net.Concat(self.input_record.field_blobs(), outputs, axis=self.axis, add_axis=self.add_axis)


class Split(ModelLayer):
    """A tuple of `num_splits` equal slices along `axis`, or of slices with the sizes in `split`."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        num_splits: int = 1,
        axis: int = 1,
        name: str = "split",
        split: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.check_positive(axis=axis, num_splits=num_splits)
        dtype = self.column(kinds=ANY_KIND, ranks=range(axis, axis + 3)).dtype
        axis_size = dtype.shape[axis - 1]
        self.axis = axis
        self.split = list(split or [axis_size // num_splits] * num_splits)
        if sum(self.split) != axis_size:
            argument = f"split={split}" if split else f"num_splits={num_splits}"
            self.raise_error(f"axis {axis} of size {axis_size} cannot be divided by {argument}")
        outputs = []
        for index, size in enumerate(self.split):
            row_shape = (*dtype.shape[: axis - 1], size, *dtype.shape[axis:])
            outputs.append(self.new_column((dtype.base, row_shape), f"output_{index}"))
        self.output_schema = schema.Tuple(*outputs)

    def add_ops(self, net: Net) -> None:
        net.Split(self.input_record(), self.output_schema.field_blobs(), split=self.split, axis=self.axis)


class GatherRecord(ModelLayer):
    """The rows of `record` at `indices`, including the items of their lists."""

    def __init__(self, model: Model, input_record: Any, name: str = "gather_record", **kwargs: Any) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.indices = self.column("indices", INTEGER_KINDS)
        self.output_schema = self.create_record(self.field("record", Field, "any record"))

    def add_ops(self, net: Net) -> None:
        _gather_rows(net, self.input_record.record, self.output_schema, self.indices())


def _gather_rows(net: Net, source: Any, target: Any, row_indices: BlobReference) -> None:
    if isinstance(source, Scalar):
        net.Gather([source(), row_indices], target(), wrap_indices=False)
    elif isinstance(source, List):
        _gather_rows(net, source.lengths, target.lengths, row_indices)
        item_columns = source["values"].all_scalars()
        if item_columns:
            all_item_indices = net.Range(net.Shape(item_columns[0](), axes=[0]))
            item_indices = net.LengthsGather([all_item_indices, source.lengths(), row_indices])
            _gather_rows(net, source["values"], target["values"], item_indices)
    else:
        for source_field, target_field in zip(source, target, strict=True):
            _gather_rows(net, source_field, target_field, row_indices)


class SelectRecordByContext(ModelLayer):
    """In each context, the field with its name, or else `default_output_record_field`, under one set of blobs."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "select_record_by_context",
        check_field_metas: bool = True,
        use_copy: bool = False,
        default_output_record_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.use_copy = use_copy
        self.default_field = default_output_record_field
        records = self.field("", Struct, "a Struct with a record for each context").fields
        self._check_field_names(records)
        self._check_equal_types(records, check_field_metas)
        self.output_schema = schema.NewRecord(model.net, next(iter(records.values())))

    def _check_field_names(self, records: Mapping[str, Field]) -> None:
        if len(records) < 2:
            self.raise_error(format_type_mismatch("", self.input_record, "a Struct of at least two records"))
        if self.default_field is not None and self.default_field not in records:
            suggestion = suggest_names(self.default_field, records)
            self.raise_error(
                f"default_output_record_field={self.default_field!r} is not a field of input_record.{suggestion}",
                KeyError,
            )
        for name in records:
            if name not in CONTEXTS and name != self.default_field:
                suggestion = suggest_names(name, CONTEXTS) or f" The contexts are {', '.join(CONTEXTS)}."
                self.raise_error(
                    f"field {name!r} is neither a context nor the default, so it is never selected.{suggestion}"
                )

    def _check_equal_types(self, records: Mapping[str, Field], check_metadata: bool) -> None:
        (first_name, first), *others = records.items()
        for name, record in others:
            if record.field_names() != first.field_names():
                self.raise_error(
                    f"{name!r} has the fields {record.field_names()}, but {first_name!r} has {first.field_names()}"
                )
            columns = zip(first.field_names(), record.all_scalars(), first.all_scalars(), strict=True)
            for path, actual, expected in columns:
                has_other_metadata = check_metadata and actual.metadata != expected.metadata
                if has_other_metadata or describe_record(actual) != describe_record(expected):
                    full_path = f"{name}:{path}" if path else name
                    self.raise_error(
                        f"field {full_path!r} is {_describe_column(actual, check_metadata)}, "
                        f"but in {first_name!r} it is {_describe_column(expected, check_metadata)}"
                    )

    def _select_record(self, net: Net, context: str) -> None:
        name = context if context in self.input_record.fields else self.default_field
        if name is None:
            self.raise_error(
                f"input_record has no field for the context {context!r}, and default_output_record_field is None"
            )
        add_operator = net.Copy if self.use_copy else net.Alias
        for source, target in zip(self.input_record[name].field_blobs(), self.output_schema.field_blobs(), strict=True):
            add_operator(source, target)

    def add_ops(self, net: Net) -> None:
        self._select_record(net, InstantiationContext.PREDICTION)

    def add_eval_ops(self, net: Net) -> None:
        self._select_record(net, InstantiationContext.EVAL)

    def add_train_ops(self, net: Net) -> None:
        self._select_record(net, InstantiationContext.TRAINING)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        self._select_record(net, InstantiationContext.ACCUMULATE_PRED)


def _describe_column(column: Scalar, include_metadata: bool) -> str:
    suffix = f" with {column.metadata}" if include_metadata and column.metadata else ""
    return describe_record(column) + suffix
