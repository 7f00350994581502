"""The staging session that is active on the current thread."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from netbuilder.extend.runtime import ThreadState


class StagedCaller(Protocol):
    """Stages a call that one of netbuilder's own functions makes at build time."""

    def __call__(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], /) -> Any: ...


class ActiveSession(Protocol):
    """The part of a `Session` that proxies and modelled objects use. See also `session.get_active_session`."""

    call_staged: StagedCaller


class _StagingState(ThreadState):
    session: ActiveSession | None = None


active = _StagingState()
