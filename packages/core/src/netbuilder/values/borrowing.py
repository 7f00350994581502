"""Blobs whose buffer is an array that Python code also holds.

The executors overwrite a buffer only if its reference count shows that no other blob uses it. A borrowed array is a
second `ndarray` on the owner's memory, so that count includes the other blobs and excludes the owner's users.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .containers import Growable
from .slots import BlobSlot

_MAX_OVERLAP_WORK = 10_000  # the exact overlap test is exponential in the worst case


def borrow_array(owner: NDArray[Any], is_writable: bool) -> NDArray[Any]:
    """Return an array on the memory of `owner`. Executors may overwrite it only if `is_writable`."""
    if not is_writable and type(owner) is np.ndarray and owner.base is None:
        return owner
    buffer = memoryview(owner)  # type: ignore[arg-type]
    return np.asarray(buffer if is_writable else buffer.toreadonly())


def get_owner(array: NDArray[Any]) -> NDArray[Any] | None:
    """Return the array from which `array` is borrowed, or None if it is not a borrowed array."""
    base: Any = array.base
    if type(base) is memoryview and isinstance(owner := base.obj, np.ndarray):
        return owner if owner.shape == array.shape and owner.dtype == array.dtype else None
    return None


def detach_slots(owners: Sequence[NDArray[Any]], slots: Iterable[BlobSlot]) -> None:
    """Give a private copy to each slot whose value is borrowed from one of `owners`, or is a view of such a value."""
    owner_ids = set(map(id, owners))
    for slot in slots:
        value = slot.value
        array = value.value if isinstance(value, Growable) else value
        base = array
        while type(base) is np.ndarray:
            base = base.base
        if type(base) is memoryview and id(base.obj) in owner_ids:
            slot.value = array.copy() if array is value else type(value)(array.copy())


def shares_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether the arrays overlap. If that is too expensive to decide, assume that they do."""
    if first is second:
        return True
    try:
        return np.may_share_memory(first, second) and np.shares_memory(first, second, max_work=_MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def has_overlap(written: Sequence[NDArray[Any]], read: Sequence[NDArray[Any]]) -> bool:
    """Return whether one of the `written` arrays shares memory with another of them, or with one of `read`."""
    arrays = [*written, *read]
    if len(set(map(id, written))) < len(written) or not set(map(id, written)).isdisjoint(map(id, read)):
        return True
    views = [(index, array) for index, array in enumerate(arrays) if array.base is not None]
    return any(
        view_index != index and min(view_index, index) < len(written) and shares_memory(view, array)
        for (view_index, view), (index, array) in itertools.product(views, enumerate(arrays))
    )


def copy_if_borrowed(value: Any) -> Any:
    """Return `value`, or a copy if Python code can change its memory."""
    return value.copy() if type(value) is np.ndarray and get_owner(value) is not None else value
