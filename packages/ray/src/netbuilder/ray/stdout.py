"""A node's standard output, which the driver polls."""

import codecs
import io
from collections import deque
from typing import Any

_STDOUT_DESCRIPTOR = 1


class OutputBuffer(io.BufferedIOBase):
    name = "<stdout>"

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def create_text_stream(self) -> io.TextIOWrapper:
        buffer: Any = self
        return io.TextIOWrapper(buffer, encoding="utf-8", errors="backslashreplace", write_through=True)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(memoryview(data))
        self._chunks.append(chunk)
        return len(chunk)

    def fileno(self) -> int:
        """Return the descriptor for subprocesses, whose output Ray forwards to the driver."""
        return _STDOUT_DESCRIPTOR

    def close(self) -> None:
        """Stay open, because a discarded `TextIOWrapper` of user code closes its buffer."""

    def take_text(self) -> str:
        """Remove and return what has been written since the previous call."""
        return self._decoder.decode(b"".join(self._chunks.popleft() for _ in range(len(self._chunks))))
