"""The state of a top-level step that its interpreter shares with its operators."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.program_ir.structured import Call
from netbuilder.values.slots import BlobSlot

from .cancellation import CancellationToken
from .deadlock import DeadlockDetector
from .debugger import DebugController
from .host_access import HostAccess
from .monitor import Monitor
from .store import Store
from .tiering import TieringController

# Returns the monitor of one execution of a step, if it is to have one.
MonitorFactory: TypeAlias = Callable[["BoundStep", "StepExecution", TieringController | None], Monitor | None]


@dataclasses.dataclass(eq=False, slots=True)
class BoundStep:
    """The code of a step, with a slot for each of its blobs. It persists between the executions of a run."""

    cfg: ControlFlowGraph
    slots: list[BlobSlot]
    store: Store
    cancellation: CancellationToken  # of the whole run
    debugger: DebugController
    create_monitor: MonitorFactory | None = None
    plugin_slots: Collection[BlobSlot] = ()  # see `InstrumentedPlan.state`
    operator_states: dict[Call, Any] = dataclasses.field(default_factory=dict)

    def get_slot(self, name: str) -> BlobSlot:
        return self.slots[self.cfg.blob_names.index(name)]


@dataclasses.dataclass(eq=False, slots=True)
class StepExecution:
    """The state of one execution of a step. It persists across on-stack replacement."""

    run_identity: object
    confined_nets: Collection[str]  # the nets whose files must be under the root directory
    host: HostAccess
    deadlock_detector: DeadlockDetector
