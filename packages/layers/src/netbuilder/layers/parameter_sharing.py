"""Sharing of parameters between layers."""

import contextlib
from collections.abc import Iterator, Mapping

from netbuilder.core import ScopedName
from netbuilder.extend.runtime import ContextStack

_scope_mappings = ContextStack[dict[str, str]]()


@contextlib.contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """Within this block, resolve the parameters under each key to those under its value.

    Both are name scopes, or names of layers, within the current scope: `ParameterSharing({"right": "left"})`.
    """
    mapping = {
        ScopedName(f"{scope}/"): ScopedName(f"{target}/" if target else "") for scope, target in shared_scopes.items()
    }
    _scope_mappings.push(mapping)
    try:
        yield
    finally:
        _scope_mappings.pop()


def resolve_shared_name(name: str) -> str:
    """Apply the active mappings to a parameter name: the innermost first, longest prefix first, each entry once."""
    for mapping in reversed(_scope_mappings.items):
        unused_entries = dict(mapping)
        while scope := max(filter(name.startswith, unused_entries), key=len, default=None):
            name = unused_entries.pop(scope) + name.removeprefix(scope)
    return name
