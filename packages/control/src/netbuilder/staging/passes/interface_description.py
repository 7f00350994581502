"""The parts of a staged program's interface that are known only after all of its code has been evaluated."""

from collections.abc import Iterator

from ..interface.accessors import Accessor
from ..interface.call_sites import ReadEntry, Synchronization
from ..interface.description import SourceInfo
from ..interface.proxy import Value
from ..interface.recipes import SourceObject
from ..object_model import LENGTH_KEY, Holder
from ..session import Session


def describe_interface(session: Session, retained_blobs: set[str], renames: dict[str, str]) -> None:
    """Complete `session.interface`. `retained_blobs` outlive the run, and `renames` has their final names."""
    interface = session.interface
    _describe_sources(session)
    _describe_blobs(session, retained_blobs, renames)
    for site_index, results in session.host.results.items():
        shared_outputs = {index: value.shared for index, value in enumerate(results) if value.shared}
        interface.calls[site_index].shared_outputs = shared_outputs
    if interface.calls:
        _describe_guarded_entries(session)
    if (workspace := session.emitter.workspace) is not None:
        interface.make_proxy = lambda name: Value(name, workspace)


def _describe_sources(session: Session) -> None:
    interface = session.interface
    interface.read_sources = session.sources.compile_reader()
    interface.arguments = (session.options.arguments, session.options.keywords)
    interface.sources = []
    for source in session.sources.sources:
        parent_index = source.parent.index if source.parent else None
        interface.sources.append(SourceInfo(source.path, source.label, parent_index, source.accessor, source.key))


def _describe_blobs(session: Session, retained_blobs: set[str], renames: dict[str, str]) -> None:
    emitter = session.emitter
    interface = session.interface
    interface.blobs = set(retained_blobs)
    interface.renames = renames

    existing_blobs = emitter.read_from_workspace - emitter.anonymous_blobs
    state_blobs = (blob for state in interface.states for blob in state.blobs)
    loaded_blobs = {*interface.inputs, *emitter.captured_arrays, *state_blobs}
    interface.cleared_blobs = retained_blobs - existing_blobs - loaded_blobs

    array_inputs = {array.blobs[0] for array in interface.arrays if array.source_index is not None}
    interface.internal_blobs = (retained_blobs & emitter.anonymous_blobs) - renames.keys() - array_inputs
    interface.foreign_blobs = _find_foreign_blobs(session) & retained_blobs


def _find_foreign_blobs(session: Session) -> set[str]:
    """Return the blobs to which a value from host code may be assigned, directly or through other blobs."""
    foreign_blobs = set()
    for first_blob, value in session.emitter.created_values:
        if value.is_foreign or value.is_exported:
            foreign_blobs.update([first_blob, value.name])

    inputs = session.interface.inputs
    edges = session.emitter.alias_edges
    while True:
        outputs = {output for output, source in edges if source in foreign_blobs or source in inputs}
        if outputs <= foreign_blobs:
            return foreign_blobs
        foreign_blobs |= outputs


def _describe_guarded_entries(session: Session) -> None:
    """Give each host call the entries that staging read after it, which it therefore must not change."""
    interface = session.interface
    entries: list[ReadEntry] = []
    for holder in session.heap.holders.values():
        if holder.recipe is None or holder.replacement is not None:
            continue
        interface.modelled_holders.add(holder.recipe)
        if isinstance(holder.recipe, SourceObject):
            interface.modelled_sources.append(holder.recipe.source_index)
        entries += _iter_read_entries(holder)

    for index, site in enumerate(interface.calls):
        if site.synchronization is not Synchronization.ALL:
            continue
        min_call_count = index + 1 if site.first_repeated_index is None else site.first_repeated_index
        site.guarded_entries = [
            entry for entry in entries if entry.call_count >= min_call_count and entry.key not in site.declared_changes
        ]


def _iter_read_entries(holder: Holder) -> Iterator[ReadEntry]:
    assert holder.recipe is not None
    for key, call_count in holder.read_at.items():
        if key is not LENGTH_KEY:
            yield ReadEntry(holder.recipe, holder.get_accessor(key), key, holder.get_label(key), call_count)
        elif holder.object_type in (list, dict, set):
            yield ReadEntry(holder.recipe, Accessor.LENGTH, key, holder.label, call_count)
