"""The values that are available at the current point of an LLVM function."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from netbuilder.extend.compiler import Operation, estimate_element_count
from netbuilder.extend.tensor_ir import DType, Node, Primitive, Shape, primitives

from .arithmetic import Arithmetic
from .builder import Builder
from .target import Target
from .values import Int, Value, make_constant

# Emits an elementwise primitive, given its operands and the dtype of its result.
ElementRule: TypeAlias = Callable[[Arithmetic, Sequence[Value], DType], Value]

_MAX_BYTE_COUNT = 1 << 62  # a larger static size saturates, so that its allocation fails
_MIN_LANE_BYTES = 4


@dataclasses.dataclass
class Scope:
    """Maps realized nodes to registers.

    Attributes:
        get_out_of_memory_label: Returns the label to jump to if an allocation fails.
        must_materialize: An i1 that is true if the blobs can be observed after this iteration.
        reciprocals: For a division by a scalar in the current kernel, the result of `emit_reciprocal`.
    """

    builder: Builder
    target: Target
    element_rules: Mapping[Primitive, ElementRule]
    get_out_of_memory_label: Callable[[], str]
    must_materialize: str = "true"
    scalars: dict[Node, Value] = dataclasses.field(default_factory=dict)
    reciprocals: dict[Operation, Value] = dataclasses.field(default_factory=dict)
    pointers: dict[Node, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ops = Arithmetic(self.builder)

    def create_empty(self, builder: Builder) -> "Scope":
        """Return a scope without values, for another function or another graph."""
        return Scope(builder, self.target, self.element_rules, self.get_out_of_memory_label)

    def combine(self, combiner: Primitive, a: Value, b: Value) -> Value:
        return self.element_rules[combiner](self.ops, [a, b], a.dtype)

    def get_scalar(self, node: Node) -> Value:
        if node.primitive is primitives.CONSTANT:
            return make_constant(node.params.value, node.dtype)
        return self.scalars[node]

    def get_sizes(self, shape: Shape) -> list[Int]:
        return [dim if isinstance(dim, int) else self.get_scalar(dim).name for dim in shape]

    def compute_byte_count(self, node: Node) -> Int:
        """Return the size of the array `node`. The multiplication saturates."""
        static_bytes = estimate_element_count(node.shape, dynamic_size=1) * node.dtype.itemsize
        byte_count: Int = min(static_bytes, _MAX_BYTE_COUNT)
        for size in self.get_sizes(node.shape):
            if isinstance(size, str) and static_bytes:
                operands = [f"i64 {byte_count}", f"i64 {size}", "i32 0"]
                byte_count = self.builder.call("i64", "llvm.umul.fix.sat.i64", *operands)
        return byte_count

    def compute_preserved_bytes(self, node: Node) -> Int:
        """Return how many bytes the partial update `node` takes from its base."""
        byte_count = self.compute_byte_count(node)
        if node.primitive is not primitives.RESIZE:
            return byte_count
        return self.builder.call_integer_intrinsic("umin", byte_count, self.compute_byte_count(node.inputs[0]))

    def get_lane_count(self, nodes: Sequence[Node]) -> int:
        """Return how many elements of the widest of `nodes` fit in a vector register."""
        return self.target.vector_bytes // max(_MIN_LANE_BYTES, *(node.dtype.itemsize for node in nodes))
