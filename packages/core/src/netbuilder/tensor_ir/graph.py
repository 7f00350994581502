"""Graphs of primitives, and the graph that is being recorded."""

import contextvars
from collections.abc import Hashable, Sequence
from typing import Any

from numpy.typing import NDArray

from .core import Dim, Node, Primitive, Untraceable
from .dtypes import DType, is_supported_dtype
from .leaves import CONSTANT, INPUT

_MAX_HASHED_CONSTANT_SIZE = 64  # larger constants are deduplicated by identity, not by content


class Graph:
    """Nodes in creation order, and the guards under which they are valid.

    Attributes:
        is_for_library: Whether NumPy or another runtime may execute the nodes one by one, without fusing them.
        is_for_host: Whether a back end for a CPU compiles it, so that it may have primitives that are `is_host_only`.
        has_unrolled_windows: Whether it has nodes for each element of a kernel, which take long to compile.
    """

    def __init__(self, is_for_export: bool = False, is_for_library: bool = False) -> None:
        self.is_for_export = is_for_export
        self.is_for_library = is_for_library or is_for_export
        self.is_for_host = False
        self.has_unrolled_windows = False
        self.nodes: list[Node] = []
        self.guards: list[Node] = []
        self.finite_guards: dict[Node, Node] = {}  # for each guard that tests an array for NaN and infinity, that array
        self._cse_table: dict[Hashable, Node] = {}

    def create_node(
        self, primitive: Primitive, inputs: Sequence[Node], dtype: DType, shape: Sequence[Dim], *params: Any
    ) -> Node:
        """Append a new node, without simplification or common subexpression elimination."""
        if not is_supported_dtype(dtype):
            raise Untraceable(f"a value has the unsupported dtype {'text' if dtype.kind == 'O' else dtype}")
        node = Node(primitive, tuple(inputs), dtype, tuple(shape), primitive.params_type(*params), len(self.nodes))
        self.nodes.append(node)
        return node

    def add_node(
        self, primitive: Primitive, inputs: Sequence[Node], dtype: DType, shape: Sequence[Dim], *params: Hashable
    ) -> Node:
        """Return a node for this application of `primitive`, after simplification and CSE."""
        shape = tuple(shape)
        params = primitive.params_type(*params)
        simplified = primitive.simplify(self.add_node, inputs, shape, params)
        if simplified is not None:
            return simplified
        key = (primitive, tuple(inputs), dtype, shape, params)
        if key not in self._cse_table:
            self._cse_table[key] = self.create_node(primitive, inputs, dtype, shape, *params)
        return self._cse_table[key]

    def apply_primitive(
        self,
        primitive: Primitive,
        inputs: Sequence[Node],
        *params: Hashable,
        dtype: DType | None = None,
        shape: Sequence[Dim] | None = None,
    ) -> Node:
        """Call `add_node`, inferring `dtype` and `shape` unless they are given."""
        params = primitive.params_type(*params)
        if dtype is None:
            dtype = primitive.infer_dtype(inputs, params)
        if shape is None:
            shape = primitive.infer_shape(inputs, params)
        if dtype is None or shape is None:
            raise TypeError(f"{primitive.name} requires an explicit {'dtype' if dtype is None else 'shape'}")
        return self.add_node(primitive, inputs, dtype, shape, *params)

    def add_input(self, dtype: DType, shape: Sequence[Dim]) -> Node:
        return self.create_node(INPUT, (), dtype, shape)

    def add_constant(self, array: NDArray[Any]) -> Node:
        content = array.tobytes() if array.size <= _MAX_HASHED_CONSTANT_SIZE else id(array)
        key = (array.dtype, array.shape, content)
        if key not in self._cse_table:
            self._cse_table[key] = self.create_node(CONSTANT, (), array.dtype, array.shape, array)
        return self._cse_table[key]

    def add_guard(self, condition: Node) -> None:
        if condition not in self.guards:
            self.guards.append(condition)

    def record_nodes(self) -> "_RecordingContext":
        """Return a context manager in which this graph is the active one."""
        return _RecordingContext(self)


class _RecordingContext:
    """A class, because after an interrupt a generator could be finalized much later, in another context."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __enter__(self) -> Graph:
        self._token = _active_graph.set(self._graph)
        return self._graph

    def __exit__(self, *_: object) -> None:
        _active_graph.reset(self._token)


_active_graph: contextvars.ContextVar[Graph | None] = contextvars.ContextVar("graph", default=None)


def is_tracing() -> bool:
    return _active_graph.get() is not None


def is_exporting() -> bool:
    return is_tracing() and get_active_graph().is_for_export


def get_active_graph() -> Graph:
    graph = _active_graph.get()
    assert graph is not None, "no graph is active: a tracer outlived its trace"
    return graph
