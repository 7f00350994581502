"""The two primitives from which every graph starts: `input` and `constant`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netbuilder.values import Array

from .core import FusionClass, Node, Primitive, Shape, StaticShape
from .dtypes import DType
from .registry import register_primitive


class _Input(Primitive):
    """An argument of the graph."""

    fusion_class = FusionClass.LEAF
    input_count = 0

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> None:
        return None

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> None:
        return None

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        raise ValueError(f"no value was given for the input {node}")


class ConstantParams(NamedTuple):
    value: NDArray[Any]


class _Constant(Primitive):
    """An array that is known when the graph is built."""

    fusion_class = FusionClass.LEAF
    params_type = ConstantParams
    input_count = 0

    def infer_dtype(self, inputs: Sequence[Node], params: ConstantParams) -> DType:
        return params.value.dtype

    def infer_shape(self, inputs: Sequence[Node], params: ConstantParams) -> Shape:
        return params.value.shape

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return node.params.value


INPUT = register_primitive(_Input("input"))
CONSTANT = register_primitive(_Constant("constant"))
