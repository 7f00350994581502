"""Inlining the user's functions."""

import ast
import inspect
import types
from collections.abc import Callable, Generator, Mapping, Sequence
from inspect import Parameter
from typing import Any

from netbuilder.errors import NetBuilderError
from netbuilder.extend.building import build_context

from ..closures import Closure, find_definition
from ..errors import ConcretizationSignal, Unsupported, describe_failure
from ..object_model import CELL_KEY
from ..session import CallRecord
from .flow import Target
from .frame import Frame
from .generators import DELEGATED_ITEM, GeneratorObject

# Recursion that ends at build time, as over nested lists, is inlined within these limits.
_MAX_RECURSION_DEPTH = 12
_MAX_RECURSIVE_CALLS = 500
_MAX_RECURSION_REGION_DEPTHS = 3  # recursion that opens a region at more levels depends on a run-time condition


def inline_call(caller: Frame, closure: Closure, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Stage a call of `closure` here, and return its result."""
    session, definition = caller.session, closure.definition
    _check_recursion(caller, closure)
    parameters = _bind_arguments(caller, closure, arguments, keywords)
    execution = _execute_body(caller, closure, parameters, next(iter(arguments), None))
    if definition.is_generator:
        return GeneratorObject(session, execution)
    try:
        next(execution)
    except StopIteration as end:
        return end.value
    except (Exception, ConcretizationSignal) as error:
        if isinstance(error, NetBuilderError) or definition.is_internal:
            raise
        session.run_as_python(definition.node, describe_failure(error))
    raise AssertionError(f"{definition.name} yielded, but is not a generator")


def call_closure(frame: Frame, closure: Closure, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    try:
        return inline_call(frame, closure, arguments, keywords)
    except Unsupported as error:
        error.is_final = True  # operators have been emitted, so a host call cannot replace the call
        raise


def call_prelude(
    frame: Frame, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Inline one of the Python functions that define built-ins."""
    assert isinstance(function, types.FunctionType)
    definition = find_definition(function)
    assert definition
    closure = Closure(definition, frame.session.heap.get_globals(function.__globals__), {})
    closure.defaults, closure.keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
    return call_closure(frame, closure, arguments, keywords)


def _check_recursion(caller: Frame, closure: Closure) -> None:
    session, node = caller.session, closure.definition.node
    outer_calls = [call for call in session.calls if call.node is node]
    if outer_calls and not closure.definition.is_internal:
        session.inlined_counts[node] += 1
        is_unbounded = (
            len({call.depth for call in outer_calls}) > _MAX_RECURSION_REGION_DEPTHS
            or len(outer_calls) > _MAX_RECURSION_DEPTH
        )
        if is_unbounded or session.inlined_counts[node] > _MAX_RECURSIVE_CALLS:
            session.is_restart_requested = False  # this does not follow from another decision
            session.run_as_python(node, f"{closure.definition.name} is recursive")


def _execute_body(
    caller: Frame, closure: Closure, parameters: dict[str, Any], first_argument: Any
) -> Generator[Any, None, Any]:
    session, definition = caller.session, closure.definition
    position = session.node, session.python_location, session.call_path, build_context.location
    scope_key = session.make_key(definition)
    session.call_path = session.decisions.call_paths.setdefault(scope_key, len(session.decisions.call_paths) + 1)
    session.calls.append(CallRecord(definition.node, len(session.emitter.regions), build_context.get_source_location()))
    names = [*definition.local_names, *([DELEGATED_ITEM] if definition.is_generator else [])]
    cells = {name: cell for name, cell in closure.cells.items() if name not in definition.global_names}
    cells |= {name: session.heap.create_cell(name, (scope_key, name)) for name in names}
    frame = type(caller)(
        session, definition.source_file, closure.namespace, definition, cells, first_argument=first_argument
    )
    calling_statement = frame.statement = session.statements.current
    frame.call_depth = calling_statement.call_depth + 1 if calling_statement else 0
    for name, item in parameters.items():
        session.heap.store_entry(cells[name], CELL_KEY, item)
    with Target(frame, ast.Return, definition.body).enter_scope() as target:
        yield from frame.execute_block(definition.body)
        target.stage_jump(None)
    session.calls.pop()
    session.statements.switch_to(calling_statement)
    session.node, session.python_location, session.call_path, build_context.location = position
    return target.result


def _bind_arguments(
    caller: Frame, closure: Closure, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    definition = closure.definition
    specification, names = definition.node.args, definition.positional_names
    if len(arguments) == len(names) and not (
        keywords or specification.kwonlyargs or specification.vararg or specification.kwarg
    ):
        return dict(zip(names, arguments, strict=True))
    defaults, keyword_defaults = closure.read_defaults(caller.session)
    all_defaults = dict(zip(reversed(names), reversed(defaults), strict=False)) | keyword_defaults
    groups = [
        (specification.posonlyargs, Parameter.POSITIONAL_ONLY),
        (specification.args, Parameter.POSITIONAL_OR_KEYWORD),
        (filter(None, [specification.vararg]), Parameter.VAR_POSITIONAL),
        (specification.kwonlyargs, Parameter.KEYWORD_ONLY),
        (filter(None, [specification.kwarg]), Parameter.VAR_KEYWORD),
    ]
    parameters = [
        Parameter(node.arg, kind, default=all_defaults.get(node.arg, Parameter.empty))
        for group, kind in groups
        for node in group
    ]
    bound = inspect.Signature(parameters).bind(*arguments, **keywords)
    bound.apply_defaults()
    if specification.kwarg:
        name = specification.kwarg.arg
        bound.arguments[name] = caller.session.heap.add_container(dict(bound.arguments[name]))
    return dict(bound.arguments)
