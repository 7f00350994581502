"""The operators for shared queues, and for sharded tables.

Row `i` of a sharded table is row `i // shard_count` of shard `i % shard_count`.
"""

from typing import Any

import numpy as np

from netbuilder.extend.operators import check_indices
from netbuilder.operators import UNBOUNDED, Trait, operator
from netbuilder.primitives import Array, require


@operator(takes="values", outputs=0, traceable=False, traits=Trait.CLOSES_QUEUE)
def LeaveSharedQueue(queue: Any, *, side: str) -> tuple[()]:
    """Notifies a shared queue that this node's `readers` or `writers` have ended."""
    queue.leave(side)
    return ()


@operator(outputs=(3, UNBOUNDED), traceable=False, gradient="none")
def ShardIds(*ids: Array, rows: int, output_count: int) -> tuple[Array, ...]:
    """The distinct `ids` sorted by shard; for each input, its indices into those; for each shard, its row indices."""
    shard_count = output_count - 1 - len(ids)
    all_ids = np.concatenate([array.ravel() for array in ids], dtype=np.int64)
    check_indices(all_ids, rows, "id")
    sort_keys, inverse = np.unique(all_ids % shard_count * rows + all_ids // shard_count, return_inverse=True)
    shard_indices, row_indices = np.divmod(sort_keys, rows)
    inverse_by_input = np.split(inverse, np.cumsum([array.size for array in ids[:-1]], dtype=int))
    shard_offsets = np.searchsorted(shard_indices, np.arange(1, shard_count))
    return (
        row_indices * shard_count + shard_indices,
        *(indices.reshape(array.shape) for indices, array in zip(inverse_by_input, ids, strict=True)),
        *np.split(row_indices, shard_offsets),
    )


def _is_index_array(array: Array) -> bool:
    return array.dtype.kind in "iu"


@operator(outputs=(1, UNBOUNDED), traceable=False, gradient="none", traits=Trait.GRADIENT)
def ShardGradient(*blobs: Array, scale: float, by_place: bool = False, output_count: int) -> tuple[Array, ...]:
    """For each shard its part of a gradient, times `scale`. A sparse gradient is indices and rows, in either order.

    With `by_place`, the first input is an array of ids, and the gradient's indices refer to its elements.
    """
    if by_place:
        ids, *gradient = blobs
        blobs = tuple(ids[blob] if _is_index_array(blob) else blob for blob in gradient)
    shard_count = output_count // len(blobs)
    indices = next(filter(_is_index_array, blobs), None)
    if indices is None:
        require(shard_count == 1, f"a table with {shard_count} shards requires a sparse gradient, got a dense one")
        return tuple(blob * blob.dtype.type(scale) for blob in blobs)
    flat_blobs = [blob.reshape(indices.size, *blob.shape[indices.ndim :]) for blob in blobs]
    local_blobs = [
        blob // shard_count if _is_index_array(blob) else blob * blob.dtype.type(scale) for blob in flat_blobs
    ]
    shard_indices = indices.ravel() % shard_count
    return tuple(blob[shard_indices == shard] for shard in range(shard_count) for blob in local_blobs)


@operator(outputs=(1, UNBOUNDED), traceable=False, gradient="none")
def JoinGradients(*blobs: Array, output_count: int) -> tuple[Array, ...]:
    """The sum of several gradients, each of which has as many blobs as there are outputs."""
    is_sparse = any(map(_is_index_array, blobs))
    components = (blobs[index::output_count] for index in range(output_count))
    return tuple(np.concatenate(terms) if is_sparse else sum(terms) for terms in components)
