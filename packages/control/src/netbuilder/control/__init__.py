"""Control flow, staged Python, tasks, pipelines and checkpoints."""

from netbuilder.builders import NetBuilder, make_build_error
from netbuilder.data import (
    CompositeReader,
    CompositeReaderBuilder,
    CounterReader,
    CountUntil,
    Reader,
    ReaderBuilder,
    ReaderWithDelay,
    ReaderWithLimit,
    ReaderWithTimeLimit,
    Writer,
)
from netbuilder.data import Const, Dataset
from netbuilder.data import NetProcessor, Output, ProcessingReader, pipe, pipe_and_output, processor_name
from netbuilder.data import Queue, close_queue, dequeue, enqueue
from netbuilder.data import TableReader
from netbuilder.staging.cell import Cell, build_cell
from netbuilder.staging.errors import StagingError
from netbuilder.staging.function import staged
from netbuilder.staging.interface.proxy import Value
from netbuilder.staging.transforms import grad, value_and_grad
from netbuilder.tasks import CheckpointManager, MultiNodeCheckpointManager
from netbuilder.tasks import Cluster, Node
from netbuilder.tasks import Job, epoch_limiter
from netbuilder.tasks import JobRunner
from netbuilder.tasks import LocalSession, Session
from netbuilder.tasks import SetupNets
from netbuilder.tasks import Task, TaskGroup, TaskOutput, WorkspaceType, final_output

from .functions import (
    BoolNet,
    CombineConditions,
    Do,
    DoParallel,
    DoUntil,
    DoWhile,
    For,
    GetConditionBlobFromNet,
    If,
    IfNot,
    MergeConditionNets,
    NotNet,
    Switch,
    SwitchNot,
    Until,
    While,
)
from .operations import Operations, ops

__all__ = [
    "BoolNet",
    "Cell",
    "CheckpointManager",
    "Cluster",
    "CombineConditions",
    "CompositeReader",
    "CompositeReaderBuilder",
    "Const",
    "CountUntil",
    "CounterReader",
    "Dataset",
    "Do",
    "DoParallel",
    "DoUntil",
    "DoWhile",
    "For",
    "GetConditionBlobFromNet",
    "If",
    "IfNot",
    "Job",
    "JobRunner",
    "LocalSession",
    "MergeConditionNets",
    "MultiNodeCheckpointManager",
    "NetBuilder",
    "NetProcessor",
    "Node",
    "NotNet",
    "Operations",
    "Output",
    "ProcessingReader",
    "Queue",
    "Reader",
    "ReaderBuilder",
    "ReaderWithDelay",
    "ReaderWithLimit",
    "ReaderWithTimeLimit",
    "Session",
    "SetupNets",
    "StagingError",
    "Switch",
    "SwitchNot",
    "TableReader",
    "Task",
    "TaskGroup",
    "TaskOutput",
    "Until",
    "Value",
    "While",
    "WorkspaceType",
    "Writer",
    "build_cell",
    "close_queue",
    "dequeue",
    "enqueue",
    "epoch_limiter",
    "final_output",
    "grad",
    "make_build_error",
    "ops",
    "pipe",
    "pipe_and_output",
    "processor_name",
    "staged",
    "value_and_grad",
]
