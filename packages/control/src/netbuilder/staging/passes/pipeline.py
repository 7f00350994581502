"""The pipeline from the evaluated code to a finished step and its interface."""

from netbuilder.builders import NetBuilder
from netbuilder.errors import append_source_location
from netbuilder.extend.program_ir import Body, coalesce_copies, eliminate_dead_code, rename_blobs

from ..errors import StagingError
from ..session import Mode, Session
from .alias_classes import find_alias_classes
from .alias_resolution import resolve_aliases
from .input_pruning import prune_inputs
from .interface_description import describe_interface
from .naming import name_reachable_blobs
from .origin_tracking import request_origin_tracking
from .staged_program import load_program, store_program


def finish_program(session: Session, builder: NetBuilder) -> None:
    """Set `session.step` and complete `session.interface`, or raise `Restart` if a pass changes a decision."""
    emitter = session.emitter
    interface = session.interface
    session.statements.stop_recording()
    _guard_reshaped_inputs(session)
    renames = name_reachable_blobs(session)
    session.publisher.insert_operators()
    builder.current_net().interfaces[interface] = None
    builder.freeze()

    bodies = load_program(emitter)
    prune_inputs(session, bodies)
    state_blobs = (blob for state in interface.states for blob in state.blobs)
    retained_blobs = session.publisher.retained_blobs.union(interface.inputs, state_blobs)  # needed after the run

    alias_classes = find_alias_classes(session)
    bodies = resolve_aliases(session, builder, bodies, alias_classes, retained_blobs)
    interface.aliased_blobs = {blob: number for blob, number in alias_classes.items() if blob in retained_blobs}
    request_origin_tracking(session, retained_blobs)
    if session.options.is_strict:
        _reject_host_calls_in_loops(session)
    describe_interface(session, retained_blobs, renames)

    temporaries = emitter.anonymous_blobs - retained_blobs - renames.keys()
    bodies = [rename_blobs(body, lambda blob: renames.get(blob, blob)) for body in bodies]
    bodies = _optimize_nets(session, bodies, temporaries, retained_blobs)
    if session.options.mode is Mode.CELL:
        interface.statements = session.statements.build_table(bodies)
    store_program(emitter, bodies, temporaries)

    session.step = builder.to_step()
    for value in session.exposed_values:
        value.name = renames.get(value.name, value.name)
        value._workspace = emitter.workspace


def _optimize_nets(session: Session, bodies: list[Body], temporaries: set[str], retained_blobs: set[str]) -> list[Body]:
    net_temporaries = temporaries - session.emitter.stop_blobs  # steps read the stop blobs
    # A storage blob that is not retained belongs to a variable that turned out to be neither a number nor an array.
    slots = session.variables.slots.values() if session.variables else ()
    unused_blobs = {slot.storage_blob for slot in slots if slot.storage_blob} - retained_blobs

    bodies = eliminate_dead_code(bodies, net_temporaries, unused_blobs)
    return coalesce_copies(bodies, net_temporaries)


def _guard_reshaped_inputs(session: Session) -> None:
    """Require C order of each input that is both reshaped and updated, because only then is the result a view."""
    for value in session.reshaped_inputs:
        if value.is_written and value.source:
            value.source.add_guard("{value}.flags.c_contiguous")


def _reject_host_calls_in_loops(session: Session) -> None:
    for site in session.interface.calls:
        if site.operand_positions is None and site.is_in_loop:
            message = f"this runs as Python inside a loop, which `strict` forbids, because {site.reason}"
            raise StagingError(append_source_location(site.source_location, message))
