"""Normalization and dropout."""

from typing import Any

from netbuilder.core import Net

from ..layer import Model, ModelLayer
from .defaults import make_constant_initializer

_SPATIAL_AXES = {"NCHW": [2, 3], "NHWC": [1, 2]}


class BatchNormalization(ModelLayer):
    """Standardizes each feature, or each channel of an image: by the batch in training, else by running averages."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "batch_normalization",
        scale_optim: Any = None,
        bias_optim: Any = None,
        momentum: float = 0.9,
        order: str | None = None,
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        order = self.resolve_image_order(order, "NCHW")
        row_shape = self.column(ranks=[1, 3]).dtype.shape
        shape = [row_shape[0 if order == "NCHW" else -1]]
        self.scale = self.create_param("scale", shape, make_constant_initializer(scale_init_value), scale_optim)
        self.bias = self.create_param("bias", shape, make_constant_initializer(0), bias_optim)
        self.running_statistics = [
            self.create_param("running_mean", shape, make_constant_initializer(0), model.NoOptim),
            # This holds the variance, despite Caffe2's name for it.
            self.create_param("running_inv_var", shape, make_constant_initializer(1), model.NoOptim),
        ]
        self.missing_axes = _SPATIAL_AXES[order] if len(row_shape) == 1 else []  # SpatialBN takes only images
        self.arguments: dict[str, Any] = {"momentum": float(momentum), "order": order}
        self.output_schema = self.new_column(self.input_record.dtype)

    def add_ops(self, net: Net) -> None:
        self._add_normalization(net, is_test=True)

    def add_train_ops(self, net: Net) -> None:
        self._add_normalization(net, is_test=False)

    def _add_normalization(self, net: Net, is_test: bool) -> None:
        images = self.input_record()
        if self.missing_axes:
            images = net.ExpandDims(images, dims=self.missing_axes)
        output = self.output_schema()
        inputs = [images, self.scale, self.bias, *self.running_statistics]
        outputs = [output] if is_test else [output, *self.running_statistics, "saved_mean", "saved_inverse_std"]
        net.SpatialBN(inputs, outputs, is_test=is_test, **self.arguments)
        if self.missing_axes:
            net.Squeeze(output, output, dims=self.missing_axes)


class LayerNormalization(ModelLayer):
    """Standardizes each row over the axes from `axis` on, then scales and shifts it along that axis.

    Without `use_layer_norm_op`, the net has elementary operators in place of LayerNorm.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "layer_normalization",
        scale_optim: Any = None,
        bias_optim: Any = None,
        epsilon: float = 1e-4,
        axis: int = 1,
        use_layer_norm_op: bool = True,
        scale_init_value: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        row_shape = self.column(ranks=range(max(axis, 1), axis + 3)).dtype.shape
        shape = [row_shape[axis - 1]]
        self.scale = self.create_param("scale", shape, make_constant_initializer(scale_init_value), scale_optim)
        self.bias = self.create_param("bias", shape, make_constant_initializer(0), bias_optim)
        self.axes = range(axis, len(row_shape) + 1)
        self.epsilon = float(epsilon)
        self.use_layer_norm_op = use_layer_norm_op
        self.output_schema = self.new_column(self.input_record.dtype)

    def add_ops(self, net: Net) -> None:
        x = self.input_record()
        axis = self.axes[0]
        if self.use_layer_norm_op:
            standardized, _, _ = net.LayerNorm(x, axis=axis, epsilon=self.epsilon)
        else:
            mean, variance = net.Moments(x, axes=list(self.axes))
            centered = net.Sub([x, mean])
            standardized = net.Div([centered, net.Sqrt(net.Add([variance, net.Const(self.epsilon)]))])
        scaled = net.Mul([standardized, self.scale], broadcast=True, axis=axis)
        net.Add([scaled, self.bias], self.output_schema(), broadcast=True, axis=axis)


class Dropout(ModelLayer):
    """Zeroes each element with probability `ratio` in training, or with `dropout_for_eval` in every context."""

    def __init__(
        self,
        model: Model,
        input_record: Any,
        name: str = "dropout",
        ratio: float = 0.5,
        dropout_for_eval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if not 0 <= ratio < 1:
            self.raise_error(f"ratio must be in [0, 1), got {ratio}")
        self.ratio = float(ratio)
        self.dropout_for_eval = dropout_for_eval
        self.output_schema = self.new_column(self.column().dtype)

    def add_ops(self, net: Net) -> None:
        self._add_dropout(net, is_test=not self.dropout_for_eval)

    def add_train_ops(self, net: Net) -> None:
        self._add_dropout(net, is_test=False)

    def _add_dropout(self, net: Net, is_test: bool) -> None:
        net.Dropout(self.input_record(), [self.output_schema(), "mask"], ratio=self.ratio, is_test=is_test)
