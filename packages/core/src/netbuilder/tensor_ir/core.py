"""`Node` and `Primitive`, the two mutually recursive types of the tensor IR."""

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from netbuilder.values import Array

from .dtypes import DType

Dim: TypeAlias = "int | Node"  # a node is a size that is known only at run time
Shape: TypeAlias = tuple[Dim, ...]
StaticShape: TypeAlias = tuple[int, ...]
AddNode: TypeAlias = Callable[..., "Node"]  # `Graph.add_node`


class Untraceable(Exception):
    """Raised when code needs the values of its arrays, or a type that the tensor IR lacks."""


class VerificationError(Exception):
    """Raised when a graph violates an invariant of the tensor IR."""


class Node:
    """The application of a primitive to earlier nodes."""

    __slots__ = ("dtype", "inputs", "params", "primitive", "serial", "shape")

    def __init__(
        self, primitive: "Primitive", inputs: tuple["Node", ...], dtype: DType, shape: Shape, params: Any, serial: int
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.dtype = dtype
        self.shape = shape
        self.params = params  # an instance of `primitive.params_type`
        self.serial = serial  # the index in `Graph.nodes`

    @property
    def dependencies(self) -> tuple["Node", ...]:
        """The inputs, followed by the dynamic sizes of the shape."""
        return self.inputs + tuple(dim for dim in self.shape if isinstance(dim, Node))

    @property
    def static_bytes(self) -> int | None:
        """The size of the result in bytes, or None if the shape is dynamic."""
        sizes = [dim for dim in self.shape if isinstance(dim, int)]
        return math.prod(sizes) * self.dtype.itemsize if len(sizes) == len(self.shape) else None

    @property
    def allocation_hazards(self) -> list["Node"]:
        """The nodes that must be computed before the allocations of this node are known to succeed."""
        dynamic_sizes = [dim for dim in self.shape if isinstance(dim, Node)]
        hazards = [size for size in dynamic_sizes if size.primitive.fusion_class is not FusionClass.LEAF]
        if self.primitive.allocates_scratch(self):
            hazards.append(self)
        return hazards

    @property
    def base(self) -> "Node | None":
        """The input of which this node is a partial update, or None."""
        return self.primitive.get_base(self)

    @property
    def is_transposed(self) -> bool:
        """Whether this node is the transpose of a matrix."""
        return self.primitive.is_transpose(self)

    @property
    def has_strong_zero(self) -> bool:
        """Whether this node is a product or a quotient in which 0 times infinity or NaN is 0."""
        return self.primitive.has_strong_zero(self)

    @property
    def keeps_order(self) -> bool:
        """Whether this node has the elements of its input, in the same row-major order."""
        return self.primitive.keeps_order(self)

    @property
    def is_row_selection(self) -> bool:
        """Whether this node gathers or scatters whole rows of a matrix. Its first start is a view of the indices."""
        return self.primitive.is_row_selection(self)

    def __repr__(self) -> str:
        return f"v{self.serial}"


def topological_sort(roots: Iterable[Node], visited: set[Node] | None = None) -> list[Node]:
    """Return `roots` and their transitive dependencies, in creation order.

    Nodes in `visited` are skipped, and the returned nodes are added to it.
    """
    if visited is None:
        visited = set()
    nodes = []
    worklist = list(roots)
    while worklist:
        node = worklist.pop()
        if node not in visited:
            visited.add(node)
            nodes.append(node)
            worklist.extend(node.dependencies)
    return sorted(nodes, key=lambda node: node.serial)


def are_shapes_compatible(a: Shape, b: Shape) -> bool:
    """Return whether the ranks and the static sizes are equal. Guards check the dynamic sizes at run time."""
    if len(a) != len(b):
        return False
    return all(m == n for m, n in zip(a, b, strict=True) if isinstance(m, int) and isinstance(n, int))


def check_invariant(condition: bool, message: str) -> None:
    if not condition:
        raise VerificationError(message)


class FusionClass(enum.Enum):
    """The access pattern of a primitive, which determines what it can share a kernel with."""

    LEAF = enum.auto()  # has no inputs and computes nothing
    ELEMENTWISE = enum.auto()  # element `i` depends on element `i` of each input
    INDEXING = enum.auto()  # an element is an index, or one element of the input
    REDUCTION = enum.auto()
    MATMUL = enum.auto()
    WINDOW = enum.auto()  # an element depends on a window of an image
    UPDATE = enum.auto()  # changes a part of one input, in place if possible
    OPAQUE = enum.auto()  # needs a kernel of its own


class VjpContext(Protocol):
    """The operations on tracers that a VJP needs in addition to NumPy's functions."""

    def to_tracer(self, node: Node) -> Array: ...
    def get_constant_value(self, x: Array) -> Any: ...
    def broadcast_to_shape(self, x: Array, shape: Shape) -> Array: ...
    def create_iota(self, size: Any) -> Array: ...
    def strong_multiply(self, a: Array, b: Array) -> Array: ...
    def strong_divide(self, a: Array, b: Array) -> Array: ...
    def strong_matmul(self, a: Array, b: Array) -> Array: ...

    def apply_primitive(
        self, primitive: "Primitive", operands: Sequence[Array], *params: Any, shape: Shape | None = None
    ) -> Array: ...


class NoParams(NamedTuple):
    pass


class Primitive:
    """An operation of the tensor IR. Each primitive is one instance, which is compared by identity.

    Primitives assume that indices are in range and that integer divisors are not zero. The guards of the graph
    check that first.
    """

    fusion_class: ClassVar[FusionClass] = FusionClass.OPAQUE
    params_type: ClassVar[Callable[..., tuple[Any, ...]]] = NoParams
    is_export_only: ClassVar[bool] = False  # only exporters implement it, back ends do not
    is_host_only: ClassVar[bool] = False  # of the back ends, only those for a CPU implement it
    input_count: int | None = 1  # None if it varies

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> DType | None:
        """Return the dtype of the result, or None if the caller chooses it."""
        return inputs[0].dtype

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> Shape | None:
        """Return the shape of the result, or None if the caller chooses it."""
        return inputs[0].shape

    def verify_operands(self, node: Node) -> None:
        """Raise `VerificationError` if the inputs or the parameters of `node` are invalid."""

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        """Return the value of `node` as computed by NumPy, given its run-time shape and the values of its inputs."""
        raise NotImplementedError(f"the primitive {self.name} cannot be evaluated")

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array | None:
        """Return the cotangent of one float input given that of `node`, or None for zero.

        Every product in a VJP has a strong zero, so a cotangent of 0 contributes 0 whatever the local derivative is.
        The backward pass broadcasts the result to the shape of the input, or sums it for a scalar input.
        """
        raise ValueError(f"{self.name} has no gradient")

    def simplify(self, add_node: AddNode, inputs: Sequence[Node], shape: Shape, params: Any) -> Node | None:
        """Return a simpler node that replaces this application, or None."""
        return None

    # The remaining methods implement the properties of `Node`.

    def get_base(self, node: Node) -> Node | None:
        return None

    def allocates_scratch(self, node: Node) -> bool:
        return False

    def is_transpose(self, node: Node) -> bool:
        return False

    def has_strong_zero(self, node: Node) -> bool:
        return False

    def keeps_order(self, node: Node) -> bool:
        return False

    def is_row_selection(self, node: Node) -> bool:
        return False
