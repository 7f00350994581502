"""Staged code on a cluster. Its Python objects stay in the driver, and their values are sent as blobs."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from netbuilder.errors import RunError, append_source_location
from netbuilder.extend.operators import GENERATOR_TYPES, HostObject
from netbuilder.extend.runtime import HostAccess
from netbuilder.operators import Trait, has_trait
from netbuilder.workspace import Workspace

from .partitioning import NodePartition

_SEED_BYTE_COUNT = 16


@contextlib.contextmanager
def open_interfaces(partitions: Collection[NodePartition], workspace: Workspace) -> Iterator[None]:
    """Load the inputs of staged code into `workspace`, and write its results back on exit."""
    for partition in partitions:
        _check_no_host_calls(partition)
    interfaces = dict.fromkeys(interface for partition in partitions for interface in partition.interfaces)
    access = HostAccess(workspace.store, {})
    try:
        access.open(interfaces)
        for interface in interfaces:
            for name in interface.blob_names:
                slot = access.get_slot(name)
                slot.value = _prepare_input(slot.value)
        yield
    finally:
        access.close()


def _check_no_host_calls(partition: NodePartition) -> None:
    for op in partition.iter_operators():
        if has_trait(op, Trait.CALLS_HOST):
            arguments = {argument.name: argument.s.decode() for argument in op.arg}
            message = (
                f"{arguments['function']} runs as Python in this process, because {arguments['reason']}. "
                "On a node, call it through ops.Python"
            )
            raise RunError(append_source_location(op.debug_info, message))


def _prepare_input(value: Any) -> Any:
    """Return the object to send to a node in place of `value`."""
    if isinstance(value, HostObject) and isinstance(value.value, GENERATOR_TYPES):
        # A copy of the generator would produce the same numbers in each run.
        seed = int.from_bytes(value.value.bytes(_SEED_BYTE_COUNT))
        return HostObject(type(value.value)(np.random.PCG64(seed)))
    if type(value) is np.ndarray and value.base is None:
        return value.view()  # nodes cache values by identity, and the array may have been mutated
    return value
