"""Values that consist of arrays, and their decomposition into those arrays."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .arrays import Array, SymbolicArray

TENSOR_TYPES = (np.ndarray, np.generic, int, float, SymbolicArray)


class Composite:
    """An immutable value that consists of a few arrays, which compiled code handles individually."""

    description: ClassVar[str]

    def __init__(self, *parts: Array) -> None:
        self.parts = parts

    def as_array(self) -> Array:
        """Return the array that this value represents."""
        raise TypeError(f"expected a tensor, but found {self.description}")


class Growable(Composite):
    """A container of one array, which can be updated in place like a tensor."""

    def __init__(self, value: Array) -> None:
        self.value = value

    @property
    def parts(self) -> tuple[Array, ...]:  # type: ignore[override]
        return (self.value,)

    @property
    def shape(self) -> Any:
        return self.value.shape

    def as_array(self) -> Array:
        return self.value


def get_parts(value: Any) -> tuple[Array, ...]:
    """Return the arrays of a tensor or a composite value. Any other object has none."""
    if isinstance(value, TENSOR_TYPES):
        return (value,)
    return value.parts if isinstance(value, Composite) else ()


def assemble_parts(container: type | None, parts: Sequence[Array]) -> Any:
    """Invert `get_parts`. `container` is None for a tensor."""
    return parts[0] if container is None else container(*parts)
