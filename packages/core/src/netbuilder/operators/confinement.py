"""Confinement of the file access of untrusted operators to the workspace's root directory.

The marker is an argument of the operator, so that it survives `Proto()` and every copy of the operator.
"""

from collections.abc import Iterable

from netbuilder.proto import OperatorDef
from netbuilder.proto.arguments import walk_operators

from .registry import get_operators

CONFINED = "(confined)"


def confine_operators(ops: Iterable[OperatorDef]) -> None:
    """Mark each of `ops`, and of the operators nested in them, that may name a file."""
    for op in walk_operators(ops, enters_do=True):
        if _may_name_file(op) and all(argument.name != CONFINED for argument in op.arg):
            op.arg.add(name=CONFINED, i=1)


def release_operators(ops: Iterable[OperatorDef]) -> None:
    """Remove the markers that `confine_operators` added."""
    for op in walk_operators(ops, enters_do=True):
        marker_indices = [index for index, argument in enumerate(op.arg) if argument.name == CONFINED]
        for index in reversed(marker_indices):
            del op.arg[index]


def _may_name_file(op: OperatorDef) -> bool:
    """Return whether `op` has a parameter `run` and a string argument, which it could pass to `run.path`."""
    definition = get_operators().get(op.type)
    if definition is None or "run" not in definition.supplied:
        return False
    declared = (argument for argument in op.arg if argument.name in definition.arguments)
    return any(argument.HasField("s") or argument.strings for argument in declared)
