"""Runs, instrumentation, and the interface between a running program and Python objects."""

from netbuilder.forking import create_lock
from netbuilder.process_state import ContextStack, LRUCache, ThreadState, instrumentation, invalidate_instrumentation
from netbuilder.runtime import interrupts
from netbuilder.runtime.cancellation import CancellationToken
from netbuilder.runtime.debugger import PausePoint
from netbuilder.runtime.direct_entry import DirectEntry
from netbuilder.runtime.explanation import Explanation, build_explanation
from netbuilder.runtime.host_access import HostAccess
from netbuilder.runtime.host_thread import adopt_context
from netbuilder.runtime.instrumentation import InstrumentedPlan
from netbuilder.runtime.interface import RunAccess
from netbuilder.runtime.links import DeviceProxy, is_numeric_array, is_scalar, to_blob_value
from netbuilder.runtime.plan_snapshot import take_plan_snapshot
from netbuilder.runtime.plan_source import PlanSource
from netbuilder.runtime.profiler import ProfileEntry
from netbuilder.runtime.progress import Progress
from netbuilder.runtime.random_streams import offset_seeded_streams
from netbuilder.runtime.replay.loops import RecordedLoop
from netbuilder.runtime.replay.query import replay_iteration
from netbuilder.runtime.replay.run_recorder import RunRecorder
from netbuilder.runtime.run import Run
from netbuilder.runtime.store import Store
from netbuilder.workspace.feeding import copy_tensor
from netbuilder.workspace.inference import read_blob_types
from netbuilder.workspace.plan_sources import get_plan_source
from netbuilder.workspace.workspace import RandomState

__all__ = [
    "CancellationToken",
    "ContextStack",
    "DeviceProxy",
    "DirectEntry",
    "Explanation",
    "HostAccess",
    "InstrumentedPlan",
    "LRUCache",
    "PausePoint",
    "PlanSource",
    "ProfileEntry",
    "Progress",
    "RandomState",
    "RecordedLoop",
    "Run",
    "RunAccess",
    "RunRecorder",
    "Store",
    "ThreadState",
    "adopt_context",
    "build_explanation",
    "copy_tensor",
    "create_lock",
    "get_plan_source",
    "instrumentation",
    "interrupts",
    "invalidate_instrumentation",
    "is_numeric_array",
    "is_scalar",
    "offset_seeded_streams",
    "read_blob_types",
    "replay_iteration",
    "take_plan_snapshot",
    "to_blob_value",
]
