"""Ownership of the resources of operators: the callbacks of Python operators, and the leases of blobs.

A resource lives as long as a net or plan that has its operator, which holds a strong reference. A protobuf message
supports neither attributes nor weak references. So for a message without a net or plan, such as the result of
`build_net().Proto()`, a table holds the resources until the message's reference count shows that it is unused.
"""

import copy
import gc
import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from netbuilder import proto
from netbuilder.operators.caffe2.callbacks import CALLBACKS, Callback, find_callbacks

from .blob_leases import LEASES, BlobLease

Message = proto.OperatorDef | proto.NetDef | proto.PlanDef
Resource = Callback | BlobLease
_OLDEST_GENERATION = 2  # of the cycle collector


def find_resources(operators: Iterable[proto.OperatorDef]) -> dict[str, Resource]:
    """Return the callbacks of `operators` by token, and the leases of their blobs."""
    if not LEASES:
        return dict(find_callbacks(operators))
    operators = list(operators)
    leases = {f"#lease:{lease.blob_name}": lease for lease in LEASES.find_leases(operators)}
    return {**find_callbacks(operators), **leases}


class ResourceOwner:
    """Base class of nets and plans, which keeps the resources of their operators alive."""

    _proto: Any
    _resources: Mapping[str, Resource] = {}
    _is_exposed = False

    def _retain_operator_resources(self, operators: Iterable[proto.OperatorDef]) -> None:
        self._retain_resources(find_resources(operators))

    def _retain_resources(self, resources: Mapping[str, Resource]) -> None:
        if resources:
            vars(self).setdefault("_resources", {}).update(resources)

    def _mark_exposed(self) -> None:
        """Record that a caller has the message, and may copy operators into it."""
        if not self._is_exposed:
            self._is_exposed = True
            _exposed_owners[id(self)] = self

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for `pickle` and `copy`, which excludes the resources."""
        return {name: value for name, value in vars(self).items() if name not in ("_resources", "_is_exposed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._retain_operator_resources(iter_top_level_operators(self._proto))

    def __del__(self) -> None:
        if not self._resources or sys.is_finalizing():
            return
        for key, resource in self._resources.items():  # the cycle collector clears weak references before finalizers
            if isinstance(resource, BlobLease):
                LEASES.register(resource)
            else:
                CALLBACKS.setdefault(key, resource)  # a Ray node may have received a newer copy
        if _is_message_shared(self):
            retain_for_message(self._proto, self._resources)
            self._proto = copy.deepcopy(self._proto)  # a callback may refer to this owner, which must not count
        else:
            _scan_exposed_owners()


class _MessageEntry:
    """The resources of a message that has no owner."""

    def __init__(self, message: Message) -> None:
        self._proto = message
        self.resources: dict[str, Resource] = {}


_exposed_owners: weakref.WeakValueDictionary[int, ResourceOwner] = weakref.WeakValueDictionary()
_message_entries: dict[int, _MessageEntry] = {}  # by the id of the message


def _count_references(holder: ResourceOwner | _MessageEntry) -> int:
    return sys.getrefcount(holder._proto)


_UNSHARED_REFERENCE_COUNT = _count_references(_MessageEntry(proto.NetDef()))


def _is_message_shared(holder: ResourceOwner | _MessageEntry) -> bool:
    return _count_references(holder) > _UNSHARED_REFERENCE_COUNT


def iter_top_level_operators(message: proto.NetDef | proto.PlanDef) -> Iterable[proto.OperatorDef]:
    """Return the top-level operators of a net, or of each net of a plan."""
    if isinstance(message, proto.NetDef):
        return message.op
    return (op for net in message.network for op in net.op)


def retain_for_message(message: Message, resources: Mapping[str, Resource]) -> None:
    """Keep `resources` alive while there is a reference to `message`."""
    _message_entries.setdefault(id(message), _MessageEntry(message)).resources.update(resources)
    if _release_on_full_collection not in gc.callbacks:
        gc.callbacks.append(_release_on_full_collection)
    _release_unused_messages()


def _release_unused_messages() -> None:
    unused_keys = [key for key, entry in _message_entries.copy().items() if not _is_message_shared(entry)]
    if unused_keys:
        _scan_exposed_owners()
    for key in unused_keys:
        _message_entries.pop(key, None)


def _scan_exposed_owners() -> None:
    """Retain the resources of operators that were added through `Proto()`. This precedes each release."""
    for reference in _exposed_owners.valuerefs():
        owner = reference()
        if owner is None:
            continue
        owner._retain_operator_resources(iter_top_level_operators(owner._proto))
        if not _is_message_shared(owner):
            _exposed_owners.pop(id(owner), None)
            owner._is_exposed = False


def _release_on_full_collection(_phase: str, info: Mapping[str, int]) -> None:
    if info["generation"] == _OLDEST_GENERATION and not sys.is_finalizing():
        _release_unused_messages()
        if not _message_entries:  # Python discards an interrupt that arrives in this hook, so it is removed when idle
            gc.callbacks.remove(_release_on_full_collection)
