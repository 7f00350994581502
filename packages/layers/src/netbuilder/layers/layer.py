"""The base class of layers."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from netbuilder import schema
from netbuilder.core import BlobReference, NameScope, Net
from netbuilder.errors import suggest_names
from netbuilder.extend.building import NameAllocator, build_context
from netbuilder.schema import Field, List, Scalar, Struct

from .contexts import CONTEXTS, InstantiationContext
from .errors import make_model_error
from .parameter import LayerParameter
from .placement import build_device_option
from .records import describe_record, get_key
from .regularizers import Regularizer
from .tags import TagContext, flatten_tags
from .type_table import TypeTable

# The values of `kinds` in `ModelLayer.column`, which are strings of NumPy dtype kinds.
FLOAT32_KIND = "f"
INTEGER_KINDS = "iu"
NUMERIC_KINDS = "biuf"
ANY_KIND = ""

_KIND_DESCRIPTIONS = {
    FLOAT32_KIND: "float32",
    INTEGER_KINDS: "integers",
    NUMERIC_KINDS: "numbers",
    ANY_KIND: "any dtype",
}


class Model(Protocol):
    """The part of `LayerModelHelper` that layers use."""

    net: Net
    types: TypeTable

    def next_layer_name(self, prefix: str) -> str: ...

    def get_or_create_parameter(
        self,
        name: str,
        shape: Sequence[int],
        initializer: Any,
        optimizer: Callable[..., None] | None,
        ps_param: Any,
        regularizer: Regularizer | None,
    ) -> LayerParameter: ...

    def NoOptim(self, *args: Any, **kwargs: Any) -> None: ...


class ModelLayer:
    """A part of a model. A subclass creates its parameters and `output_schema` in `__init__`, and defines `add_ops`."""

    output_schema: Any
    default_tags: Sequence[str] = ()

    def __init__(
        self, model: Model, prefix: str, input_record: Any, predict_input_record_fields: Any = None, tags: Any = None
    ) -> None:
        self.model = model
        self.name = model.next_layer_name(prefix)
        self.source_location = build_context.get_source_location()
        self.tags = {*self.default_tags, *flatten_tags(tags), *TagContext.current().tags}
        self.device_option = build_device_option(self.name, self.tags, build_context.device_scope)
        self.input_record: Any = model.types.refine_record(schema.as_record(input_record))
        for path, column in zip(self.input_record.field_names(), self.input_record.all_scalars(), strict=True):
            if not (column.has_blobs() and isinstance(column(), BlobReference)):
                self.raise_error(
                    f"{_describe_path(path)} has no blob. Use a field of the model's schemas, or a layer's output"
                )
        self.params: list[LayerParameter] = []
        self._predict_field_names = flatten_tags(predict_input_record_fields)
        self._predict_output_schema: Field | None = None
        self._blob_names = NameAllocator()

    @property
    def predict_input_record(self) -> Any:
        """The part of the input that `add_ops` reads."""
        return self.input_record[self._predict_field_names] if self._predict_field_names else self.input_record

    @property
    def predict_output_schema(self) -> Any:
        """The part of the output that `add_ops` writes."""
        return self.output_schema if self._predict_output_schema is None else self._predict_output_schema

    @predict_output_schema.setter
    def predict_output_schema(self, record: Field) -> None:
        self._predict_output_schema = record

    # Blobs and parameters

    def get_next_blob_reference(self, name: str) -> BlobReference:
        """Return an unused blob under this layer's name."""

        def format_candidate(attempt: int) -> str:
            suffix = f"_auto_{attempt - 1}" if attempt else ""
            return f"{self.name}/{name}{suffix}"

        return BlobReference(self._blob_names.allocate_name(format_candidate))

    def new_column(self, dtype: Any, name: str = "output") -> Scalar:
        """Return a column with a new blob, which inherits the image order of the input."""
        column = Scalar(dtype, self.get_next_blob_reference(name))
        self.model.types.set_image_order(column, self.model.types.get_image_order(self.input_record))
        return column

    def create_record(self, template: Field) -> Any:
        """Return a record of new blobs, with the fields and types of `template`."""
        return template.with_blobs([self.get_next_blob_reference(name or "output") for name in template.field_names()])

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int],
        initializer: Any,
        optimizer: Callable[..., None] | None,
        ps_param: Any = None,
        regularizer: Regularizer | None = None,
    ) -> BlobReference:
        """Create a parameter of this layer. `initializer` is an array, or `(operator_type, arguments)`."""
        name = self.get_next_blob_reference(param_name).name
        with build_context.override(device_scope=self.device_option):
            param = self.model.get_or_create_parameter(name, shape, initializer, optimizer, ps_param, regularizer)
        self.params.append(param)
        return param.parameter

    def get_parameters(self) -> list[LayerParameter]:
        return list(self.params)

    # Input validation

    def raise_error(self, message: str, error_type: type[Exception] = AssertionError) -> NoReturn:
        """Raise a `BuildError` that names this layer and the line that created it."""
        raise make_model_error(f"{type(self).__name__} {self.name!r}: {message}", error_type, self.source_location)

    def check_positive(self, **values: float) -> None:
        for name, value in values.items():
            if not value > 0:
                self.raise_error(f"{name} must be positive, got {value}")

    def resolve_image_order(self, order: str | None, default: str) -> str:
        """Return `order`, or else the image order of the input, or else `default`."""
        order = order or self.model.types.get_image_order(self.input_record) or default
        if order not in ("NHWC", "NCHW"):
            self.raise_error(f"order must be 'NHWC' or 'NCHW', got {order!r}")
        return order

    def field(self, path: str, field_type: type[Field], expected: str) -> Any:
        """Return the input's field at `path`, or the whole input if `path` is empty.

        It must be a `field_type`. `expected` describes that in the error message.
        """
        record = self.input_record
        if path and (isinstance(record, Scalar) or path not in record):
            suggestion = suggest_names(path, record.field_names())
            self.raise_error(
                f"input_record must have a field {path!r} ({expected}), got {describe_record(record)}.{suggestion}"
            )
        field = record[path] if path else record
        if not isinstance(field, field_type):
            self.raise_error(format_type_mismatch(path, field, expected))
        return field

    def column(self, path: str = "", kinds: str = FLOAT32_KIND, ranks: Sequence[int] | None = None) -> Scalar:
        """Return the column at `path`. Its dtype must have one of the NumPy `kinds`, and its rows one of `ranks`."""
        expected = f"a column of {_KIND_DESCRIPTIONS[kinds]}"
        if ranks is not None:
            expected += f" whose rows have rank {' or '.join(map(str, ranks))}"
        column: Scalar = self.field(path, Scalar, expected)
        is_untyped = column.dtype.base == np.void
        has_valid_dtype = is_untyped or _matches_kinds(column.dtype.base, kinds)
        has_valid_rank = ranks is None or len(column.dtype.shape) in ranks
        if not (has_valid_dtype and has_valid_rank):
            suggestion = ". Pass output_dtypes to the layer that produces it, or call set_type" if is_untyped else ""
            self.raise_error(format_type_mismatch(path, column, expected) + suggestion)
        return column

    def get_columns(self) -> list[Scalar]:
        """Return the fields of the input, which must be a Struct of one or more columns."""
        record = self.field("", Struct, "a Struct of columns")
        if not record.fields:
            self.raise_error("input_record must have at least one column, got an empty Struct")
        return [self.column(name, ANY_KIND) for name in record.fields]

    def ids(self, path: str = "") -> Scalar:
        """Return the column of ids in the list at `path`."""
        expected = "a list of integer ids, with or without scores"
        record = self.field(path, List, expected)
        try:
            key = get_key(record)
        except TypeError:
            key = None
        if key is None or key.dtype.kind not in INTEGER_KINDS:
            self.raise_error(format_type_mismatch(path, record, expected))
        return key

    # Operators

    def add_operators(
        self, net: Net, init_net: Net | None = None, context: str = InstantiationContext.TRAINING
    ) -> None:
        """Add the operators for `context` to `net`, and for training the initializers to `init_net`."""
        if context not in CONTEXTS:
            self.raise_error(f"unknown context {context!r}.{suggest_names(context, CONTEXTS)}", ValueError)
        if init_net is not None and context == InstantiationContext.TRAINING:
            init_net.append(param.initializer for param in self.params if not init_net.BlobIsDefined(param.parameter))
        methods = {
            InstantiationContext.TRAINING: self.add_train_ops,
            InstantiationContext.EVAL: self.add_eval_ops,
            InstantiationContext.PREDICTION: self.add_ops,
            InstantiationContext.ACCUMULATE_PRED: self.add_ops_to_accumulate_pred,
        }
        with (
            NameScope(self.name, reset=True),
            build_context.override(location=self.source_location, device_scope=self.device_option),
        ):
            methods[context](net)

    def add_ops(self, net: Net) -> None:
        """Add the operators for prediction. They are the default for the other contexts."""
        raise NotImplementedError(f"{type(self).__name__} must define add_ops")

    def add_eval_ops(self, net: Net) -> None:
        self.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        self.add_eval_ops(net)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        self.add_eval_ops(net)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


def format_type_mismatch(path: str, field: Any, expected: str) -> str:
    return f"{_describe_path(path)} must be {expected}, got {describe_record(field)}"


def _describe_path(path: str) -> str:
    return f"field {path!r}" if path else "input_record"


def _matches_kinds(dtype: np.dtype[Any], kinds: str) -> bool:
    if kinds == FLOAT32_KIND:
        return bool(dtype == np.float32)
    return kinds == ANY_KIND or dtype.kind in kinds
