"""References to blobs."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

from netbuilder.operators import find_operator, get_operators

from .context import OperatorContainer, build_context
from .scope import ScopedName


class BlobReference:
    """The name of a blob. It compares by that name, and `blob.Relu()` adds an operator that reads it."""

    lease: object = None  # keeps a blob with a generated name in its workspace

    def __init__(self, name: "str | bytes | BlobReference", net: OperatorContainer | None = None) -> None:
        self.name: str = get_blob_name(name)
        self._net = net

    def Net(self) -> OperatorContainer | None:
        return self._net

    def GetNameScope(self) -> str:
        return self.name[: self.name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self.name[self.name.rfind("/") + 1 :]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        find_operator(op_type)  # raises for an unknown type
        net = build_context.builder.current_net() if build_context.builder else self._net
        if net is None:
            raise AttributeError(f"blob {self.name!r} belongs to no net, so call net.{op_type}(...) instead")

        def add_operator(inputs: Any = (), outputs: Any = None, **arguments: Any) -> Any:
            return net.add_operator(op_type, [self, *to_list(inputs)], outputs, arguments)

        return add_operator

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *get_operators()]

    def __eq__(self, other: object) -> Any:
        return isinstance(other, str | bytes | BlobReference) and self.name == get_blob_name(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __add__(self, suffix: Any) -> Any:
        return BlobReference(self.name + suffix, self._net) if isinstance(suffix, str) else NotImplemented

    def __radd__(self, prefix: Any) -> Any:
        return BlobReference(prefix + self.name, self._net) if isinstance(prefix, str) else NotImplemented

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"blob {self.name!r} has no value at build time. Branch with `with ops.If(blob):`, "
            "or write a Python `if` in a %%netbuilder cell or a @staged function"
        )

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"BlobReference({self.name!r})"


Blob: TypeAlias = str | bytes | BlobReference


def ScopedBlobReference(name: str, *args: Any, **kwargs: Any) -> BlobReference:
    return BlobReference(ScopedName(name), *args, **kwargs)


# Each returns the name of the blob that is linked to a Python value, such as an array of the notebook, or None.
LINK_RESOLVERS: list[Callable[[Any], str | None]] = []


def find_linked_blob(value: Any) -> str | None:
    for resolve_link in LINK_RESOLVERS:
        if name := resolve_link(value):
            return name
    return None


def get_blob_name(blob: Blob) -> str:
    if isinstance(blob, str):
        return blob
    if isinstance(blob, BlobReference):
        return blob.name
    if isinstance(blob, bytes):
        return blob.decode()
    if name := find_linked_blob(blob):
        return name
    raise TypeError(f"expected a blob or its name, not {type(blob).__name__}; Const(...) creates a blob from a value")


def get_scoped_blob_name(blob: Blob) -> str:
    """Return the name of `blob`. A string gets the prefix of the current name scope, and a reference does not."""
    return ScopedName(get_blob_name(blob)) if isinstance(blob, str | bytes) else get_blob_name(blob)


def to_list(blobs: Any) -> list[Any]:
    """Return a list for None, a single item, a list or a tuple."""
    if blobs is None:
        return []
    return list(blobs) if isinstance(blobs, list | tuple) else [blobs]


def to_name_mapping(blob_mapping: Mapping[Any, Blob] | None) -> dict[str, str]:
    """Return `blob_mapping` with names for its keys and values."""
    return {get_blob_name(old): get_blob_name(new) for old, new in (blob_mapping or {}).items()}
