"""Primitives that occur only in graphs for export, because other runtimes implement them as single operators.

In any other graph, the same computations are expressed with the remaining primitives. These have no evaluation rule
and no VJP. Images have the layout NCHW.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core import Node, Primitive
from ..registry import register_primitive
from .windows import Pads, Sizes


class ExportPrimitive(Primitive):
    """A primitive that only an exporter implements. The caller chooses the shape of the result."""

    is_export_only = True
    input_count = None

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> None:
        return None


class ConcatenateParams(NamedTuple):
    axis: int


class ConvTransposeParams(NamedTuple):
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    pads: Pads
    group: int
    output_padding: Sizes


class _Concatenate(ExportPrimitive):
    params_type = ConcatenateParams


class _ConvTranspose(ExportPrimitive):
    params_type = ConvTransposeParams


CONCATENATE = register_primitive(_Concatenate("concatenate"))
CONV_TRANSPOSE = register_primitive(_ConvTranspose("conv_transpose"))
