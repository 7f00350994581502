"""Operators that hash, deduplicate, merge and number ids."""

import threading
from typing import Any

import numpy as np

from netbuilder.primitives import Array, arange, as_array, full, get_at, require, set_at

from ..checks import check_dtypes, check_rank, require_type
from ..definition import operator
from ..traits import Trait
from .segments import LengthsToSegmentIds, check_lengths

_HASH_SEED_MULTIPLIER = 0xDEADBEEF
_HASH_BYTE_MULTIPLIER = 65537


@operator(gradient="none")
def IndexHash(ids: Array, *, modulo: int, seed: int = 0) -> Array:
    """Return a hash of each id, in `range(modulo)`."""
    require(ids.dtype in (np.int32, np.int64), lambda: f"ids must be int32 or int64, got {ids.dtype}", TypeError)
    require(0 < modulo <= np.iinfo(ids.dtype).max, lambda: f"modulo must be positive and fit {ids.dtype}, got {modulo}")
    hashes = np.array(seed * _HASH_SEED_MULTIPLIER % 2**64, np.uint64).astype(ids.dtype)
    for shift in range(0, 8 * ids.dtype.itemsize, 8):
        hashes = hashes * _HASH_BYTE_MULTIPLIER + (ids >> shift).astype(np.int8).astype(ids.dtype)
    return hashes % modulo


@operator(outputs=(1, 2), gradient="none")
def Unique(ids: Array) -> tuple[Array, Array]:
    """Return the distinct ids in ascending order, and the int32 index of each id among them."""
    check_dtypes(ids, kinds="iu")
    check_rank(ids, 1, "ids")
    order = np.argsort(ids, kind="stable")
    indices = arange(ids.size)
    sorted_ids = get_at(ids, order)
    is_first = (indices == 0) | (sorted_ids != get_at(sorted_ids, indices - 1))
    distinct_ids = sorted_ids[is_first]
    inverse = set_at(full(ids.shape, 0, np.int32), order, (np.cumsum(is_first) - 1).astype(np.int32))
    return distinct_ids, inverse


@operator(outputs=2, gradient="none")
def MergeIdLists(lengths: Array, ids: Array, *more: Array) -> tuple[Array, Array]:
    """Return the lengths and the ids of each row's sorted union, given pairs of lengths and ids."""
    require(len(more) % 2 == 0, lambda: f"the inputs must be pairs of lengths and ids, got {len(more) + 2} inputs")
    check_dtypes(ids, *more[1::2], kinds="iu")
    row_id_pairs = []
    for list_lengths, list_ids in zip((lengths, *more[::2]), (ids, *more[1::2]), strict=True):
        check_lengths(list_lengths, list_ids.size)
        if list_lengths.size != lengths.size:
            raise ValueError(f"the lists must have equal row counts, got {lengths.size} and {list_lengths.size}")
        row_id_pairs.append(np.stack([LengthsToSegmentIds(list_lengths), list_ids.ravel()], 1))
    row_indices, merged_ids = np.unique(np.concatenate(row_id_pairs), axis=0).T
    return np.bincount(row_indices, minlength=lengths.size).astype(np.int32), merged_ids.astype(ids.dtype)


class Index:
    """A mapping from keys to consecutive ids. Id 0 is reserved for unknown keys."""

    description = "an index"

    def __init__(self, max_elements: int) -> None:
        self.id_by_key: dict[int, int] = {}
        self.max_elements = max_elements
        self.is_frozen = False
        self.lock = threading.Lock()


@operator(takes="values", traceable=False, traits=Trait.CREATES_INDEX)
def LongIndexCreate(*, max_elements: int = 2**31 - 1) -> Index:
    """Create an index that maps int64 keys to ids in `range(1, max_elements)`."""
    return Index(max_elements)


@operator(takes="values", traceable=False, gradient="none")
def IndexGet(index: Any, keys: Any) -> Array:
    """Return the id of each of `keys`. A new key gets the next id, or 0 if `index` is frozen."""
    keys = as_array(keys)
    check_dtypes(keys, kinds="iu")
    key_list = keys.ravel().tolist()
    with require_type(index, Index).lock:
        id_by_key = index.id_by_key
        new_keys = [] if index.is_frozen else [key for key in dict.fromkeys(key_list) if key not in id_by_key]
        if new_keys and len(id_by_key) + len(new_keys) >= index.max_elements:
            raise ValueError(f"the index has reached max_elements={index.max_elements}")
        id_by_key.update({key: new_id for new_id, key in enumerate(new_keys, len(id_by_key) + 1)})
        return np.array([id_by_key.get(key, 0) for key in key_list], np.int64).reshape(keys.shape)


@operator(takes="values", traceable=False)
def IndexFreeze(index: Any) -> Any:
    """Make `index` reject new keys, and return it."""
    require_type(index, Index).is_frozen = True
    return index
