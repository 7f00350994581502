"""Remote procedure calls between tasks. They are built from queues, so a `LocalSession` runs them too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from netbuilder.control import (
    Node,
    Queue,
    SetupNets,
    Task,
    TaskGroup,
    dequeue,
    enqueue,
    make_build_error,
    ops,
    processor_name,
)
from netbuilder.core import BlobReference, Net
from netbuilder.extend.building import build_context, to_list
from netbuilder.schema import Field, RawTuple
from netbuilder.tasks import LOCAL_SETUP, TASK_SETUP


class Channel:
    """A queue of messages from one task to another, each of `blob_count` blobs. It closes when the sender ends."""

    def __init__(self, name: str, blob_count: int) -> None:
        self._record_size = blob_count + 1  # a dummy blob allows an empty message
        self._queue = Queue(1, RawTuple(self._record_size), name)

    def send(self, blobs: Sequence[Any]) -> None:
        net = ops.net()
        init_net = Net("open")
        exit_net = Net("close")
        self._queue.register_endpoint("writers", init_net, exit_net)
        net.add_attribute(TASK_SETUP, SetupNets(init_net, exit_net))
        enqueue(net, self._queue.queue(), [*blobs, net.Const(True)])

    def receive_or_close(self) -> tuple[list[BlobReference], BlobReference]:
        """Return the blobs of the next message, and a bool that is true if the channel has closed instead."""
        ops.net().add_attribute(LOCAL_SETUP, self._queue)
        blobs, is_closed = dequeue(ops.net(), self._queue.queue(), self._record_size)
        return blobs[:-1], is_closed

    def receive(self) -> list[BlobReference]:
        """Return the blobs of the next message, which the sender is known to send."""
        blobs, _ = self.receive_or_close()
        return blobs


def remote(handler: Callable[..., Any], node: str | Node) -> Callable[..., Any]:
    """Return a function that runs `handler` on `node` and waits for its result. Call it while building a task.

    `handler` builds with `ops`, once for each call site. Its arguments and its result are blobs, lists of blobs or
    records. Its task, which is named after it, serves calls until the caller's task ends.
    """

    def call_handler(*arguments: Any) -> Any:
        name = processor_name(handler)
        if not (Task.get_innermost() and TaskGroup.get_innermost()):
            raise make_build_error(
                f"the remote call of {name} adds a task, so it must be inside `with TaskGroup(), Task():`"
            )
        argument_blobs = _flatten_blobs(arguments)
        for blob in argument_blobs:
            if not isinstance(blob, BlobReference):
                raise make_build_error(f"the arguments of {name} must be blobs, got {blob!r}; use ops.Const", TypeError)
        requests = Channel(f"{name}_requests", len(argument_blobs))
        call_lock = Queue(1, RawTuple(1), f"{name}_turn")  # serializes the calls of a task's instances

        handler_node = node if isinstance(node, Node) else Node(node)
        with build_context.override(builder=None), handler_node, Task(name=name), ops.loop():
            request, is_closed = requests.receive_or_close()
            ops.stop_if(is_closed)
            request_blobs = iter(request)
            result = handler(*(_unflatten_blobs(argument, request_blobs) for argument in arguments))
            result_blobs = _flatten_blobs([result])
            responses = Channel(f"{name}_answers", len(result_blobs))
            responses.send(result_blobs)

        ops.net().add_attribute(LOCAL_SETUP, call_lock)
        enqueue(ops.net(), call_lock.queue(), [ops.Const(True)])
        requests.send(argument_blobs)
        response = responses.receive()
        dequeue(ops.net(), call_lock.queue(), 1)
        return _unflatten_blobs(result, iter(response))

    return call_handler


def _flatten_blobs(items: Sequence[Any]) -> list[Any]:
    blobs = []
    for item in items:
        blobs += item.field_blobs() if isinstance(item, Field) else to_list(item)
    return blobs


def _unflatten_blobs(template: Any, blobs: Iterator[BlobReference]) -> Any:
    """Return a value with the structure of `template`, whose blobs are the next ones of `blobs`."""
    leaves = [next(blobs) for _ in _flatten_blobs([template])]
    if isinstance(template, Field):
        return template.with_blobs(leaves)
    if isinstance(template, list | tuple):
        return type(template)(leaves)
    return leaves[0] if leaves else None
