"""Collective operations among the trainers, or among the servers."""

from collections.abc import Mapping, Sequence
from typing import Any

from netbuilder.control import ops

from ..calls import Channel


class Peers:
    """One member of a fully connected group. All members must emit the same collectives in the same order."""

    def __init__(self, member: str, members: Sequence[str], channels: Mapping[tuple[str, str], Channel]) -> None:
        self.count = len(members)
        self._member = member
        self._members = members
        self._channels = channels

    def all_gather(self, blob: Any) -> list[Any]:
        """Return the `blob` of each member, in the same order on all of them."""
        for peer in self._members:
            if peer != self._member:
                self._channels[self._member, peer].send([blob])
        return [
            blob if peer == self._member else self._channels[peer, self._member].receive()[0] for peer in self._members
        ]

    def all_reduce(self, blob: Any) -> Any:
        """Return the sum of the members' `blob`."""
        return ops.Sum(self.all_gather(blob))

    def concatenate(self, blob: Any) -> Any:
        """Return the members' `blob`, concatenated along axis 0."""
        return ops.Concat(self.all_gather(blob), 2, axis=0)[0]


def connect_peers(group_name: str, members: Sequence[str]) -> dict[str, Peers]:
    pairs = [(sender, receiver) for sender in members for receiver in members if sender != receiver]
    channels = {(sender, receiver): Channel(f"{sender}/{receiver}/{group_name}", 1) for sender, receiver in pairs}
    return {member: Peers(member, members, channels) for member in members}
