"""Processors: the functions and nets that transform the batches of a pipe."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netbuilder import schema
from netbuilder.builders import NetBuilder, make_build_error
from netbuilder.core import BlobReference, ExecutionStep, Net, clone_and_bind_net
from netbuilder.extend.building import build_context, get_blob_name, to_list
from netbuilder.schema import Field
from netbuilder.tasks.setup import TASK_INSTANCE_SETUP, SetupNets

Processor: TypeAlias = Callable[[Field], Any]


class Output:
    """The result of a processor: nets to run, the record to write, and a bool blob that stops the pipe."""

    def __init__(self, nets: Any = None, record: Any = None, should_stop: Any = None) -> None:
        self.nets = to_list(nets)
        self.record = None if record is None else schema.as_record(record)
        self.should_stop = should_stop


def to_output(result: Any) -> Output:
    """Convert a processor's result: a record, `(record, should_stop)`, or `(nets, record[, should_stop])`."""
    if isinstance(result, Output):
        return result
    if isinstance(result, tuple) and len(result) in (2, 3):
        if len(result) == 2 and isinstance(result[0], Field) and isinstance(result[1], BlobReference):
            return Output(record=result[0], should_stop=result[1])
        if all(isinstance(item, Net | ExecutionStep | NetBuilder) for item in to_list(result[0])):
            return Output(*result)
    return Output(record=result)


class NetProcessor:
    """A processor that runs a net with an input and an output record. Each thread gets a clone with its own blobs."""

    def __init__(
        self, net: Net, stop_signal: Any = None, thread_init_nets: Sequence[Net] | None = None, name: str | None = None
    ) -> None:
        self.net = net
        self.name = name or net.Name()
        self._stop_signal = stop_signal
        self._thread_init_nets = list(thread_init_nets or ())
        self._blob_maps: list[dict[str, str]] = []

    def blob_maps(self) -> list[dict[str, str]]:
        """Return, for each clone, the mapping from the net's blob names to the clone's."""
        return list(self._blob_maps)

    def __call__(self, record: Field) -> Output:
        prefix = f"{build_context.builder.name}/" if build_context.builder else ""
        renames: dict[str, str] = {}
        init_clones = []
        for init_net in self._thread_init_nets:
            init_clone, renames = clone_and_bind_net(init_net, init_net.Name(), prefix, renames)
            init_clones.append(init_clone)
        clone, renames = clone_and_bind_net(self.net, self.name, prefix, renames, record)
        if init_clones:
            clone.add_attribute(TASK_INSTANCE_SETUP, SetupNets(init_clones))
        self._blob_maps.append(renames)

        stop_blob = None
        if self._stop_signal is not None:
            stop_name = get_blob_name(self._stop_signal)
            stop_blob = BlobReference(renames.get(stop_name, stop_name))
        return Output(clone, clone.output_record(), stop_blob)


def to_processor(processor: Any) -> Processor | None:
    """Wrap a net in a `NetProcessor`, and validate any other `processor`."""
    if isinstance(processor, Net):
        return NetProcessor(processor)
    if processor is not None and not callable(processor):
        message = f"processor must be a function of a record or a net, got {type(processor).__name__}"
        raise make_build_error(message, TypeError)
    function: Processor | None = processor
    return function


def processor_name(processor: Any) -> str:
    """Return the name of a processor, a reader or a writer, for naming a task.

    It is the first that exists of: the name of a net, the attribute `name`, `Class.method`, the module of a lambda, the
    name of a function, and the name of the class.
    """
    if isinstance(processor, Net):
        return processor.Name()
    name = getattr(processor, "name", None)
    if isinstance(name, str):
        return name
    if inspect.ismethod(processor):
        return f"{type(processor.__self__).__name__}.{processor.__name__}"
    name = getattr(processor, "__name__", type(processor).__name__)
    return str(processor.__module__ if name == "<lambda>" else name)
