"""The convolution layer."""

from typing import Any

import numpy as np

from netbuilder.core import Net

from ..layer import Model, ModelLayer
from .defaults import apply_default, make_constant_initializer

_MAX_IMAGE_CHANNELS = 4  # RGBA


class Conv(ModelLayer):
    """A convolution of images with `output_dim` kernels. At a stride of 1, padding is `(kernel - 1) // 2` by default.

    `kernel`, `stride` and `pad` set both axes, and an omitted width equals the height. The channels are the last axis,
    unless `order` or an earlier layer has "NCHW"; later pooling and normalization layers inherit the order.

    As in Caffe2, the output's dtype has only the channel count. Later layers get its full shape.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        output_dim: int,
        kernel_h: int | None = None,
        kernel_w: int | None = None,
        stride_h: int | None = None,
        stride_w: int | None = None,
        pad_b: int | None = None,
        pad_l: int | None = None,
        pad_r: int | None = None,
        pad_t: int | None = None,
        order: str | None = None,
        kernel_init: Any = None,
        bias_init: Any = None,
        kernel_optim: Any = None,
        bias_optim: Any = None,
        name: str = "conv",
        *,
        kernel: int | None = None,
        stride: int = 1,
        pad: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        kernel_height = apply_default(kernel_h, kernel)
        if kernel_height is None:
            self.raise_error("`kernel` or `kernel_h` is required, for example kernel=3")
        kernel_width = apply_default(kernel_w, apply_default(kernel, kernel_height))
        vertical_stride = apply_default(stride_h, stride)
        horizontal_stride = apply_default(stride_w, vertical_stride if stride == 1 else stride)
        window = {
            "kernel_h": kernel_height,
            "kernel_w": kernel_width,
            "stride_h": vertical_stride,
            "stride_w": horizontal_stride,
        }

        vertical_pad = apply_default(pad, _get_default_padding(kernel_height, vertical_stride))
        horizontal_pad = apply_default(pad, _get_default_padding(kernel_width, horizontal_stride))
        pads = {
            "pad_t": apply_default(pad_t, vertical_pad),
            "pad_b": apply_default(pad_b, vertical_pad),
            "pad_l": apply_default(pad_l, horizontal_pad),
            "pad_r": apply_default(pad_r, horizontal_pad),
        }

        image_shape = self.column(ranks=[3]).dtype.shape
        if not (order or model.types.get_image_order(self.input_record)) and _resembles_channels_first(image_shape):
            self.raise_error(
                f"images of shape {list(image_shape)} seem to have their channels first. Pass order='NCHW' or 'NHWC'"
            )
        order = self.resolve_image_order(order, "NHWC")
        self.check_positive(output_dim=output_dim, **window)
        self.arguments: dict[str, Any] = {**window, **pads, "order": order}

        input_sizes = dict(zip(order[1:], image_shape, strict=True))
        output_height = (input_sizes["H"] + pads["pad_t"] + pads["pad_b"] - kernel_height) // vertical_stride + 1
        output_width = (input_sizes["W"] + pads["pad_l"] + pads["pad_r"] - kernel_width) // horizontal_stride + 1
        self.check_positive(output_height=output_height, output_width=output_width)

        kernel_sizes = {"N": output_dim, "H": kernel_height, "W": kernel_width, "C": input_sizes["C"]}
        kernel_init = apply_default(kernel_init, ("XavierFill", {}))
        bias_init = apply_default(bias_init, make_constant_initializer(0))
        self.kernel = self.create_param(
            "conv_kernel", [kernel_sizes[axis] for axis in order], kernel_init, kernel_optim
        )
        self.bias = self.create_param("conv_bias", [output_dim], bias_init, bias_optim)

        output_sizes = {"N": None, "H": output_height, "W": output_width, "C": output_dim}
        self.output_schema = self.new_column((np.float32, (output_dim,)))
        model.types.set_blob_type(self.output_schema, np.float32, tuple(output_sizes[axis] for axis in order))
        model.types.set_image_order(self.output_schema, order)

    def add_ops(self, net: Net) -> None:
        net.Conv([self.input_record(), self.kernel, self.bias], self.output_schema(), **self.arguments)


def _get_default_padding(kernel_size: int, stride: int) -> int:
    return (kernel_size - 1) // 2 if stride == 1 else 0


def _resembles_channels_first(image_shape: tuple[int, ...]) -> bool:
    """Return whether `image_shape` is that of a square grayscale or RGB image in CHW order."""
    channel_count, height, width = image_shape
    return channel_count in (1, 3) and height == width > _MAX_IMAGE_CHANNELS
