"""Layers on dense features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.core import Net
from netbuilder.schema import Struct

from ..layer import INTEGER_KINDS, Model, ModelLayer
from .defaults import apply_default, make_constant_initializer, make_uniform_initializer


class FC(ModelLayer):
    """`x @ w.T + b`, over the axes from `axis` on. `clip_param` is a `(min, max)` that `w` and `b` are clipped to."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        output_dims: int,
        weight_init: Any = None,
        bias_init: Any = None,
        weight_optim: Any = None,
        bias_optim: Any = None,
        name: str = "fc",
        weight_reg: Any = None,
        bias_reg: Any = None,
        clip_param: Sequence[float | None] | None = None,
        axis: int = 1,
        transposed: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.check_positive(output_dims=output_dims, axis=axis)
        self.axis = axis
        self.transposed = transposed
        self.clip_param = clip_param

        row_shape = self.column(ranks=range(axis, axis + 3)).dtype.shape
        input_dims = math.prod(row_shape[axis - 1 :])
        weight_shape = [input_dims, output_dims] if transposed else [output_dims, input_dims]
        default_init = make_uniform_initializer(input_dims, uniform_weight_init_scale_numerator)
        weight_init = apply_default(weight_init, default_init)
        bias_init = apply_default(bias_init, default_init)
        self.w = self.create_param("w", weight_shape, weight_init, weight_optim, regularizer=weight_reg)
        self.b = self.create_param("b", [output_dims], bias_init, bias_optim, regularizer=bias_reg)
        self.output_schema = self.new_column((np.float32, (*row_shape[: axis - 1], output_dims)))

    def add_ops(self, net: Net) -> None:
        params = [self.w, self.b]
        if self.clip_param:
            minimum, maximum = self.clip_param
            params = [net.Clip(param, min=minimum, max=maximum) for param in params]
        add_operator = net.FCTransposed if self.transposed else net.FC
        add_operator([self.input_record(), *params], self.output_schema(), axis=self.axis)


class FCWithoutBias(ModelLayer):
    """`x @ w.T`."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        output_dims: int,
        weight_init: Any = None,
        weight_optim: Any = None,
        name: str = "fc_without_bias",
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.check_positive(output_dims=output_dims)
        (input_dims,) = self.column(ranks=[1]).dtype.shape
        default_init = make_uniform_initializer(input_dims, uniform_weight_init_scale_numerator)
        weight_init = apply_default(weight_init, default_init)
        self.w = self.create_param("w", [output_dims, input_dims], weight_init, weight_optim)
        self.output_schema = self.new_column((np.float32, (output_dims,)))

    def add_ops(self, net: Net) -> None:
        net.MatMul([self.input_record(), self.w], self.output_schema(), trans_b=True)


class AddBias(ModelLayer):
    """`x + b`."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        bias_init: Any = None,
        bias_optim: Any = None,
        name: str = "add_bias",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        row_shape = self.column().dtype.shape
        bias_init = apply_default(bias_init, make_uniform_initializer(math.prod(row_shape)))
        self.b = self.create_param("b", row_shape, bias_init, bias_optim)
        self.output_schema = self.new_column((np.float32, row_shape))

    def add_ops(self, net: Net) -> None:
        net.Add([self.input_record(), self.b], self.output_schema())


