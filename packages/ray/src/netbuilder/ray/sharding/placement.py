"""Assignment of parameters to servers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from . import tags
from .parameter import Parameter


class _ColocationGroup(NamedTuple):
    """Parameters that must be on one server, and the tags that require it."""

    tags: set[str]
    parameters: list[Parameter]

    @property
    def element_count(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters)


def requests_sharding(parameter: Parameter) -> bool:
    return bool(parameter.find_tags(tags.SPARSE_SHARDED)) and not _get_colocation_tags(parameter)


def assign_servers(parameters: Sequence[Parameter], servers: Sequence[str]) -> None:
    """Set `servers` on each parameter. Unsharded ones go to the least loaded server, the largest group first."""
    groups: list[_ColocationGroup] = []
    for parameter in parameters:
        if requests_sharding(parameter) and parameter.id_names:
            parameter.servers = servers
        else:
            groups = _add_to_groups(groups, parameter)
    loads = dict.fromkeys(servers, 0)
    for group in sorted(groups, key=lambda group: -group.element_count):
        server = min(loads, key=loads.__getitem__)
        loads[server] += group.element_count
        for parameter in group.parameters:
            parameter.servers = [server]


def _get_colocation_tags(parameter: Parameter) -> set[str]:
    colocation_tags = set(parameter.find_tags(tags.COMPONENT))
    if parameter.find_tags(tags.SPARSE_DONT_SHARD):
        colocation_tags.update(parameter.find_tags(tags.LAYER))
    return colocation_tags


def _add_to_groups(groups: list[_ColocationGroup], parameter: Parameter) -> list[_ColocationGroup]:
    """Return `groups` with `parameter`, merging all groups that have a tag in common with it."""
    merged = _ColocationGroup(_get_colocation_tags(parameter), [parameter])
    unrelated_groups = []
    for group in groups:
        if group.tags.isdisjoint(merged.tags):
            unrelated_groups.append(group)
        else:
            merged.tags.update(group.tags)
            merged.parameters.extend(group.parameters)
    return [*unrelated_groups, merged]
