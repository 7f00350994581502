"""The initial states of the random streams of a run."""

import contextlib
import contextvars
from collections.abc import Iterator

from netbuilder.operators.random import create_state_from_seed
from netbuilder.primitives import Array

from .store import Store

_OFFSET_STRIDE = 0xD1B54A32D192ED03  # large and odd, so that offset seeds do not collide with other small seeds

# Selects one of many independent streams for each `random_seed` of an operator or a net.
stream_offset = contextvars.ContextVar("stream_offset", default=0)


@contextlib.contextmanager
def offset_seeded_streams(offset: int) -> Iterator[None]:
    """Set the stream offset of the runs that this thread creates in the block. A job sets one for each epoch."""
    token = stream_offset.set(offset)
    try:
        yield
    finally:
        stream_offset.reset(token)


def create_stream_state(seed: int | None, offset: int, store: Store) -> Array:
    """Return the initial state of the stream with `seed`, or if that is None, of the workspace's next stream."""
    return create_state_from_seed(store.allocate_seed() if seed is None else seed + offset * _OFFSET_STRIDE)
