"""Leases, which tie the lifetime of a blob with a generated name to the objects that use it.

References to the blob, and the nets and plans that read or write it, hold its lease. Once the lease is collected,
workspaces remove the blob. They do so at their next call, because a finalizer could run between a caller's listing of
the blobs and its fetches.
"""

import weakref
from collections.abc import Iterable

from netbuilder import proto
from netbuilder.proto.arguments import walk_operators


class BlobLease:
    """Keeps the blob `blob_name` in its workspace while this object is alive."""

    def __init__(self, blob_name: str, scope: str) -> None:
        self.blob_name = blob_name
        self.scope = scope  # the cell or builder in which the name was generated


class _LeaseRegistry:
    """Weak references to the live leases, by blob name."""

    def __init__(self) -> None:
        self._leases: weakref.WeakValueDictionary[str, BlobLease] = weakref.WeakValueDictionary()
        self.expired_count = 0

    def __len__(self) -> int:
        return len(self._leases)

    def get_lease(self, blob_name: str) -> BlobLease | None:
        return self._leases.get(blob_name)

    def register(self, lease: BlobLease) -> BlobLease:
        """Return the live lease of the blob, which is `lease` if there was none."""
        if registered := self._leases.get(lease.blob_name):
            return registered
        self._leases[lease.blob_name] = lease
        weakref.finalize(lease, self._count_expiry)
        return lease

    def _count_expiry(self) -> None:
        self.expired_count += 1

    def find_leases(self, operators: Iterable[proto.OperatorDef]) -> list[BlobLease]:
        """Return the leases of the blobs that `operators`, or their nested nets, read or write."""
        names = (name for op in walk_operators(operators) for name in (*op.input, *op.output))
        return [lease for name in names if (lease := self._leases.get(name))]


LEASES = _LeaseRegistry()


class LeasedBlobs:
    """The names of the blobs of one workspace that have leases."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._expired_count = LEASES.expired_count

    def pop_expired(self) -> list[str]:
        """Remove and return the names whose leases have been collected."""
        if self._expired_count == LEASES.expired_count:
            return []
        self._expired_count = LEASES.expired_count
        expired_names = [name for name in list(self.names) if LEASES.get_lease(name) is None]
        self.names.difference_update(expired_names)
        return expired_names
