"""The concrete interface and connection, which combine write-back with host calls."""

from collections.abc import Sequence
from typing import Any

from netbuilder.extend.runtime import RunAccess

from .calling import run_host_call
from .connection import WriteBackConnection
from .description import Interface


class RunConnection(WriteBackConnection):
    def call(self, site_index: int, inputs: Sequence[Any]) -> Sequence[Any]:
        return run_host_call(self, self.interface.calls[site_index], inputs)


class RunnableInterface(Interface):
    def open(self, access: RunAccess) -> RunConnection:
        connection = RunConnection(self, access)
        connection.load_inputs(self.read_objects())
        return connection
