"""The type lattice of compiled code: what a block assumes about the blobs at its entry."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.tracing import Tracer, get_constant_value
from netbuilder.values import ValueCategory, ValueType, get_value_type, to_host

# The one type of all values that cannot be traced, so that they cause no further block versions.
_OPAQUE_TYPE = ValueType(object, ())

TypeGuard: TypeAlias = Callable[[Any], bool]


class AbstractValue(NamedTuple):
    """The set of values that a blob may have."""

    type: ValueType | None  # None if the blob is always unset
    may_be_unset: bool = False
    constant: int | None = None  # its value, if it is always that integer scalar

    @staticmethod
    def from_value(value: Any) -> "AbstractValue":
        """Return the narrowest abstract value that includes `value`, which is None for an unset blob."""
        if value is None:
            return UNSET_VALUE
        value_type = get_value_type(value)
        return AbstractValue(value_type if value_type.is_traceable else _OPAQUE_TYPE)

    @staticmethod
    def from_literal(value: Any) -> "AbstractValue":
        """Like `from_value`, but an integer scalar is a constant."""
        abstract_value = AbstractValue.from_value(value)
        if isinstance(value, Tracer):
            constant = get_constant_value(value)
        else:
            constant = value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value
        is_traceable = abstract_value.type is not None and abstract_value.type.is_traceable
        return abstract_value._replace(constant=constant) if type(constant) is int and is_traceable else abstract_value

    def includes_value(self, value: Any) -> bool:
        if self.constant is not None:  # the value may be on a device
            return AbstractValue.from_literal(to_host(value)) == self
        return self.join(AbstractValue.from_value(value)) == self

    def join(self, other: "AbstractValue") -> "AbstractValue | None":
        """Return the least upper bound of `self` and `other`, or None if dtype, rank or container differ."""
        if self == other:
            return self
        if self.type is None or other.type is None:
            return AbstractValue(self.type or other.type, may_be_unset=True)
        if self.type.layout != other.type.layout:
            return None
        return AbstractValue(self.type.widen(other.type), self.may_be_unset or other.may_be_unset)

    def __str__(self) -> str:
        if self.type is None:
            return "unset"
        if self.constant is not None:
            return f"{self.type} = {self.constant}"
        return f"{self.type} | unset" if self.may_be_unset else str(self.type)


UNSET_VALUE = AbstractValue(None, may_be_unset=True)

TypeEnvironment: TypeAlias = Mapping[int, AbstractValue]  # by slot index


def create_environment(cfg: ControlFlowGraph, values: Mapping[int, Any]) -> dict[int, AbstractValue]:
    """Return the types of `values`, by slot index. A slot that only a literal writes keeps its constant."""
    return {
        index: AbstractValue.from_literal(value) if index in cfg.literal_slots else AbstractValue.from_value(value)
        for index, value in values.items()
    }


def join_environments(first: TypeEnvironment, second: TypeEnvironment) -> TypeEnvironment | None:
    """Return the least upper bound for each slot of `first`, or None if one of them has none."""
    joined = {}
    for slot_index, abstract_value in first.items():
        upper_bound = abstract_value.join(second[slot_index])
        if upper_bound is None:
            return None
        joined[slot_index] = upper_bound
    return joined


@functools.lru_cache(maxsize=4096)
def create_type_guard(abstract_value: AbstractValue) -> TypeGuard:
    """Return `abstract_value.includes_value`, with a fast path for plain scalars and arrays."""
    includes_value = abstract_value.includes_value
    if abstract_value.type is None or abstract_value.type.container is not None or abstract_value.constant is not None:
        return includes_value
    dtype, shape, category = abstract_value.type.parts[0]

    if category is not ValueCategory.ARRAY:
        scalar_type = dtype.type if category is ValueCategory.SCALAR else type(dtype.type().item())
        return lambda value: type(value) is scalar_type or includes_value(value)

    def check_static_shape(value: Any) -> bool:
        return (type(value) is np.ndarray and value.shape == shape and value.dtype == dtype) or includes_value(value)

    if None not in shape:
        return check_static_shape

    static_axes = [axis for axis, size in enumerate(shape) if size is not None]
    get_static_sizes = operator.itemgetter(slice(0), *static_axes)  # the slice allows for no static axis
    static_sizes = get_static_sizes(shape)
    rank = len(shape)

    def check_dynamic_shape(value: Any) -> bool:
        is_array = type(value) is np.ndarray and value.ndim == rank and value.dtype == dtype
        return (is_array and get_static_sizes(value.shape) == static_sizes) or includes_value(value)

    return check_dynamic_shape