class RandomFourierFeatures(ModelLayer):
    """`sqrt(2 / output_dims) * cos(x @ w.T + b)`, whose dot products approximate a Gaussian kernel of width `sigma`."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        output_dims: int,
        sigma: float,
        w_init: Any = None,
        b_init: Any = None,
        name: str = "random_fourier_features",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.check_positive(output_dims=output_dims, sigma=sigma)
        (input_dims,) = self.column(ranks=[1]).dtype.shape
        w_init = apply_default(w_init, ("GaussianFill", {"std": 1 / sigma}))
        b_init = apply_default(b_init, ("UniformFill", {"max": math.tau}))
        self.w = self.create_param("w", [output_dims, input_dims], w_init, model.NoOptim)
        self.b = self.create_param("b", [output_dims], b_init, model.NoOptim)
        self.output_schema = self.new_column((np.float32, (output_dims,)))

    def add_ops(self, net: Net) -> None:
        cosines = net.Cos(net.FC([self.input_record(), self.w, self.b]))
        net.Scale(cosines, self.output_schema(), scale=math.sqrt(2 / self.output_schema.dtype.shape[0]))


def _resolve_weights(
    layer: ModelLayer, parameter_name: str, weights: Sequence[float] | None, default: float
) -> list[float]:
    """Return one weight for each input column of `layer`, after checking that the columns have one dtype."""
    columns = layer.get_columns()
    if weights is not None and len(weights) != len(columns):
        layer.raise_error(f"{parameter_name} has {len(weights)} entries, but input_record has {len(columns)} columns")
    for name in layer.input_record.fields:
        dtype = layer.column(name).dtype
        if dtype != columns[0].dtype:
            layer.raise_error(f"field {name!r} has dtype {dtype}, but the first field has {columns[0].dtype}")
    return [default] * len(columns) if weights is None else list(map(float, weights))


class BlobWeightedSum(ModelLayer):
    """The sum of columns of one dtype, each with a trainable weight."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        init_weights: Sequence[float] | None = None,
        weight_optim: Any = None,
        name: str = "blob_weighted_sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.weights = [
            self.create_param(f"w_{index}", [1], make_constant_initializer(initial_value), weight_optim)
            for index, initial_value in enumerate(_resolve_weights(self, "init_weights", init_weights, 1.0))
        ]
        self.output_schema = self.new_column((np.float32, self.get_columns()[0].dtype.shape), "blob_weighted_sum_out")

    def add_ops(self, net: Net) -> None:
        pairs = zip(self.input_record.field_blobs(), self.weights, strict=True)
        net.WeightedSum([blob for pair in pairs for blob in pair], self.output_schema(), grad_on_w=True)


class ConstantWeight(ModelLayer):
    """The sum of columns of one dtype, such as losses, with fixed `weights`; by default their mean."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        weights: Sequence[float] | None = None,
        name: str = "constant_weight",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        columns = self.get_columns()
        self.weights = _resolve_weights(self, "weights", weights, 1 / len(columns))
        self.output_schema = self.new_column((np.float32, columns[0].dtype.shape), "constant_weight")

    def add_ops(self, net: Net) -> None:
        pairs = zip(self.input_record.field_blobs(), map(net.Const, self.weights), strict=True)
        net.WeightedSum([blob for pair in pairs for blob in pair], self.output_schema())


class PairwiseSimilarity(ModelLayer):
    """The `"dot"` product or `"cosine_similarity"` of each pair of vectors, as one vector of length `output_dim`.

    The pairs are among `all_embeddings`, or of `x_embeddings` with `y_embeddings`. `indices_to_gather` selects some.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        output_dim: int,
        pairwise_similarity_func: str = "dot",
        name: str = "pairwise_similarity",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        record = self.field("", Struct, "a Struct with all_embeddings, or with x_embeddings and y_embeddings")
        paths = ["all_embeddings", "all_embeddings"] if "all_embeddings" in record else ["x_embeddings", "y_embeddings"]
        self.operands = [self.column(path, ranks=[2]) for path in paths]
        self.indices_to_gather = (
            self.column("indices_to_gather", INTEGER_KINDS) if "indices_to_gather" in record else None
        )

        (x_count, x_dim), (y_count, y_dim) = (operand.dtype.shape for operand in self.operands)
        if x_dim != y_dim or (self.indices_to_gather is None and x_count * y_count != output_dim):
            self.raise_error(
                f"embeddings of shapes {[x_count, x_dim]} and {[y_count, y_dim]} "
                f"do not yield output_dim={output_dim} similarities"
            )
        if pairwise_similarity_func not in ("dot", "cosine_similarity"):
            self.raise_error(
                f"pairwise_similarity_func must be 'dot' or 'cosine_similarity', got {pairwise_similarity_func!r}"
            )
        self.is_cosine = pairwise_similarity_func == "cosine_similarity"
        self.output_schema = self.new_column((np.float32, (output_dim,)))

    def add_ops(self, net: Net) -> None:
        operands = [net.Normalize(operand()) if self.is_cosine else operand() for operand in self.operands]
        similarities = net.BatchMatMul(operands, trans_b=True)
        if self.indices_to_gather is None:
            net.Flatten(similarities, self.output_schema())
        else:
            net.BatchGather([net.Flatten(similarities), self.indices_to_gather()], self.output_schema())
