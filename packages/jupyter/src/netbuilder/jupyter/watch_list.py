"""The blobs that the inspector watches."""

from netbuilder.core import Program
from netbuilder.subscribe import Trace, list_traces, watch

_TRACE_CAPACITY = 100_000


class WatchList:
    def __init__(self, program: Program) -> None:
        self.traces: dict[str, Trace] = {}
        self._program = program

    def toggle(self, blob: str) -> None:
        if blob in self.traces:
            self.traces.pop(blob).cancel()
        else:
            self.traces[blob] = watch(blob, self._program, keep=_TRACE_CAPACITY, summary="auto")

    def list_plotted_traces(self) -> list[Trace]:
        """Return all traces on the program, including the user's own."""
        return list_traces(self._program)

    def close(self) -> None:
        for trace in self.traces.values():
            trace.cancel()
