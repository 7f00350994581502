"""The backward pass of a straight-line sequence of operators.

A blob holds many values in turn, so gradients follow *versions*: each write creates a new one.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from netbuilder import proto
from netbuilder.operators import find_operator

from .vjp import build_vjp

allocate_serial = itertools.count().__next__

# Emits the backward pass of an entry. It maps the cotangents of outputs to those of inputs, both by index.
CustomVjp: TypeAlias = Callable[["TapeEntry", Mapping[int, str], "BackwardWriter"], dict[int, str]]


@dataclasses.dataclass(eq=False)
class Version:
    """One value of a blob."""

    blob: str
    tape_entry: "TapeEntry | None" = None  # the entry that wrote it


@dataclasses.dataclass(eq=False)
class TapeEntry:
    """One step of the forward pass: an operator, or a whole loop or branch."""

    op: proto.OperatorDef
    inputs: Sequence[Version]
    outputs: Sequence[Version] = ()
    custom_vjp: CustomVjp | None = None  # replaces the VJP of `op`
    serial: int = dataclasses.field(default_factory=allocate_serial)  # increases in program order

    @property
    def is_differentiable(self) -> bool:
        """Whether gradients flow from its outputs to its inputs."""
        return find_operator(self.op.type).gradient != "none"


class BackwardWriter(Protocol):
    """The front end's destination for a backward pass. It receives the front end's own subclass of `Version`."""

    requires_all_cotangents: bool  # see `build_vjp`

    def read_version(self, version: Any) -> str:
        """Return a blob that holds `version` during the backward pass."""

    def allocate_cotangent(self, version: Any) -> str:
        """Return an unused blob for a cotangent of `version`."""

    def emit_operator(self, op: proto.OperatorDef) -> None: ...

    def emit_sum(self, version: Any, cotangents: Sequence[str]) -> str:
        """Return a blob that holds the sum of `cotangents`, which belong to `version`."""


def collect_backward_slice(results: Iterable[Version]) -> list[TapeEntry]:
    """Return the entries through which gradients flow back from `results`, in program order."""
    entries: set[TapeEntry] = set()
    pending = list(results)
    while pending:
        entry = pending.pop().tape_entry
        if entry and entry not in entries and entry.is_differentiable:
            entries.add(entry)
            pending.extend(entry.inputs)
    return sorted(entries, key=lambda entry: entry.serial)


def backpropagate(
    entries: Sequence[TapeEntry], seeds: Mapping[Version, str], varied: Collection[Version], writer: BackwardWriter
) -> dict[Version, str]:
    """Emit the backward pass of `entries`. Return the gradients of the `seeds` and of the `varied` it reaches."""
    cotangents: dict[Version, list[str]] = defaultdict(list, {version: [seed] for version, seed in seeds.items()})

    def sum_cotangents(version: Version) -> str:
        if len(cotangents[version]) > 1:
            cotangents[version] = [writer.emit_sum(version, cotangents[version])]
        return cotangents[version][0]

    for entry in reversed(entries):
        output_seeds = {
            index: sum_cotangents(version) for index, version in enumerate(entry.outputs) if version in cotangents
        }
        wrt_indices = [index for index, version in enumerate(entry.inputs) if version in varied]
        if not (output_seeds and wrt_indices):
            continue
        for index, cotangent in _emit_vjp(entry, output_seeds, wrt_indices, writer).items():
            if index in wrt_indices:
                cotangents[entry.inputs[index]].append(cotangent)
    return {version: sum_cotangents(version) for version in list(cotangents)}


def _emit_vjp(
    entry: TapeEntry, seeds: Mapping[int, str], wrt_indices: Sequence[int], writer: BackwardWriter
) -> dict[int, str]:
    if entry.custom_vjp:
        return entry.custom_vjp(entry, seeds, writer)
    operands = _EntryOperands(entry, writer)
    vjp = build_vjp(entry.op, operands, seeds, wrt_indices, requires_all_cotangents=writer.requires_all_cotangents)
    for op in vjp.ops:
        writer.emit_operator(op)
    return vjp.cotangents


@dataclasses.dataclass
class _EntryOperands:
    entry: TapeEntry
    writer: BackwardWriter

    def read_input(self, index: int) -> str:
        return self.writer.read_version(self.entry.inputs[index])

    def read_output(self, index: int) -> str:
        return self.writer.read_version(self.entry.outputs[index])

    def allocate_cotangent(self, index: int) -> str:
        return self.writer.allocate_cotangent(self.entry.inputs[index])
