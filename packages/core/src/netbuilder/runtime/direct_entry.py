"""Calling native code that covers a whole program, without the overhead of a `Run`."""

from collections.abc import Callable, Sequence

from netbuilder.compiler.blocks import Block, ExitCause
from netbuilder.values.slots import BlobSlot

from .backends import CompiledRegion, RegionExecutor


class DirectEntry:
    """A prebuilt frame for a program that only writes its own slots. The caller can undo any update of an input.

    Such a program can be abandoned at any point, so interrupts need no deferral. It has no safepoints.
    The executor and the generated call are detached while they run, so an interrupt discards their partial state.
    """

    def __init__(self, compiled: CompiledRegion, block: Block, slots: Sequence[BlobSlot]) -> None:
        self.block = block
        self._compiled = compiled
        self._slots = slots
        self._executor: RegionExecutor | None = None
        self._generated_call: Callable[[], bool | None] | None = None  # the back end's fast path, if it has one
        self._has_run = False
        self._type_guards = [(slots[slot_index], guard) for slot_index, guard in block.type_guards]

    def run(self) -> bool | None:
        """Return whether the program has reached its end, or None if the inputs fail the type guards."""
        generated_call, self._generated_call = self._generated_call, None
        has_ended = generated_call and generated_call()
        self._generated_call = generated_call
        return True if has_ended else self._run_slow_path()

    def _run_slow_path(self) -> bool | None:
        if not all(guard(slot.value) for slot, guard in self._type_guards):
            return None
        executor = self._executor or self._compiled.create_executor()
        generated_call = self._generated_call
        self._executor = self._generated_call = None

        executor.load_blobs(self.block, self._slots)
        has_paused = False
        while (region_exit := executor.run_slice()).cause is ExitCause.PAUSE:
            has_paused = True
        executor.write_back_blobs(region_exit, self._slots)

        self._executor = executor
        if not self._has_run and hasattr(executor, "generate_call"):
            generated_call = executor.generate_call(self.block, self._slots)
        self._has_run = True
        if not has_paused:  # the fast path gives up at a pause, so it would repeat the start of each long run
            self._generated_call = generated_call
        return region_exit.cause is ExitCause.END
