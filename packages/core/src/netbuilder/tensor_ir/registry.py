"""The registry of built-in primitives, against which the rule tables of back ends are tested."""

from typing import TypeVar

from .core import Primitive

PrimitiveT = TypeVar("PrimitiveT", bound=Primitive)

_primitives: dict[str, Primitive] = {}


def register_primitive(primitive: PrimitiveT) -> PrimitiveT:
    if primitive.name in _primitives:
        raise ValueError(f"a primitive named {primitive.name!r} is already registered")
    _primitives[primitive.name] = primitive
    return primitive


def list_primitives() -> list[Primitive]:
    """Return the registered primitives, in registration order."""
    return list(_primitives.values())
