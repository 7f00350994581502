"""Task groups on a Ray cluster: a session whose nodes are actors, remote calls, and parameter servers."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["RaySession", "ShardedTraining", "remote"]

if TYPE_CHECKING:
    from .calls import remote
    from .session import RaySession
    from .sharding.training import ShardedTraining
else:
    _MODULE_BY_NAME = {"RaySession": "session", "ShardedTraining": "sharding.training", "remote": "calls"}

    def __getattr__(name: str) -> Any:
        """Import an exported name lazily, so that loading the plugin's entry point does not import Ray."""
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
