"""Removal of the unused inputs from the interface of a staged program."""

from collections.abc import Sequence

from netbuilder.extend.operators import PyAppend
from netbuilder.extend.program_ir import Body, compute_use_defs
from netbuilder.operators import Trait

from ..session import Session
from .staged_program import iter_calls


def prune_inputs(session: Session, bodies: Sequence[Body]) -> None:
    """Drop the inputs that no operator and no recipe uses, and record how the operators use each shared list."""
    interface = session.interface
    use_defs = compute_use_defs(node for body in bodies for node in body)
    used_blobs = session.publisher.retained_blobs.union(use_defs.reads, use_defs.writes)
    used_blobs |= interface.inputs.keys() - session.emitter.anonymous_blobs
    used_blobs.update(array.blobs[0] for array in interface.arrays if len(array.blobs) > 1)

    interface.inputs = {blob: index for blob, index in interface.inputs.items() if blob in used_blobs}
    interface.arrays = [array for array in interface.arrays if array.blobs[0] in used_blobs]
    session.publisher.retained_blobs.update(blob for array in interface.arrays for blob in array.blobs)
    _record_list_usage(session, bodies)


def _record_list_usage(session: Session, bodies: Sequence[Body]) -> None:
    read_blobs: set[str] = set()
    for call in iter_calls(bodies):
        if call.operator is not PyAppend and not call.operator.has_trait(Trait.CALLS_HOST):
            read_blobs.update(call.inputs)
    for holder in session.containers.holders_by_blob.values():
        if holder.shared_list:
            holder.shared_list.is_append_only = holder.is_append_only
            holder.shared_list.is_read = holder.shared_list.blob in read_blobs
