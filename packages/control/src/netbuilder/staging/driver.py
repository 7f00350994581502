"""The staging driver: repeats attempts until their decisions reach a fixed point."""

from collections.abc import Callable
from typing import Any

from netbuilder.builders import NetBuilder
from netbuilder.core import NamingContext
from netbuilder.errors import BuildError, NetBuilderError, append_source_location, combine_error_types
from netbuilder.extend.building import build_context
from netbuilder.extend.runtime import interrupts

from .containers import Containers
from .decisions import Decisions
from .errors import ConcretizationSignal, Restart, StagingError, Unstageable
from .heap import Heap
from .host_calls import HostCalls
from .importing import Importer
from .interface.runnable import RunnableInterface
from .nets import StagingObserver
from .passes.pipeline import finish_program
from .publisher import Publisher
from .session import Mode, Options, Session
from .thread_state import active
from .views import Views

_MAX_ATTEMPTS = 200


def stage_program(options: Options, stage_code: Callable[[Session], None]) -> Session:
    """Call `stage_code` in new sessions until one needs no restart, and return that session. The caller closes it.

    Nothing changes outside the session. An error points at the user's line.
    """
    decisions = Decisions(dynamic_sources=set(options.dynamic_sources))
    for _ in range(_MAX_ATTEMPTS):
        session = _create_session(options, decisions)
        context: dict[str, Any] = {"builder": build_context.builder, "location": build_context.get_source_location()}
        if options.mode is not Mode.BUILDER:
            context |= {"builder": None, "name_scope": "", "naming": NamingContext()}
        with interrupts.defer_interrupts(), build_context.override(**context):
            try:
                interrupts.call_interruptibly(_run_attempt, session, stage_code)
                return session
            except Restart:
                continue
            except (Exception, ConcretizationSignal) as error:
                if not session.is_restart_requested:
                    raise _to_user_error(session, error) from None
    raise StagingError(f"staging {options.name!r} did not converge in {_MAX_ATTEMPTS} attempts; split it into parts")


def _create_session(options: Options, decisions: Decisions) -> Session:
    session = Session(options, decisions, RunnableInterface(options.name, namespace=options.namespace))
    session.heap = Heap(session)
    session.importer = Importer(session)
    session.publisher = Publisher(session)
    session.containers = Containers(session)
    session.host = HostCalls(session)
    session.views = Views(session)
    if options.namespace is not None:
        session.variables = session.heap.get_globals(options.namespace)
    return session


def _run_attempt(session: Session, stage_code: Callable[[Session], None]) -> None:
    active.session = session
    try:
        with session.cleanup, NetBuilder(_fullname=session.options.name) as builder:
            builder.observer = StagingObserver(session)
            session.emitter.start = session.emitter.get_insertion_point()
            stage_code(session)
            if session.is_restart_requested:
                raise Restart
            build_context.location = ""
            finish_program(session, builder)
    finally:
        active.session = None


def _to_user_error(session: Session, error: BaseException) -> NetBuilderError:
    """Return `error` as a build error, with the user's source line and the inlined calls that led to it."""
    message = str(error)
    if isinstance(error, ConcretizationSignal):
        message = f"{message!r} is a run-time value, but a build-time constant is required here"
    elif isinstance(error, RecursionError):
        message = "calls, expressions or branches are nested too deeply to be staged"
    if "\n  at " not in message:
        message = append_source_location(build_context.get_source_location(), message)
    callers = dict.fromkeys(call.source_location for call in reversed(session.calls))
    message += "".join(f"\n  called from {caller}" for caller in callers if caller not in message)

    if isinstance(error, StagingError | Unstageable | ConcretizationSignal):
        return StagingError(message)
    if isinstance(error, NetBuilderError):
        return type(error)(message)
    return combine_error_types(BuildError, type(error))(message)
