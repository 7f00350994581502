"""Serialization of the values and functions that are sent between processes."""

import io
import pickle
import threading
from typing import Any

import cloudpickle

from netbuilder.errors import RunError, combine_error_types
from netbuilder.extend.values import to_host

PICKLE_PROTOCOL = 5
_LOCK_TYPE = type(threading.Lock())


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into memory. The copy of an object with locks, such as a cursor or a queue, gets new locks."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer, protocol=PICKLE_PROTOCOL)

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, threading.Condition):
            return threading.Condition, (item.acquire.__self__,)  # type: ignore[attr-defined]
        if type(item) is _LOCK_TYPE:
            return threading.Lock, ()
        return super().reducer_override(item)

    def serialize(self, item: Any, description: str) -> bytes:
        """Return the pickle of `item`. `description` names it in an error message. Call this only once."""
        try:
            self.dump(item)
        except (TypeError, pickle.PicklingError) as error:
            error_type = combine_error_types(RunError, TypeError)
            raise error_type(f"{description} cannot be serialized for another process: {error}") from None
        return self._buffer.getvalue()


def serialize(item: Any, description: str) -> bytes:
    return Pickler().serialize(to_host(item), description)


def deserialize(data: bytes) -> Any:
    return pickle.loads(data)
