"""Dataflow queries on a list of operators."""

from collections.abc import Iterable
from typing import Any

from netbuilder import proto
from netbuilder.extend.building import get_argument_value, walk_operators

OperatorList = list[proto.OperatorDef]


def get_arguments(op: proto.OperatorDef) -> dict[str, Any]:
    return {argument.name: get_argument_value(argument) for argument in op.arg}


def collect_reads(ops: Iterable[proto.OperatorDef]) -> set[str]:
    return {name for op in walk_operators(ops) for name in op.input}


def collect_writes(ops: Iterable[proto.OperatorDef]) -> set[str]:
    return {name for op in walk_operators(ops) for name in op.output}


def compute_backward_slice(ops: OperatorList, blob_names: Iterable[str]) -> OperatorList:
    """Return those of `ops` on which the blobs `blob_names` depend, in their original order."""
    live_names = set(blob_names)
    selected = []
    for op in reversed(ops):
        if not live_names.isdisjoint(collect_writes([op])):
            live_names |= collect_reads([op])
            selected.append(op)
    return selected[::-1]


def intersect_operators(ops: OperatorList, others: Iterable[proto.OperatorDef]) -> OperatorList:
    """Return those of `ops` that are in `others`, by identity."""
    other_ids = set(map(id, others))
    return [op for op in ops if id(op) in other_ids]


def subtract_operators(ops: OperatorList, others: Iterable[proto.OperatorDef]) -> OperatorList:
    """Return those of `ops` that are not in `others`, by identity."""
    other_ids = set(map(id, others))
    return [op for op in ops if id(op) not in other_ids]
