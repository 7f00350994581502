"""Digests of plans and values that are equal in any process that builds the same job.

They exclude names, source locations and devices. A blob is identified by the order of its first use.
"""

import contextlib
import dis
import functools
import hashlib
import inspect
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.core import Plan
from netbuilder.extend.operators import CALLBACKS, Callback, can_be_saved, serialize_blob
from netbuilder.extend.values import ValueCategory, get_value_type
from netbuilder.operators import Trait, has_trait

from .file_format import copy_to_host


def compute_value_digest(value: Any) -> str:
    value = copy_to_host(value)
    digest = hashlib.sha256(describe_type(value).encode())
    if isinstance(value, np.ndarray) and value.dtype != object:
        digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    elif can_be_saved(value):
        digest.update(serialize_blob("", value))
    return digest.hexdigest()


def describe_type(value: Any) -> str:
    """Return the dtype and shape of a tensor. Any other value is an "object".

    Checkpoints store this string, so it does not depend on how messages print a type.
    """
    value_type = get_value_type(value)
    if value_type.container is not None:
        return "object"
    dtype, shape, category = value_type.parts[0]
    if category is ValueCategory.NUMBER:
        return type(dtype.type().item()).__name__  # bool, int or float
    return f"{'text' if dtype.kind == 'O' else dtype}[{', '.join(map(str, shape))}]"


def compute_plan_digest(plan: Plan, blob_indices: dict[str, int], updated_names: Collection[str]) -> str:
    """Return the digest of `plan`, and add its new blobs to `blob_indices`.

    The digest includes the values of captured arrays, except those in `updated_names`, which are state.
    """
    canonicalizer = _Canonicalizer(plan, blob_indices)
    digest = hashlib.sha256()
    for step in plan.Proto().execution_step:
        for item in canonicalizer.visit_step(step):
            digest.update(item if isinstance(item, bytes) else repr(item).encode())
    captured = plan.read_captured()
    constant_names = [name for name in blob_indices if name in captured and name not in updated_names]
    for name in constant_names:
        digest.update(f"{blob_indices[name]} {compute_value_digest(captured[name])}".encode())
    return digest.hexdigest()


class _Canonicalizer:
    """Yields a sequence of items that determines what a plan computes."""

    def __init__(self, plan: Plan, blob_indices: dict[str, int]) -> None:
        self._nets = {net.name: net for net in plan.Proto().network}
        self._blob_indices = blob_indices

    def _get_index(self, name: str) -> int:
        return self._blob_indices.setdefault(name, len(self._blob_indices))

    def visit_step(self, step: proto.ExecutionStep) -> Iterator[Any]:
        yield "step", step.num_iter, step.only_once, step.concurrent_substeps, step.num_concurrent_instances
        yield step.create_workspace, step.run_every_ms, step.report_interval
        if step.HasField("should_stop_blob"):
            yield "stop", self._get_index(step.should_stop_blob)
        for name in filter(None, [*step.network, step.report_net]):
            yield from self._visit_net(self._nets[name])
        for substep in step.substep:
            yield from self.visit_step(substep)
        yield "end"

    def _visit_net(self, net: proto.NetDef) -> Iterator[Any]:
        yield "net", _get_seed(net.device_option)
        for op in net.op:
            if not _is_observer(op):
                yield from self._visit_operator(op)
        yield "end"

    def _visit_operator(self, op: proto.OperatorDef) -> Iterator[Any]:
        yield op.type, list(map(self._get_index, op.input)), list(map(self._get_index, op.output))
        yield _get_seed(op.device_option)
        for argument in sorted(op.arg, key=lambda argument: argument.name):
            yield argument.name
            if argument.HasField("n"):
                yield from self._visit_net(argument.n)
            elif argument.name == "inner_blobs":
                yield [self._get_index(name.decode()) for name in argument.strings]
            elif argument.name == "token":
                callback = find_callback(op)
                yield callback and _describe_object(callback.gradient if op.is_gradient_op else callback.function)
            else:
                yield argument.SerializeToString()


def _get_seed(option: proto.DeviceOption) -> int | None:
    return option.random_seed if option.HasField("random_seed") else None


def find_callback(op: proto.OperatorDef) -> Callback | None:
    """Return the callback of a Python operator, or None for another operator."""
    for argument in op.arg:
        if argument.name == "token":
            return CALLBACKS.get(argument.s.decode())
    return None


def _is_observer(op: proto.OperatorDef) -> bool:
    """Return whether `op` cannot change a blob, so that adding or removing it leaves the job's results unchanged."""
    if op.output:
        return False
    callback = find_callback(op) if has_trait(op, Trait.CALLS_CALLBACK) else None
    return has_trait(op, Trait.PRINTS) or (callback is not None and not callback.pass_workspace)


def _describe_object(item: Any, depth: int = 3) -> Any:
    """Return the code of a callable and the constants that it refers to. A mutable object contributes its type."""
    if item is None or isinstance(item, int | float | complex | str | bytes | np.generic):
        return item
    if isinstance(item, types.CodeType):
        return item.co_code, item.co_names, _describe_object(item.co_consts, depth)
    if isinstance(item, tuple):
        return [_describe_object(member, depth) for member in item]
    if isinstance(item, frozenset):
        return sorted(repr(_describe_object(member, depth)) for member in item)
    if not depth or not callable(item):
        return type(item).__name__
    if isinstance(item, functools.partial):
        return _describe_object((item.func, item.args, tuple(sorted(item.keywords.items()))), depth)
    function = item.__func__ if inspect.ismethod(item) else item
    if not inspect.isfunction(function):
        function = type(item).__call__
    if not inspect.isfunction(function):
        return getattr(item, "__qualname__", type(item).__name__)
    variables = (function.__code__, function.__defaults__, tuple(_get_read_only_variables(function).items()))
    return _describe_object(variables, depth - 1)


def _get_read_only_variables(function: types.FunctionType) -> Mapping[str, Any]:
    """Return the globals and closure variables that `function` reads and does not assign."""
    instructions = list(dis.get_instructions(function))
    assigned_names = {item.argval for item in instructions if item.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    global_names = [item.argval for item in instructions if item.opname == "LOAD_GLOBAL"]
    variables = {name: function.__globals__.get(name) for name in global_names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is empty
            variables[name] = cell.cell_contents
    return {name: value for name, value in variables.items() if name not in assigned_names}
