"""The inspector's model: a program, its latest run, and the subscriptions that the inspector has added."""

import contextlib
import contextvars
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from netbuilder import workspace
from netbuilder.core import ExecutionStep, Net, Plan, Program
from netbuilder.extend.program_ir import Origin
from netbuilder.printer import build_outline, iter_operators
from netbuilder.staging import CellPlan
from netbuilder.workspace import RunHandle

from .blob_values import BlobValues, WorkspaceValues
from .debugging import DebugSettings
from .operands import ValuesWithOperands
from .record import RunRecord, release_originals
from .watch_list import WatchList

FIRST_SOURCE_LINE = 2  # line 1 of a cell is the magic
_LONG_CALL_SECONDS = 2


class Inspection:
    """Operators are identified by their indices in `operators`. `blob_names` are their blobs, except generated ones.

    If a cell built the program, `source` is its text, and `assigned_names` are the variables that it assigns.
    """

    def __init__(
        self, program: Program, source: str = "", assigned_names: Sequence[str] = (), backend: str | None = None
    ) -> None:
        self.program = program
        self.source = source
        self.assigned_names = assigned_names
        self.workspace = workspace.current()
        self.run: RunHandle | None = None
        self.run_listeners: list[Callable[[RunHandle], None]] = []  # called after each start
        self.program_listeners: list[Callable[[], None]] = []  # called when `operators` has changed
        self.recorded_values: BlobValues | None = None  # the values at the end of the run
        self.replayed_values: BlobValues | None = None  # the values at a past iteration
        self.watches = WatchList(program)
        self._read_program()
        self.debugging = DebugSettings(self)
        self.cell_poll_time: float | None = None  # while the run's cell waits for it: when that last polled the run
        self.is_error_raised = False  # whether the cell raises the run's error, so that the output does not repeat it
        self._backend = backend
        self._cell_context = contextvars.copy_context()

    # The program

    def _read_program(self) -> None:
        """Describe the program as it is now. A later rebuild or edit does not change the description."""
        self.outline = build_outline(self.program)
        self.operators = list(dict.fromkeys(iter_operators(*self.outline.parts)))
        self.statements = self.program.interface.statements if isinstance(self.program, CellPlan) else {}
        self._net_sizes = _list_net_sizes(self.program)
        self._index_by_origin: dict[Origin | None, int] = {op.origin: index for index, op in enumerate(self.operators)}
        operand_names = [name for op in self.operators for name in (*op.inputs, *op.outputs)]
        names = dict.fromkeys([*self.assigned_names, *operand_names])
        constants = self.program.captured if isinstance(self.program, CellPlan) else {}
        self.blob_names = [name for name in names if name not in self.outline.temporaries and name not in constants]

    def _follow_program(self) -> None:
        """If a cell's guards require a rebuild, or operators have been added, describe the program that will run."""
        if isinstance(self.program, CellPlan):
            self.program.refresh()
        if self._net_sizes == _list_net_sizes(self.program):
            return
        if isinstance(self.program, CellPlan):
            self.assigned_names = self.program.assigned
        previous_settings = self.debugging
        previous_settings.close()
        self._read_program()
        self.debugging = DebugSettings(self)
        self.debugging.copy_from(previous_settings)
        for listener in self.program_listeners:
            listener()

    def get_operator_indices(self, origins: Iterable[Origin | None]) -> list[int]:
        return [self._index_by_origin[origin] for origin in origins if origin in self._index_by_origin]

    def get_blob_label(self, name: str) -> str:
        """Return the user's name for a blob, unless another blob has that name."""
        label = self.outline.get_blob_label(name)
        return name if label != name and label in self.blob_names else label

    @property
    def can_run(self) -> bool:
        return isinstance(self.program, Net | ExecutionStep | Plan) or hasattr(type(self.program), "to_step")

    # The run

    @property
    def status(self) -> str:
        return self.run.status if self.run else "built"

    @property
    def is_active(self) -> bool:
        return self.status in ("running", "paused")

    @property
    def is_foreground(self) -> bool:
        return self.cell_poll_time is not None

    @property
    def is_blocking_kernel(self) -> bool:
        """Whether a long host call of a foreground run keeps the kernel from handling messages."""
        poll_time = self.cell_poll_time
        return poll_time is not None and time.monotonic() - poll_time > _LONG_CALL_SECONDS

    @property
    def error(self) -> BaseException | None:
        return self.run.error if self.run else None

    def get_failed_indices(self) -> list[int]:
        """Return the index of the operator that caused `error`, in a list that is empty if there is none."""
        return self.get_operator_indices([getattr(self.error, "origin", None)])

    def get_current_indices(self) -> list[int]:
        """Return the indices of the operators that the threads of a paused run execute next."""
        pause_points = self.run.list_pause_points() if self.run else ()
        return self.get_operator_indices(point.instruction.call.origin for point in pause_points)

    def start_run(self, paused: bool = False) -> RunHandle:
        self.debugging.set_step_targets([])
        self._follow_program()
        with self._replace_record():
            # In the context of its cell, what the run prints goes to that cell's output.
            run = self._cell_context.copy().run(self.workspace.start, self.program, self._backend, paused, self._record)
        self._set_run(run)
        return run

    @contextlib.contextmanager
    def start_foreground_run(self) -> Iterator[RunHandle]:
        release_originals()
        with self.workspace.start_in_foreground(self.program, self._backend, self._record) as run:
            self._set_run(run)
            yield run

    @contextlib.contextmanager
    def _replace_record(self) -> Iterator[None]:
        """Drop the record of the previous run, unless the block fails to start the next one."""
        release_originals()
        previous_values, self.recorded_values = self.recorded_values, None
        try:
            yield
        except BaseException:
            self.recorded_values = previous_values
            raise

    def _record(self, get_value: Callable[[str], Any]) -> None:
        self.recorded_values = RunRecord({name: get_value(name) for name in self.blob_names})

    def _set_run(self, run: RunHandle) -> None:
        self.run = run
        self.replayed_values = None
        self.is_error_raised = False
        for listener in self.run_listeners:
            listener(run)

    @property
    def values(self) -> BlobValues:
        """The values that all panels display."""
        if self.replayed_values:
            return self.replayed_values
        values = self.recorded_values or WorkspaceValues(self.workspace)
        return ValuesWithOperands(values, self.debugging, self.run) if self.run else values

    def close(self) -> None:
        """Stop the run, and cancel all subscriptions that the inspector has added."""
        if self.run:
            self.run.stop()
        self.watches.close()
        self.debugging.close()


def _list_net_sizes(program: Program) -> list[tuple[Net, int]]:
    return [(net, len(net)) for net in program.Nets()]
