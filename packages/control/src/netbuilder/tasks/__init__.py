"""Concurrent tasks, the sessions that run them, and jobs with checkpoints.

Users import these from `netbuilder.control`. `CompiledGroup` and the setup keys are for plugins.
"""

from .checkpoints.managers import CheckpointManager, MultiNodeCheckpointManager
from .contexts import Cluster, Node
from .job import Job, epoch_limiter
from .job_runner import JobRunner
from .outputs import TaskOutput
from .session import CompiledGroup, LocalSession, Session
from .setup import LOCAL_SETUP, TASK_SETUP, SetupNets
from .task import Task, TaskGroup, WorkspaceType, final_output

__all__ = [
    "LOCAL_SETUP",
    "TASK_SETUP",
    "CheckpointManager",
    "Cluster",
    "CompiledGroup",
    "Job",
    "JobRunner",
    "LocalSession",
    "MultiNodeCheckpointManager",
    "Node",
    "Session",
    "SetupNets",
    "Task",
    "TaskGroup",
    "TaskOutput",
    "WorkspaceType",
    "epoch_limiter",
    "final_output",
]
