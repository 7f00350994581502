"""The invariants of the tensor IR, as checks that can be run."""

from .core import Node, VerificationError, are_shapes_compatible, check_invariant
from .dtypes import BOOL, INT64
from .graph import Graph
from .primitives import UPDATE_ROWS
from .printer import format_node


def verify_graph(graph: Graph) -> None:
    """Raise `VerificationError`, which shows the node, unless `graph` is in SSA form and well typed."""
    defined: set[Node] = set()
    for index, node in enumerate(graph.nodes):
        try:
            check_invariant(node.serial == index, f"its serial is {node.serial}, expected {index}")
            _verify_dependencies(node, defined)
            _verify_type(node)
            if node.primitive is UPDATE_ROWS:
                verify_graph(node.params.body.graph)
        except VerificationError as error:
            raise VerificationError(f"invalid node `{format_node(node)}`: {error}") from None
        defined.add(node)
    for guard in graph.guards:
        check_invariant(guard in defined, f"the guard {guard} is not a node of the graph")
        check_invariant(
            guard.dtype == BOOL and not guard.shape, f"the guard `{format_node(guard)}` is not a bool scalar"
        )


def _verify_dependencies(node: Node, defined: set[Node]) -> None:
    for dependency in node.dependencies:
        check_invariant(dependency in defined, f"{dependency} is not an earlier node of the graph")
    for dim in node.shape:
        if isinstance(dim, Node):
            check_invariant(dim.dtype == INT64 and not dim.shape, f"the size {dim} is not an int64 scalar")


def _verify_type(node: Node) -> None:
    primitive = node.primitive
    check_invariant(
        primitive.input_count in (None, len(node.inputs)),
        f"it has {len(node.inputs)} inputs, expected {primitive.input_count}",
    )
    primitive.verify_operands(node)
    dtype = primitive.infer_dtype(node.inputs, node.params)
    if dtype is not None:
        check_invariant(node.dtype == dtype, f"its dtype is {node.dtype}, expected {dtype}")
    shape = primitive.infer_shape(node.inputs, node.params)
    if shape is not None:
        check_invariant(are_shapes_compatible(node.shape, shape), f"its shape is {node.shape}, expected {shape}")
