"""Run-time control flow. Each block is a step with a stop blob; `break`, `continue` and `return` set those blobs."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from netbuilder.builders import Block, NetBuilder
from netbuilder.core import BlobReference, ExecutionStep
from netbuilder.extend.building import build_context, tensors
from netbuilder.extend.runtime import is_numeric_array

from .. import syntax
from ..errors import StagingError
from ..object_model import UNREAD, Instance, Slot, StagedValue
from ..promotion import ResultMerge
from ..regions import TrackedRegion
from .frame import Frame, JumpTarget

JUMPS_OUTERMOST_FIRST: list[type[ast.stmt]] = [ast.Return, ast.Break, ast.Continue]


class BlockTerminated(BaseException):
    """The run leaves the innermost block here, so the rest of it is not staged."""


class Jump(BaseException):
    """A `break`, `continue` or `return` that happens at build time."""

    def __init__(self, target: "Target", result: Any = None) -> None:
        self.target, self.result = target, result


class _BlockBuilder(Block):
    """The builder of a `StagedBlock`."""

    def __init__(self, stop_blob: str, repeats: bool) -> None:
        super().__init__(_stop_blob=BlobReference(stop_blob))
        self.repeats = repeats
        self._step_name = build_context.get_source_location().partition(": ")[0]

    def stop_blob(self) -> BlobReference:
        raise StagingError("ops.stop and ops.stop_if belong in ops.loop, ops.If or ops.stop_guard; here, use `break`")

    def to_step(self, default_name: str | None = None) -> ExecutionStep:
        return super().to_step(self._step_name)


def find_assigned_slots(frame: Frame, nodes: Sequence[ast.AST]) -> list[Slot]:
    """Return the variables that `nodes` bind to other objects. An augmented assignment leaves an array bound."""
    session, slots = frame.session, []
    for name, is_rebound in syntax.find_assigned_names(nodes).items():
        slot = frame.get_slot(name)
        item = session.heap.resolve_item(session.heap.peek_entry(slot.holder, slot.key))
        if item is UNREAD and not is_rebound:
            value = session.importer.get_entry_source(slot.holder, slot.key).value
            is_array = is_numeric_array(value) or isinstance(value, BlobReference)
            is_in_place = is_array or type(value) in (list, dict, set)
        elif isinstance(item, StagedValue):
            is_in_place = bool(item.holder) or session.emitter.is_array(item) is not False
        else:
            is_in_place = isinstance(item, list | dict | set | Instance)
        if is_rebound or not is_in_place:
            slots.append(slot)
    return slots


class StagedBlock(TrackedRegion):
    """A region of Python's own control flow, which is a step. `nodes` is the code in it."""

    tracks_exits = True

    def __init__(self, frame: Frame, nodes: Sequence[ast.AST], is_loop: bool = False) -> None:
        super().__init__(frame.session, is_loop, find_assigned_slots(frame, nodes))
        self._frame, self._nodes, self._emitter = frame, nodes, frame.session.emitter
        self.stop_blob = self._emitter.create_blob("stop")
        self._emitter.stop_blobs.add(self.stop_blob)

    def open_block(self, condition: StagedValue | None = None, jumps: set[type[ast.stmt]] | None = None) -> None:
        """Start the block, which is skipped if `condition` is false."""
        jump_types = syntax.find_jumps(self._nodes) if jumps is None else jumps
        for jump_type in JUMPS_OUTERMOST_FIRST:
            if jump_type in jump_types:
                find_target(self._frame, jump_type).require_region()
        condition_blob = None if condition is None else self._emitter.get_blob(condition)
        if condition_blob and not condition_blob.startswith(self._emitter.name + "/"):  # promotion may overwrite it
            condition_blob = self._emitter.emit("PyTruth", [condition]).name
        self._session.next_block_tracker = self.track_block
        self._builder = _BlockBuilder(self.stop_blob, self.is_loop).__enter__()
        if condition_blob is None:
            self._set_stop(False)
        else:
            self.emit_exit_unless(condition_blob)

    def emit_exit_unless(self, condition_blob: str) -> None:
        self.record_exit()
        self._emitter.emit_untracked("PyTruth", [condition_blob], [self.stop_blob], negate=True)
        self.end_net()

    def end_net(self) -> None:
        assert isinstance(build_context.builder, NetBuilder)
        build_context.builder.end_net()

    def _set_stop(self, value: bool) -> None:
        self._emitter.emit_untracked(
            "Constant", [], [self.stop_blob], value=tensors.encode_tensor(np.array(value)), kind="number"
        )

    def emit_exit(self) -> None:
        """Emit the jump out of this block, and out of all the open blocks inside it."""
        self.record_exit()
        for region in self._emitter.regions[self.depth - 1 :]:
            if not isinstance(region, StagedBlock):
                raise StagingError(
                    "break, continue and return cannot exit a block of `ops`; use ops.stop_if, or `if` and `for`"
                )
            region._set_stop(True)
        self._emitter.regions[-1].is_end_reachable = False
        self.end_net()

    def close_block(self) -> None:
        self._builder.__exit__(None)

    @contextlib.contextmanager
    def stage_body(
        self, condition: StagedValue | None = None, jumps: set[type[ast.stmt]] | None = None
    ) -> Iterator["StagedBlock"]:
        self.open_block(condition, jumps)
        source_location = build_context.location
        try:
            yield self
        except BlockTerminated:
            self.is_end_reachable = False
        build_context.location = source_location
        self.close_block()


