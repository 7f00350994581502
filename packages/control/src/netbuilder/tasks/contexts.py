"""Objects that are *current* within their `with` block: the base class, clusters and nodes."""

from typing import Any, ClassVar, Self

from netbuilder.builders import make_build_error
from netbuilder.extend.runtime import ContextStack


class Context:
    """Base class of context managers. Each direct subclass has a thread-local stack of its entered instances."""

    _stack: ClassVar[ContextStack[Any]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if Context in cls.__bases__:
            cls._stack = ContextStack()

    @classmethod
    def get_innermost(cls) -> Self | None:
        return cls._stack.get_innermost()

    @classmethod
    def current(cls) -> Self:
        innermost = cls.get_innermost()
        if innermost is None:
            raise make_build_error(f"{cls.__name__}.current() requires an enclosing `with {cls.__name__}():` block")
        return innermost

    def __enter__(self) -> Self:
        self._stack.push(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stack.pop()


class Cluster(Context):
    """Records the nodes that are created within its `with` block."""

    def __init__(self) -> None:
        self._kwargs_by_node: dict[str, dict[str, Any]] = {}

    def add_node(self, node: "Node") -> None:
        name = str(node)
        self._kwargs_by_node[name] = node.kwargs() | self._kwargs_by_node.get(name, {})

    def nodes(self) -> list[str]:
        return list(self._kwargs_by_node)

    def node_kwargs(self) -> dict[str, dict[str, Any]]:
        """Return the keyword arguments of each node. If a keyword was given twice, the first value is used."""
        return {name: dict(kwargs) for name, kwargs in self._kwargs_by_node.items()}


class Node(Context):
    """Tasks created within its `with` block belong to the node of this name. The tasks of one node may share blobs."""

    def __init__(self, node: "str | Node" = "local", **kwargs: Any) -> None:
        self._name = str(node)
        self._kwargs = kwargs
        if cluster := Cluster.get_innermost():
            cluster.add_node(self)

    @classmethod
    def current(cls) -> Self:
        return cls.get_innermost() or cls()

    def kwargs(self) -> dict[str, Any]:
        return dict(self._kwargs)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Node({self._name!r})"


def get_node_resources(node: str | Node) -> dict[str, Any]:
    """Return the keyword arguments of `node`, updated with those that the current cluster has for it."""
    resources = node.kwargs() if isinstance(node, Node) else {}
    if cluster := Cluster.get_innermost():
        resources |= cluster.node_kwargs().get(str(node), {})
    return resources
