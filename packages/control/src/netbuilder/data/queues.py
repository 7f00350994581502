"""Bounded queues of batches between tasks."""

from collections.abc import Sequence
from typing import Any

from netbuilder.builders import make_build_error
from netbuilder.core import BlobReference, ExecutionStep, Net, execution_step
from netbuilder.extend.building import to_list
from netbuilder.schema import Field, RawTuple
from netbuilder.tasks.setup import LOCAL_SETUP

from .interfaces import Reader, ReadProgram, Writer

# The `name` of the operator with which a node's last reader or writer closes a queue is this prefix, followed by
# "readers" or "writers". Saved plans contain it.
CLOSE_ON_LAST_EXIT = "last of the "


def enqueue(net: Net, queue: Any, data_blobs: Sequence[Any], status: Any = None) -> Any:
    """Add a write of one record to `net`. Return a bool blob that is true if the queue is full and closed."""
    if status is None:
        status = net.NextName("status")
    data_outputs = [net.NextName("sent", index) for index in range(len(data_blobs))]
    return to_list(net.SafeEnqueueBlobs([queue, *data_blobs], [*data_outputs, status]))[-1]


def dequeue(
    net: Net,
    queue: Any,
    num_blobs: int,
    status: Any = None,
    field_names: Sequence[str] | None = None,
    num_records: int = 1,
) -> tuple[list[BlobReference], BlobReference]:
    """Add a read to `net`. Return the record's blobs, and a bool blob that is true if the queue is empty and closed."""
    if field_names is None:
        field_names = [""] * num_blobs
    if len(field_names) != num_blobs:
        raise make_build_error(f"field_names has {len(field_names)} names, but num_blobs is {num_blobs}")
    names = [net.NextName(name) if name else net.NextName("data", index) for index, name in enumerate(field_names)]
    if status is None:
        status = net.NextName("status")
    *data_blobs, status = to_list(net.SafeDequeueBlobs(queue, [*names, status], num_records=num_records))
    return data_blobs, status


def close_queue(step: Any, *queues: Any) -> ExecutionStep:
    """Return a step that runs `step` and then closes `queues`."""
    net = Net("close_queue_net")
    for queue in queues:
        net.CloseBlobsQueue(queue, [])
    return execution_step(net.Name(), [step, net])


class Queue:
    """A queue of up to `capacity` batches. Without `schema`, it takes the schema of its first writer.

    It closes when its last writer or its last reader ends. A read concatenates up to `num_dequeue_records` batches.
    """

    def __init__(
        self, capacity: int, schema: Field | None = None, name: str = "queue", num_dequeue_records: int = 1
    ) -> None:
        if capacity < 1 or num_dequeue_records < 1:
            raise make_build_error(
                f"capacity ({capacity}) and num_dequeue_records ({num_dequeue_records}) must be at least 1"
            )
        self.capacity = capacity
        self.num_dequeue_records = num_dequeue_records
        self._schema = schema
        self._blob = BlobReference(Net(name).NextName("handler"))

    def queue(self) -> BlobReference:
        return self._blob

    def schema(self) -> Field | None:
        return self._schema

    def reader(self) -> Reader:
        return _QueueReader(self)

    def writer(self) -> Writer:
        return _QueueWriter(self)

    def setup(self, init_net: Net) -> None:
        """Add the operators that create the queue, and the reference counts of its readers and writers."""
        column_count = len(self._require_schema().field_names())
        init_net.CreateBlobsQueue([], self._blob, capacity=self.capacity, num_blobs=column_count)
        for role in ("readers", "writers"):
            init_net.CreateCounter([], self._get_counter(role))

    def _require_schema(self) -> Field:
        if self._schema is None:
            raise make_build_error(
                f"queue {self._blob.name!r} has no schema and no writer yet; pass schema, or add a writer first"
            )
        return self._schema

    def _get_counter(self, role: str) -> BlobReference:
        counter: BlobReference = self._blob + f"/{role}"
        return counter

    def register_endpoint(self, role: str, init_net: Net, finish_net: Net) -> None:
        """Count one more of the "readers" or "writers". The one that decrements the count to 0 closes the queue."""
        counter = self._get_counter(role)
        init_net.add_attribute(LOCAL_SETUP, self)
        init_net.add_attribute(LOCAL_SETUP, _CounterIncrement(counter))
        finish_net.CountDown(counter)
        close_net = Net("close")
        close_net.CloseBlobsQueue(self._blob, [], name=CLOSE_ON_LAST_EXIT + role)
        is_last = finish_net.LE([finish_net.RetrieveCount(counter), finish_net.Const(0)])
        finish_net.If([is_last, self._blob], [], then_net=close_net.Proto())


class _CounterIncrement:
    """A setup attribute that increments `counter`."""

    def __init__(self, counter: BlobReference) -> None:
        self._counter = counter

    def setup(self, init_net: Net) -> None:
        init_net.CountUp(self._counter)


class _QueueReader(Reader):
    def __init__(self, queue: Queue) -> None:
        super().__init__(queue._require_schema())
        self._queue = queue

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self._queue.register_endpoint("readers", init_net, finish_net)

    def read(self, read_net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        read_net.add_attribute(LOCAL_SETUP, self._queue)
        field_names = self.schema().field_names()
        columns, status = dequeue(
            read_net,
            self._queue.queue(),
            len(field_names),
            field_names=field_names,
            num_records=self._queue.num_dequeue_records,
        )
        return status, columns

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> ReadProgram:
        net = Net("dequeue")
        status, columns = self.read(net)
        return [net], status, columns


class _QueueWriter(Writer):
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self._queue.register_endpoint("writers", init_net, finish_net)

    def _match_columns(self, fields: Any) -> list[BlobReference]:
        self._schema = self._queue.schema()
        columns = super()._match_columns(fields)
        self._queue._schema = RawTuple(len(columns)) if self._schema is None else self._schema
        return columns

    def write(self, writer_net: Net, fields: Sequence[BlobReference], stop_blob: BlobReference | None = None) -> None:
        writer_net.add_attribute(LOCAL_SETUP, self._queue)
        enqueue(writer_net, self._queue.queue(), self._match_columns(fields), stop_blob)

    def write_ex(
        self, fields: Sequence[BlobReference], local_init_net: Net, local_finish_net: Net, stop_blob: BlobReference
    ) -> list[Any]:
        net = Net("enqueue")
        self.write(net, fields, stop_blob)
        return [net]
