"""Run-time values that are needed at build time: their evaluation, and the guards that keep it valid."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netbuilder.extend.building import get_argument_value, tensors
from netbuilder.extend.runtime import is_numeric_array, is_scalar
from netbuilder.operators import Trait, find_operator, has_trait

from .emitter import NUMBERS
from .errors import ConcretizationError
from .interface.conversion import import_object
from .object_model import StagedValue
from .session import Session
from .versions import PureTapeEntry, Region, Version

MAX_UNROLLED_ITERATIONS = 64


def to_static(session: Session, item: Any, is_required: bool = False) -> Any:
    """Return `item` with each run-time value in it replaced by a constant, or raise `ConcretizationError`.

    If the constant `is_required`, it may be computed from the contents of arrays, or be checked only at run time.
    """
    item = session.heap.resolve_item(item)
    if type(item) in (list, tuple):
        return type(item)(to_static(session, element, is_required) for element in session.heap.read_items(item))
    if type(item) is dict:
        return {key: to_static(session, value, is_required) for key, value in session.heap.read_items(item).items()}
    if type(item) is slice:
        return slice(*to_static(session, (item.start, item.stop, item.step), is_required))
    if hasattr(type(item), "to_static"):
        return item.to_static(session, is_required)
    if not isinstance(item, StagedValue):
        return item
    try:
        return _evaluate_value(session, item, is_required)
    except ConcretizationError:
        if is_required:
            unroll_loops_of(session, item)
        raise


def get_type_property(session: Session, query: StagedValue) -> Any:
    """Return the result of a query for a rank, a dtype or a type, which the guards on the inputs already fix."""
    version = session.emitter.peek_version(query)
    if not isinstance(version.abstract_value, NUMBERS):
        raise ConcretizationError(query.name)
    if not version.is_exact:
        _emit_check(session, version)
    return version.abstract_value


def _evaluate_value(session: Session, value: StagedValue, is_required: bool) -> Any:
    version = session.emitter.get_version(session.emitter.get_blob(value))
    if isinstance(version.abstract_value, NUMBERS) and (version.is_exact or is_required):
        _guard_constant(session, version)
        return version.abstract_value
    if not is_required:
        raise ConcretizationError(value.name)
    return _evaluate_version(session, version, {})


def _guard_constant(session: Session, version: Version) -> None:
    """Ensure that `version` equals its abstract value: by guards on the inputs, or else by a check at run time."""
    if version.is_exact:
        _guard_inputs(version)
    else:
        _emit_check(session, version)


def _emit_check(session: Session, version: Version) -> None:
    expected = tensors.encode_tensor(np.asarray(version.abstract_value))
    session.emitter.emit_untracked("PyExpect", [session.emitter.save_version(version)], [], value=expected)


def _guard_inputs(result: Version) -> None:
    """Guard the numbers, and the shapes of the arrays, that `result` is computed from."""
    pending = [result]
    while pending:
        version = pending.pop()
        if version.is_guarded:
            continue
        version.is_guarded = True
        pending.extend(version.tape_entry.inputs if version.tape_entry else version.sources)  # type: ignore[arg-type]
        if (source := version.input_source) and is_scalar(source.value):
            source.guard_equality()
        elif source and hasattr(source.value, "shape"):
            source.add_guard("{value}.shape == {expected}", source.value.shape)


def _evaluate_version(session: Session, version: Version, memo: dict[Version, Any]) -> Any:
    if version in memo:
        return memo[version]
    tape_entry, source = version.tape_entry, version.input_source
    if isinstance(version.abstract_value, NUMBERS):
        _guard_constant(session, version)
        return version.abstract_value
    if source and is_scalar(source.value):
        source.guard_equality()
        return source.value
    if source and is_numeric_array(source.value):
        source.add_guard("array_equal({value}, {expected})", source.value.copy())
        return source.value
    if tape_entry is None and not version.sources and version.blob in session.emitter.captured_arrays:
        return session.emitter.captured_arrays[version.blob]
    if tape_entry is None or not _is_pure(tape_entry):
        raise ConcretizationError(version.blob)
    inputs = [_evaluate_version(session, operand, memo) for operand in tape_entry.inputs]  # type: ignore[arg-type]
    if isinstance(tape_entry, PureTapeEntry) and tape_entry.evaluate:
        result = import_object(tape_entry.evaluate(inputs))
        results = [getattr(result, "value", result)]  # unwraps a `HostObject`
    else:
        definition = find_operator(tape_entry.op.type)
        arguments = definition.convert_arguments(
            {argument.name: get_argument_value(argument) for argument in tape_entry.op.arg}
        )
        results = list(definition.bind(arguments, len(tape_entry.outputs))(*inputs))
    memo.update(zip(tape_entry.outputs, results, strict=True))  # type: ignore[arg-type]
    return memo[version]


def _is_pure(tape_entry: Any) -> bool:
    """Return whether the operator of `tape_entry` can be evaluated at build time."""
    if isinstance(tape_entry, PureTapeEntry) or has_trait(tape_entry.op, Trait.LITERAL):
        return True
    return has_trait(tape_entry.op, Trait.STAGED) and not has_trait(tape_entry.op, Trait.IMPURE)


def get_iteration_count(session: Session, loop: Region) -> int:
    return int(to_static(session, loop.iteration_count))


def can_unroll_loop(session: Session, loop: Region, max_iterations: int) -> bool:
    try:
        return loop.loop_node is not None and get_iteration_count(session, loop) <= max_iterations
    except ConcretizationError:
        return False


def unroll_loops_of(session: Session, value: StagedValue, max_iterations: int = MAX_UNROLLED_ITERATIONS) -> None:
    """Restart with loops unrolled, if that makes `value` a constant. Otherwise return."""
    loops = list(_find_counted_loops(session.emitter.peek_version(value)))
    if loops and all(loop and can_unroll_loop(session, loop, max_iterations) for loop in loops):
        session.unroll_loops([loop for loop in loops if loop])


def _find_counted_loops(result: Version) -> Iterator[Region | None]:
    """Yield the loops whose counters `result` is computed from, and None for any other run-time input."""
    pending, seen = [result], set[Version]()
    while pending:
        version = pending.pop()
        if version in seen or (version.is_exact and isinstance(version.abstract_value, NUMBERS)):
            continue
        seen.add(version)
        if version.counted_loop:
            yield version.counted_loop
        elif version.tape_entry and _is_pure(version.tape_entry):
            pending.extend(version.tape_entry.inputs)  # type: ignore[arg-type]
        elif len(version.sources) == 1 and not version.tape_entry:
            pending.extend(version.sources)
        else:
            yield None
