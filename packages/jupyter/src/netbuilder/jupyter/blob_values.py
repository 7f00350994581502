"""The source of the values that the inspector's panels display."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from netbuilder.workspace import Workspace


class BlobValues(Protocol):
    def get_value(self, name: str) -> Any:
        """Return the value of the blob `name`, or None if it has none. The caller must not modify it."""

    def hold(self) -> AbstractContextManager[None]:
        """Return a context in which the values do not change."""


class WorkspaceValues:
    """The current values of a workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def get_value(self, name: str) -> Any:
        return self._workspace.peek(name, required=False)

    def hold(self) -> AbstractContextManager[None]:
        return self._workspace.paused()
