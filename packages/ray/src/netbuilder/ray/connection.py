"""The process's connection to Ray, which all open sessions share."""

import dataclasses
import ipaddress
import logging
import os
import socket
import urllib.parse
import weakref
from unittest import mock

import ray
from netbuilder.errors import RunError
from ray._private import ray_constants


class NodeDiedError(RunError):
    """A node's actor has terminated, and the blobs that only it had are lost."""


@dataclasses.dataclass
class _OwnedConnection:
    """A connection that a session made, as opposed to the user. It ends when its last session closes."""

    address: str | None  # as passed to that session
    sessions: weakref.WeakSet[object] = dataclasses.field(default_factory=weakref.WeakSet)


_owned_connection: _OwnedConnection | None = None


def connect(address: str | None, session: object) -> None:
    """Join the cluster at `address`, or start a local one if that is None. An existing connection is reused."""
    global _owned_connection
    if not ray.is_initialized():
        _initialize_ray(address)
        _owned_connection = _OwnedConnection(address)
    elif address and address != "auto" and not (_owned_connection and address == _owned_connection.address):
        _check_same_cluster(address)
    if _owned_connection is not None:
        _owned_connection.sessions.add(session)


def disconnect(session: object) -> None:
    global _owned_connection
    if _owned_connection is not None and session in _owned_connection.sessions:
        _owned_connection.sessions.remove(session)
        if not _owned_connection.sessions:
            _owned_connection = None
            ray.shutdown()


def check_connected() -> None:
    """Raise if Ray has been shut down. Otherwise the next call would restart it, with Ray's own defaults."""
    if not ray.is_initialized():
        raise NodeDiedError("Ray has been shut down, which terminated the nodes of this session")


def _initialize_ray(address: str | None) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address:
        ray.init(address, logging_level=logging.WARNING)
        return
    # Ray executes any code that it receives, so a local instance must listen only on loopback.
    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.WARNING)


def _check_same_cluster(address: str) -> None:
    current_address = ray.get_runtime_context().gcs_address
    if _resolve_endpoints(address).isdisjoint(_resolve_endpoints(current_address)):
        raise RunError(
            f"cannot connect to address={address!r}: this process has joined another Ray cluster, "
            f"at {current_address}; call ray.shutdown() first"
        )


def _resolve_endpoints(address: str) -> set[tuple[str, int]]:
    """Return the IP addresses and the port of `host:port`. As in Ray, loopback also stands for this node's address."""
    try:
        parts = urllib.parse.urlsplit(f"//{address}")
        socket_addresses = [info[-1] for info in socket.getaddrinfo(parts.hostname, parts.port)]
    except (OSError, ValueError) as error:
        raise RunError(f"the Ray address {address!r} cannot be resolved: {error}") from None
    endpoints = {(str(host), int(port)) for host, port, *_ in socket_addresses}
    loopback_ports = {port for host, port in endpoints if ipaddress.ip_address(host).is_loopback}
    return endpoints | {(ray.util.get_node_ip_address(), port) for port in loopback_ports}
