"""Pipes: tasks that read, process and write batches until the reader, the processor or the writer stops."""

from typing import Any

from netbuilder import schema
from netbuilder.builders import Block, NetBuilder, get_current_builder, make_build_error
from netbuilder.core import BlobReference, ExecutionStep, Net, execution_step
from netbuilder.extend.building import build_context
from netbuilder.schema import Field
from netbuilder.tasks.outputs import TaskOutput
from netbuilder.tasks.setup import TASK_SETUP, SetupNets
from netbuilder.tasks.task import Task, TaskGroup

from .interfaces import Reader, ReadProgram, Writer, to_reader
from .processors import Processor, processor_name, to_output, to_processor
from .queues import Queue

_DEFAULT_CAPACITY = 100


def pipe(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
) -> Any:
    """Add a task that reads batches from `input`, transforms them with `processor`, and writes them to `output`.

    Return `output`, or None if that is a writer. Without `output`, return a new queue of `capacity`. `processor` is
    called at build time: once for each of `num_threads`, or once for all of `num_runtime_threads`. With
    `num_threads=0`, no task is added, and the result is a reader.
    """
    if num_threads == 0:
        if output is not None or capacity is not None:
            raise make_build_error(
                f"num_threads=0 adds no task, so output and capacity must be None, got {output!r} and {capacity!r}"
            )
        return ProcessingReader(input, processor)
    result, _ = pipe_and_output(
        input,
        output,
        num_threads=num_threads,
        processor=processor,
        name=name,
        capacity=capacity,
        group=group,
        num_runtime_threads=num_runtime_threads,
    )
    return result


def pipe_and_output(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
    final_outputs: Any = None,
) -> tuple[Any, TaskOutput | list[TaskOutput] | None]:
    """Return the result of `pipe`, and the task's outputs for the blobs `final_outputs`."""
    if min(num_threads, num_runtime_threads) != 1:
        raise make_build_error(
            f"num_threads ({num_threads}) and num_runtime_threads ({num_runtime_threads}) must be at least 1, "
            "and only one of them may be greater"
        )
    if output is not None and capacity is not None:
        raise make_build_error(f"capacity={capacity} applies to a new queue, so it cannot be combined with output")
    if not (group or TaskGroup.get_innermost()):
        raise make_build_error("a pipe is a task, so it needs a group: pass group, or call it in `with TaskGroup():`")
    reader = to_reader(input)
    processor = to_processor(processor)
    if name is None and processor is None:
        name = f"pipe_from:{processor_name(input)}" if output is None else f"pipe_into:{processor_name(output)}"

    with Task(name=name or processor_name(processor), group=group, num_instances=num_runtime_threads) as task:
        builder = _PipeBuilder(reader, processor, output, capacity, net_prefix="" if num_threads > 1 else "pipe:")
        if num_threads == 1:
            builder.add_loop(net_prefix="pipe:instance:")
        else:
            builder.add_concurrent_loops(num_threads)
        task_outputs = None if final_outputs is None else task.add_outputs(final_outputs)
    return builder.get_result(), task_outputs


class ProcessingReader(Reader):
    """Reads batches from `reader`, and transforms each with `processor`."""

    def __init__(self, reader: Any, processor: Any) -> None:
        super().__init__()
        self.reader = to_reader(reader)
        self.processor = to_processor(processor)

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self.reader.setup_ex(init_net, finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> ReadProgram:
        read_nets, stop_blob, record = self.reader.read_record_ex(local_init_net, local_finish_net)
        with NetBuilder() as builder, _PipeIteration(stop_blob, repeats=False) as iteration:
            result = iteration.add_processor(self.processor, record)
        if result is None:
            result = schema.Struct()
        self._schema = result.clone_schema()
        return [*read_nets, builder], stop_blob, result.field_blobs()

    def reset(self, net: Net) -> None:
        self.reader.reset(net)


class _PipeIteration(Block):
    """The block that handles one batch. It exits after the first net that leaves `stop_blob` true."""

    def __init__(self, stop_blob: BlobReference, repeats: bool) -> None:
        super().__init__(_stop_blob=stop_blob)
        self.repeats = repeats

    def add_processor(self, processor: Processor | None, record: Field) -> Field | None:
        """Call `processor` to add its operators, and return the record that it produces."""
        output = to_output(processor(record) if processor else record)
        for net in output.nets:
            self.add(net)
        if output.should_stop is not None:
            self.stop_if(output.should_stop)
        self.end_net()
        return output.record

    def to_step(self, default_name: str | None = None) -> ExecutionStep:
        return super().to_step("body")


class _PipeBuilder:
    """Builds the body of a pipe's task. The task's `NetBuilder` must be the current one."""

    def __init__(
        self, reader: Reader, processor: Processor | None, output: Any, capacity: int | None, net_prefix: str
    ) -> None:
        self._reader = reader
        self._processor = processor
        self._output = output
        self._capacity = _DEFAULT_CAPACITY if capacity is None else capacity
        self._task_builder = _require_current_builder()
        self._writer: Writer | None = None
        self._init_net = Net(f"{net_prefix}init")
        self._exit_net = Net(f"{net_prefix}exit")
        self._task_builder.current_net().add_attribute(TASK_SETUP, SetupNets(self._init_net, self._exit_net))
        reader.setup_ex(self._init_net, self._exit_net)

    def get_result(self) -> Any:
        """Return the queue or dataset that the pipe writes, or None if it has only a writer or writes nothing."""
        return None if self._writer is None or self._writer is self._output else self._output

    def add_concurrent_loops(self, thread_count: int) -> None:
        steps = []
        for index in range(thread_count):
            with NetBuilder(f"t:{index}") as thread_builder:
                self.add_loop(net_prefix="")
            steps.append(execution_step(thread_builder.name, thread_builder.to_step(), create_workspace=True))
        self._task_builder.add(execution_step("threads", steps, concurrent_substeps=True))

    def add_loop(self, net_prefix: str) -> None:
        """Add the read-process-write loop of one thread to the current builder."""
        builder = _require_current_builder()
        init_net = Net(f"{net_prefix}init")
        exit_net = Net(f"{net_prefix}exit")
        read_nets, stop_blob, record = self._reader.read_record_ex(init_net, exit_net)
        init_net.Const(False, stop_blob)
        builder.add(init_net)
        with _PipeIteration(stop_blob, repeats=True) as iteration:
            for net in read_nets:
                iteration.add(net)
            result = iteration.add_processor(self._processor, record)
            if result is not None:
                write_nets, _ = self._get_writer().write_record_ex(result, init_net, exit_net, stop_blob)
                for net in write_nets:
                    iteration.add(net)
        builder.add(exit_net)

    def _get_writer(self) -> Writer:
        """Return the writer. It is created on first use, because a processor may produce no record."""
        if self._writer is None:
            if self._output is None:
                with build_context.override(builder=self._task_builder):
                    self._output = Queue(self._capacity)
            self._writer = _to_writer(self._output)
            self._writer.setup_ex(self._init_net, self._exit_net)
        return self._writer


def _to_writer(output: Any) -> Writer:
    if isinstance(output, Writer):
        return output
    if not hasattr(type(output), "writer"):
        raise make_build_error(f"output must be a Writer or have a method writer(), got {type(output).__name__}")
    writer: Writer = output.writer()
    return writer


def _require_current_builder() -> NetBuilder:
    builder = get_current_builder()
    assert builder is not None
    return builder
