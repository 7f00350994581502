"""The blocks of `ops` that become steps: loops, branches and stop guards."""

import contextlib
import numbers
from collections.abc import Mapping
from typing import Any, Self

from netbuilder.core import BlobReference, DataType, ExecutionStep, execution_step, to_execution_step
from netbuilder.extend.building import Blob, build_context, get_scoped_blob_name

from .builder import NetBuilder, drop_empty_nets, get_current_builder, make_build_error, to_condition_blob


class Block(NetBuilder):
    """A nested builder that is attached to its parent at the end of its `with` block."""

    parent: NetBuilder
    always_runs = False  # if True, it runs exactly once, so it is not a control-flow region

    def __init__(self, name: str | None = None, **options: Any) -> None:
        if get_current_builder() is None:
            message = f"the block {type(self).__name__} requires an enclosing `with NetBuilder():`"
            raise make_build_error(message, AttributeError)
        super().__init__(name, **options)
        self.source_location = build_context.get_source_location()
        self._observer_context = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self.parent.allows_only_operators and not (self.allows_only_operators or self.always_runs):
            raise make_build_error("ops.loop, ops.If and ops.stop_guard cannot be nested in an IfNet or a WhileNet")
        if self.observer and not self.always_runs:
            self._observer_context.enter_context(self.observer.track_block(self))
        self.prepare_parent()
        super().__enter__()
        self.emit_prologue()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None:
                self.emit_epilogue()
        finally:
            super().__exit__(error_type, *details)
        if error_type is None:
            self.attach_to_parent()
            self._observer_context.close()

    # Subclasses override these hooks, which are called in this order.

    def prepare_parent(self) -> None:
        """Validate the position of this block, and add the operators that precede it to the parent."""

    def emit_prologue(self) -> None:
        """Add the operators that precede the body."""

    def emit_epilogue(self) -> None:
        """Add the operators that follow the body."""

    def attach_to_parent(self) -> None:
        self.parent.add(self)


class Step(Block):
    """A step with arbitrary options of `execution_step`, such as `concurrent_substeps`."""

    repeats = True  # conservative: the options may make it a loop

    def __init__(self, step_name: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._step_name = step_name
        self._options = dict(options)
        stop_blob = options.get("should_stop_blob")
        if isinstance(stop_blob, str) and stop_blob:
            self._options["should_stop_blob"] = BlobReference(get_scoped_blob_name(stop_blob))
        execution_step(step_name, [], **self._options)  # validates the options
        self._stop_blob = self._options.get("should_stop_blob")

    def stop_blob(self) -> BlobReference:
        raise make_build_error(f"ops.step({self._step_name!r}) cannot be stopped; write its should_stop_blob instead")

    def _build_step(self, name: str, children: list[Any]) -> ExecutionStep:
        substeps = [to_execution_step(child) for child in drop_empty_nets(children)]
        return execution_step(self._step_name, substeps, **self._options)


class Loop(Block):
    """`while counter < iters: body; counter += 1`. If `iters` is None, it runs until it is stopped."""

    repeats = True

    def __init__(self, iters: int | Blob | None = None, name: str | None = None) -> None:
        super().__init__(name, _stop_blob_required=True)
        if not (iters is None or isinstance(iters, numbers.Integral | str | BlobReference)):
            raise make_build_error(f"iters must be an integer or a blob, got {iters!r}", TypeError)
        self._iters: Any = BlobReference(get_scoped_blob_name(iters)) if isinstance(iters, str) else iters
        self._counter: BlobReference | None = None
        self._constant_bound: BlobReference | None = None

    def iter(self) -> BlobReference:
        """Return the int64 blob that counts the completed iterations."""
        if self._counter is None:
            raise make_build_error("iter() requires a loop with `iters` whose `with` block has been entered")
        return self._counter

    def prepare_parent(self) -> None:
        if self._iters is None:
            return
        net = self.parent.current_net()
        self._counter = net.Const(0, net.NextName("iter"))
        if not isinstance(self._iters, BlobReference):
            self._constant_bound = net.Const(int(self._iters))

    def emit_prologue(self) -> None:
        if self._iters is None:
            return
        net = self.current_net()
        bound = net.Cast(self._iters, to=DataType.INT64) if self._constant_bound is None else self._constant_bound
        net.GE([self._counter, bound], self.allocate_stop_blob())
        self.end_net()

    def emit_epilogue(self) -> None:
        if self._iters is not None:
            net = self.current_net()
            net.Add([self._counter, net.Const(1)], self._counter)


class If(Block):
    """`if cond: body`. `Elif` and `Else` continue the chain."""

    def __init__(self, cond: Any, name: str | None = None, _previous: "If | None" = None) -> None:
        inherited_name = _previous.name if _previous is not None and name is None else None
        super().__init__(name, _fullname=inherited_name)
        self._condition = cond
        self._previous_branch = _previous
        self._is_taken_blob: Any = None  # true if this branch or an earlier one of the chain runs

    def Elif(self, cond: Any, name: str | None = None) -> "If":
        return self._create_next_branch("Elif", cond, name)

    def Else(self, name: str | None = None) -> "If":
        return self._create_next_branch("Else", None, name)

    def _create_next_branch(self, method_name: str, condition: Any, name: str | None) -> "If":
        if self._condition is None:
            raise make_build_error(f"{method_name} cannot follow Else")
        if self._is_taken_blob is None or get_current_builder() is self:
            raise make_build_error(f"{method_name} must be called after the `with` block of its If")
        return If(condition, name, self)

    def emit_prologue(self) -> None:
        net = self.current_net()
        stop_blob = self.allocate_stop_blob()
        condition = to_condition_blob(net, self._condition)
        if self._previous_branch is None:
            self._is_taken_blob = net.Copy(condition)
            net.Not(condition, stop_blob)
        elif condition is None:
            net.Copy(self._previous_branch._is_taken_blob, stop_blob)
        else:
            is_earlier_taken = self._previous_branch._is_taken_blob
            self._is_taken_blob = net.Or([is_earlier_taken, condition])
            net.Or([is_earlier_taken, net.Not(condition)], stop_blob)
        self.end_net()

    def emit_epilogue(self) -> None:
        if self.ends_with_stop():
            raise make_build_error(
                "a stop exits only the innermost If, so as its last statement it does nothing. "
                "To exit a loop, call ops.stop_if(condition) in the loop body, or use `break` in staged Python"
            )


class StopGuard(Block):
    """A block that runs once. A stop in it skips only the rest of this block."""

    def __init__(self, has_stopped_blob: Blob | None = None, name: str | None = None) -> None:
        super().__init__(name)
        self._has_stopped_blob: Any = has_stopped_blob

    def has_stopped(self) -> BlobReference:
        """Return the bool blob that is true if the block exited early."""
        if not self._is_frozen:
            raise make_build_error("has_stopped() must be called after the `with` block")
        blob: BlobReference = self._has_stopped_blob
        return blob

    def prepare_parent(self) -> None:
        net = self.parent.current_net()
        output = net.NextName("has_stopped") if self._has_stopped_blob is None else self._has_stopped_blob
        self._has_stopped_blob = net.Const(True, output)

    def emit_epilogue(self) -> None:
        self.current_net().Const(False, self._has_stopped_blob)
