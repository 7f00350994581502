"""`ops`: operators and blocks, added to the current builder."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder import schema
from netbuilder.builders import NetBuilder, blocks, get_current_builder, make_build_error, net_blocks
from netbuilder.core import BlobReference, Net, clone_and_bind_net
from netbuilder.extend.building import (
    Blob,
    OperatorMethods,
    build_context,
    get_current_net,
    join_names,
    make_operator_method,
    tensors,
)
from netbuilder.operators import get_operators
from netbuilder.staging import compute_gradients, get_active_session, takes_staged_objects
from netbuilder.staging.constant_folding import to_static
from netbuilder.staging.markers import takes_staged_values
from netbuilder.staging.session import PROVIDED_NAMES
from netbuilder.tasks import setup
from netbuilder.tasks.task import InlineGroup, TaskGroup

from . import step_blocks


def _require_builder() -> NetBuilder:
    builder = get_current_builder()
    if builder is None:
        message = "ops requires a %%netbuilder cell, a @staged function or an enclosing `with NetBuilder():`"
        raise make_build_error(message, AttributeError)
    return builder


def _require_net() -> Net:
    """Return the net that receives operators. A minimal builder, such as that of a side effect, has one too."""
    if build_context.builder is None:
        _require_builder()
    return get_current_net()


def _flatten_fields(fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested dicts as one dict, whose keys are paths such as `ids:lengths`."""
    flattened: dict[str, Any] = {}
    for name, item in fields.items():
        if isinstance(item, dict):
            flattened |= _flatten_fields(item, f"{prefix}{name}:")
        else:
            flattened[prefix + name] = item
    return flattened