class Target:
    """A loop or a function, as the target of a `jump_type` statement.

    While it has no `region`, it is evaluated at build time, and so are jumps. Once one of them might happen at run
    time, the rest of it is staged in a block.
    """

    def __init__(
        self, frame: Frame, jump_type: type[ast.stmt], nodes: Sequence[ast.AST], region: StagedBlock | None = None
    ) -> None:
        self.jump_type = jump_type
        self.region = region
        self._frame = frame
        self._nodes = nodes
        self._results: ResultMerge | None = None
        self.result: Any = None

    def require_region(self) -> None:
        if self.region is None:
            self.region = StagedBlock(self._frame, self._nodes)
            self.region.is_entered_once = True
            outer: set[type[ast.stmt]] = {ast.Return} if self.jump_type is ast.Break else {ast.Return, ast.Break}
            if self.jump_type is ast.Return:
                self._results, outer = ResultMerge(self._frame.session), set()
                self._results.promote_result(self.region)
            self.region.open_block(jumps=syntax.find_jumps(self._nodes) & outer)

    def stage_jump(self, result: Any = None) -> None:
        if self.region is None:
            raise Jump(self, result)
        if self._results:
            self._results.add_result(result)
        self.region.emit_exit()
        raise BlockTerminated

    @contextlib.contextmanager
    def enter_scope(self) -> Iterator["Target"]:
        is_region_external = self.region is not None
        self._frame.targets.append(self)
        try:
            yield self
        except Jump as jump:
            if jump.target is not self:
                raise
            self.result = jump.result
        except BlockTerminated:
            if is_region_external or self.region is None:
                raise
            self.region.is_end_reachable = False
        finally:
            self._frame.targets.pop()
        if self.region and not is_region_external:
            self.region.close_block()
            self.result = self._results.get_result() if self._results else None


def find_target(frame: Frame, jump_type: type[ast.stmt]) -> JumpTarget:
    return next(target for target in reversed(frame.targets) if target.jump_type is jump_type)


def stage_conditional(
    frame: Frame, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], nodes: Sequence[ast.AST] = ()
) -> Any:
    """Return `if_true() if test else if_false()`, where `test` is a bool or the result of `to_condition`."""
    if not isinstance(test, StagedValue):
        return if_true() if test else if_false()
    results, outer_block = ResultMerge(frame.session), StagedBlock(frame, nodes)
    results.promote_result(outer_block)
    with outer_block.stage_body():
        with StagedBlock(frame, nodes).stage_body(test):
            results.add_result(if_true())
            outer_block.emit_exit()
        results.add_result(if_false())
    return results.get_result()
