"""Safety across `os.fork`, which copies locks in their current state but only the calling thread."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol


class ForkParticipant(Protocol):
    """An object whose state other threads may be changing when the process forks."""

    def before_fork(self) -> None:
        """Wait until the state is consistent, and block further changes."""

    def after_fork_in_parent(self) -> None:
        """Undo `before_fork`, which an interrupt may have ended early."""

    def after_fork_in_child(self) -> None:
        """Discard the state of the threads that do not exist in the child."""


class _ForkState(threading.local):
    def __init__(self) -> None:
        self.prepared: dict[int, ForkParticipant] = {}


# Unlike a WeakSet, these can be listed while another thread adds to them.
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_participants: weakref.WeakValueDictionary[int, ForkParticipant] = weakref.WeakValueDictionary()
_child_methods: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()
_state = _ForkState()


def create_lock() -> threading.Lock:
    """Return a lock that is free in a forked child, whichever thread held it."""
    lock = threading.Lock()
    _locks[id(lock)] = lock
    return lock


def register_participant(participant: ForkParticipant) -> None:
    """Call the methods of `participant` around each fork, for as long as it lives."""
    _participants[id(participant)] = participant


def call_in_child(method: Any) -> None:
    """Call the bound `method` in each forked child, for as long as its object lives."""
    _child_methods[method.__self__] = method.__func__


def _get_live_values(table: weakref.WeakValueDictionary[int, Any]) -> list[Any]:
    return [value for reference in table.valuerefs() if (value := reference()) is not None]


def _prepare_for_fork() -> None:
    # Other threads may register participants while `before_fork` waits.
    while pending := [item for item in _get_live_values(_participants) if id(item) not in _state.prepared]:
        for participant in pending:
            _state.prepared[id(participant)] = participant
            participant.before_fork()


def _resume_parent() -> None:
    while _state.prepared:
        _, participant = _state.prepared.popitem()
        participant.after_fork_in_parent()


def _reset_child() -> None:
    _state.prepared.clear()
    for lock in _get_live_values(_locks):
        if lock.locked():
            lock.release()
    for participant in _get_live_values(_participants):
        participant.after_fork_in_child()
    for instance, function in list(_child_methods.items()):
        function(instance)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_for_fork, after_in_parent=_resume_parent, after_in_child=_reset_child)