@takes_staged_values
class Operations(OperatorMethods):
    """`ops.FC([x, w, b])` adds an operator to the current net, and so on for every operator."""

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return make_operator_method(op_type, _require_net)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *get_operators()]

    def net(self, net: Any = None, name: str | None = None) -> Any:
        """Return the current net. With `net`, append that net, step or builder; with `name`, start a new net."""
        if net is not None and name is not None:
            raise make_build_error(f"ops.net takes either net or name, not both; got {net} and {name!r}")
        if net is not None:
            return _require_builder().add(net)
        return _require_net() if name is None else _require_builder().current_net(name)

    def blob(self, name: str) -> Any:
        """Return the blob `name`, which need not be an identifier."""
        session = get_active_session()
        return session.emitter.get_named_value(name) if session else BlobReference(name)

    def step(self, name: str = "step", **options: Any) -> blocks.Step:
        """Return a block that is a step with these `options` of `core.execution_step`."""
        return blocks.Step(name, options)

    def call(self, net: Net, record: Any = None, /, **fields: Any) -> Any:
        """Append a copy of `net`, applied to `record` or to `fields` of its input record. Return its output record.

        The copy shares the external inputs of `net`, such as weights. Where the input record has floats, the fields are
        cast to their dtype, and flattened images are reshaped to their shape.
        """
        inputs = dict(zip(record.field_names(), record.field_blobs(), strict=True)) if record else {}
        inputs |= _flatten_fields(fields)
        expected_record = schema.Struct() if net.input_record() is None else net.input_record()
        dtypes = dict(zip(expected_record.field_names(), expected_record.field_types(), strict=True))
        blobs = [self._convert_field(item, dtypes.get(name)) for name, item in inputs.items()]
        input_record = schema.from_column_list(list(inputs), col_blobs=blobs)
        prefix = build_context.naming.blobs.make_unique(join_names(_require_builder().name, net.Name()))
        cloned_net, _ = clone_and_bind_net(net, net.Name(), prefix + "/", inputs=input_record)
        return self.net(cloned_net).output_record()

    def _convert_field(self, item: Any, dtype: np.dtype[Any] | None) -> Any:
        if dtype is None or dtype.base.kind != "f":
            return self.Alias([item])
        item = self.Cast([item], to=tensors.DTYPE_CODES[dtype.base])
        return self.Reshape([item], 2, shape=[0, *dtype.shape])[0] if len(dtype.shape) > 1 else item

    def Const(self, array: Any, blob_out: Blob | None = None, dtype: DTypeLike | None = None) -> Any:
        """Return a blob that holds `array`. See `Net.Const`."""
        return _require_net().Const(array, blob_out, dtype)

    def Python(self, f: Any, grad_f: Any = None, pass_workspace: bool = False, **indices: Any) -> Callable[..., Any]:
        """Return a function of `(inputs, outputs)` that adds an operator that calls `f`. See `Net.Python`."""
        return _require_net().Python(f, grad_f, pass_workspace, **indices)

    def LogInfo(self, *msg_or_blobs: Blob) -> None:
        _require_net().LogInfo(*msg_or_blobs)

    def stop_if(self, blob: Any) -> None:
        """Exit the innermost block (a loop, an If or a stop guard) if the bool `blob` is true."""
        _require_builder().stop_if(blob)

    def stop(self) -> None:
        self.stop_if(True)

    def loop(self, iters: int | Blob | None = None, name: str | None = None) -> blocks.Loop:
        """Return a block that runs `iters` times, or until it is stopped. Its `iter()` is the iteration counter."""
        return blocks.Loop(iters, name)

    def stop_guard(self, has_stopped_blob: Blob | None = None, name: str | None = None) -> blocks.StopGuard:
        """Return a block that runs once and confines stops. Its `has_stopped()` is true if one occurred."""
        return blocks.StopGuard(has_stopped_blob, name)

    def If(self, cond: Any, name: str | None = None) -> blocks.If:
        """Return a block that runs if the bool `cond` is true. It has `Elif(cond)` and `Else()`."""
        return blocks.If(cond, name)

    def IfNet(self, cond: Any, name: str | None = None) -> blocks.Block:
        """Return a branch that is a single operator. Blobs that are created in it are local."""
        return blocks.If(cond, name) if get_active_session() else net_blocks.IfNet(cond, name)

    def Else(self, name: str | None = None) -> blocks.Block:
        """Return the else branch of the preceding `IfNet`."""
        return (
            step_blocks.create_else_block(_require_builder(), name) if get_active_session() else net_blocks.Else(name)
        )

    def WhileNet(self, name: str | None = None) -> blocks.Block:
        """Return a loop that is a single operator. Its first block is the `Condition`."""
        return blocks.Loop(None, name) if get_active_session() else net_blocks.WhileNet(name)

    def Condition(self, name: str | None = None) -> blocks.Block:
        """Return the condition of a `WhileNet`: the only output of this block's last operator."""
        return step_blocks.Condition(name) if get_active_session() else net_blocks.Condition(name)

    def task_group(self) -> TaskGroup:
        """Return a task group that runs as the next step."""
        _require_builder()
        return InlineGroup()

    def local_init(self) -> blocks.Block:
        """Return a block that runs once for each node, before any of its tasks. They share its blobs."""
        return setup.HoistedBlock(setup.LOCAL_SETUP)

    def local_exit(self, name: str | None = None) -> blocks.Block:
        """Return a block that runs once for each node, after all of its tasks."""
        return setup.HoistedBlock(setup.LOCAL_SETUP, is_exit=True, name=name)

    def task_init(self) -> blocks.Block:
        """Return a block that runs once, when the task starts. The task's instances share its blobs."""
        return setup.HoistedBlock(setup.TASK_SETUP)

    def task_exit(self) -> blocks.Block:
        """Return a block that runs once, after all instances of the task, unless the task has failed."""
        return setup.HoistedBlock(setup.TASK_SETUP, is_exit=True)

    def task_instance_init(self) -> blocks.Block:
        """Return a block that runs at the start of each instance of the task."""
        return setup.HoistedBlock(setup.TASK_INSTANCE_SETUP)

    def task_instance_exit(self) -> blocks.Block:
        """Return a block that runs at the end of each instance of the task."""
        return setup.HoistedBlock(setup.TASK_INSTANCE_SETUP, is_exit=True)

    def task_reporter(self, interval_ms: int = 1000, name: str | None = None) -> blocks.Block:
        """Return a block that runs every `interval_ms` during each instance of the task, and once after its body."""
        return setup.HoistedBlock(setup.TASK_REPORTER, interval_ms=interval_ms, name=name)

    def local_reporter(self, interval_ms: int = 1000, name: str | None = None) -> blocks.Block:
        """Return a block that runs every `interval_ms` while any task of the node runs, and once after them."""
        return setup.HoistedBlock(setup.LOCAL_REPORTER, interval_ms=interval_ms, name=name)

    def evaluating(self) -> AbstractContextManager[None]:
        """Return a context in which Dropout and SpatialBN are in test mode, regardless of their `is_test`."""
        return build_context.override(is_evaluating=True)

    def unroll(self, *bounds: Any) -> tuple[int, ...]:
        """Return the items of `range(*bounds)`. A staged `for` over them is unrolled, so its variable is a constant."""
        if session := get_active_session():
            bounds = to_static(session, bounds, is_required=True)
        return tuple(range(*bounds))

    @takes_staged_objects
    def gradients(self, y: Any, xs: Any) -> Any:
        """Return the gradient of the scalar `y` with respect to `xs`: an array, or nested containers or objects.

        It is evaluated at the values from which `y` was computed, even if they have been overwritten since.
        """
        session = get_active_session()
        if session is None:
            raise make_build_error("ops.gradients requires staged Python. For a net, call net.AddGradientOperators")
        return compute_gradients(session, y, xs)


ops = Operations()
PROVIDED_NAMES["ops"] = ops
