"""Previews and samples of a blob's value, at a cost that does not grow with its size."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder.extend.operators import SparseGradient
from netbuilder.extend.values import Growable, ValueType, get_value_type

_PREVIEW_ELEMENT_COUNT = 4
_MAX_ELEMENT_WIDTH = 40


class Sample(NamedTuple):
    finite_values: NDArray[np.float64]
    non_finite_count: int
    is_partial: bool


@dataclasses.dataclass(frozen=True)
class OmittedValue:
    """The summary of a value that the record of a run does not contain."""

    value_type: ValueType
    type_text: str
    preview: str
    sample: Sample | None
    note: str  # explains the omission


def get_array(value: Any) -> NDArray[Any] | None:
    """Return the elements of `value` without copying them, or None. Those of a sparse gradient are its rows."""
    if isinstance(value, Growable):
        value = value.value
    elif isinstance(value, SparseGradient):
        value = value.parts[1]
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic | int | float) else None


def get_numeric_array(value: Any) -> NDArray[Any] | None:
    array = get_array(value)
    return array if array is not None and array.dtype.kind in "biuf" else None


def is_numeric_scalar(value: Any) -> bool:
    """Return whether `value` is a number, or a numeric array with one element."""
    is_numeric = isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind in "biuf"
    return is_numeric and np.size(value) == 1


def format_type(value: Any) -> str:
    if isinstance(value, OmittedValue):
        return value.type_text
    if isinstance(value, Growable):
        return f"list {get_value_type(value.value)}"
    return "no value" if value is None else str(get_value_type(value)).removesuffix("[]")


def format_preview(value: Any) -> str:
    """Return a scalar's value, the first elements of an array, or an empty string for any other value."""
    array = get_array(value)
    if array is None:
        return value.preview if isinstance(value, OmittedValue) else ""
    items = [_format_element(element) for element in array.flat[:_PREVIEW_ELEMENT_COUNT].tolist()]
    if array.size > _PREVIEW_ELEMENT_COUNT:
        items.append("…")
    text = ", ".join(items)
    return f"[{text}]" if array.ndim else text


def _format_element(element: Any) -> str:
    return f"{element:.6g}" if isinstance(element, float) else str(element)[:_MAX_ELEMENT_WIDTH]


def sample_elements(value: Any, max_count: int) -> Sample | None:
    """Return a copy of at most `max_count` elements of `value`, or None if it is not numeric."""
    array = get_numeric_array(value)
    if array is None:
        return value.sample if isinstance(value, OmittedValue) else None
    is_partial = array.size > max_count
    indices = np.sort(np.random.default_rng(0).integers(0, array.size, max_count)) if is_partial else slice(None)
    elements = np.asarray(array.flat[indices], np.float64)
    finite_values = elements[np.isfinite(elements)]
    return Sample(finite_values, elements.size - finite_values.size, is_partial)
