"""The current state of a run's threads and queues."""

from typing import NamedTuple

from netbuilder.operators import Trait
from netbuilder.operators.caffe2.queues import BlobsQueue
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph

from .bound_step import BoundStep
from .deadlock import DeadlockDetector, Wait

_DEFAULT_TASK_NAME = "main"


class ThreadActivity(NamedTuple):
    task: str
    blocked_operation: str  # empty unless the thread is blocked
    peer_tasks: list[str]  # the tasks at the other end of the queue on which it is blocked


class QueueActivity(NamedTuple):
    name: str
    depth: int
    capacity: int
    is_closed: bool
    writers: list[str]  # task names
    readers: list[str]


class Activity(NamedTuple):
    threads: list[ThreadActivity]
    queues: list[QueueActivity]


def collect_activity(step: BoundStep, detector: DeadlockDetector) -> Activity:
    """Return the activity of `step`. This does not pause the run, so the result is not an atomic snapshot."""
    queues = _collect_queues(step)
    threads = []
    for thread_id, cfg_stack in detector.cfg_stacks.copy().items():
        wait = detector.waits.get(thread_id)
        operation = wait.operation if wait else ""
        peer_tasks = _list_peer_tasks(wait, queues) if wait else []
        # The thread may exit concurrently, so take a slice instead of testing for an empty stack.
        threads += [ThreadActivity(_get_task_name(cfg), operation, peer_tasks) for cfg in cfg_stack[-1:]]
    return Activity(sorted(threads), list(queues.values()))


def _collect_queues(step: BoundStep) -> dict[int, QueueActivity]:
    """Return the queues that `step` reads or writes, by their ids."""
    queues: dict[int, QueueActivity] = {}
    for instruction in (instruction for cfg in step.cfg.iter_thread_graphs() for instruction in cfg.instructions):
        if not (isinstance(instruction, Apply) and instruction.reads):
            continue
        call = instruction.call
        queue = step.slots[instruction.reads[0]].value
        if not (call.operator.has_trait(Trait.ENQUEUES | Trait.DEQUEUES) and isinstance(queue, BlobsQueue)):
            continue
        if id(queue) not in queues:
            queues[id(queue)] = QueueActivity(queue.name, len(queue.records), queue.capacity, queue.is_closed, [], [])
        activity = queues[id(queue)]
        tasks = activity.writers if call.operator.has_trait(Trait.ENQUEUES) else activity.readers
        task = call.task or _DEFAULT_TASK_NAME
        if task not in tasks:
            tasks.append(task)
    return queues


def _list_peer_tasks(wait: Wait, queues: dict[int, QueueActivity]) -> list[str]:
    queue = queues.get(id(wait.get_queue()))
    if queue is None:
        return []
    return queue.readers if wait.call.operator.has_trait(Trait.ENQUEUES) else queue.writers


def _get_task_name(cfg: ControlFlowGraph) -> str:
    tasks = {instruction.call.task for instruction in cfg.instructions if isinstance(instruction, Apply)} - {""}
    return tasks.pop() if len(tasks) == 1 else _DEFAULT_TASK_NAME
