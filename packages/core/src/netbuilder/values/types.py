"""The types of run-time values, on which compiled code is specialized."""

from typing import Any, NamedTuple

import numpy as np

from .arrays import ValueCategory
from .containers import Composite


class TensorType(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None for a dynamic size
    category: ValueCategory

    def __str__(self) -> str:
        if self.category is ValueCategory.NUMBER:
            return type(self.dtype.type().item()).__name__
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{'text' if self.dtype == object else self.dtype}[{sizes}]"


class ValueType(NamedTuple):
    container: type | None  # None for a tensor
    parts: tuple[TensorType, ...]

    def __str__(self) -> str:
        if self.container is None:
            return str(self.parts[0])
        return str(getattr(self.container, "description", self.container.__name__))

    @property
    def is_traceable(self) -> bool:
        is_decomposable = self.container is None or issubclass(self.container, Composite)
        return is_decomposable and all(part.dtype.kind in "biu" or part.dtype.char in "fd" for part in self.parts)

    @property
    def layout(self) -> "ValueType":
        """This type with every size dynamic."""
        return self._replace(parts=tuple(part._replace(shape=(None,) * len(part.shape)) for part in self.parts))

    def covers(self, other: object) -> bool:
        """Return whether `other` is this type, or differs from it only by static sizes in place of dynamic ones."""
        return isinstance(other, ValueType) and other.layout == self.layout and self.widen(other) == self

    def widen(self, other: "ValueType") -> "ValueType":
        """Return the least upper bound of this type and `other`, which has the same layout."""
        if self == other:
            return self
        parts = []
        for part, other_part in zip(self.parts, other.parts, strict=True):
            shape = tuple(a if a == b else None for a, b in zip(part.shape, other_part.shape, strict=True))
            parts.append(part._replace(shape=shape))
        return self._replace(parts=tuple(parts))
