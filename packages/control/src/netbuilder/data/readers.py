"""The counter reader, and the readers that wrap or combine others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder import schema
from netbuilder.core import BlobReference, ExecutionStep, Net, execution_step
from netbuilder.schema import Field

from .interfaces import Reader, ReaderBuilder, ReadProgram, to_reader

_NO_LIMIT = 2**63 - 1
_NANOSECONDS_PER_SECOND = 1e9


def _build_read_step(nets: Sequence[Any], stop_blob: BlobReference) -> ExecutionStep:
    """Return a step that runs `nets` once, and skips the remaining ones when `stop_blob` becomes true."""
    return execution_step("read", list(nets), should_stop_blob=stop_blob, only_once=True)


class CounterReader(Reader):
    """Reads the infinite column `iter`: 0, 1, 2, ..."""

    def __init__(self) -> None:
        super().__init__(schema.Struct(("iter", np.int64)))

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self._counter = init_net.CreateCounter([])

    def read(self, read_net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        return read_net.Const(False), [read_net.CountUp(self._counter)]

    def reset(self, net: Net) -> None:
        net.ResetCounter(self._counter, [])


class _ReaderWrapper(Reader):
    """Delegates its schema, `setup_ex` and `reset` to `reader`."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader._schema)
        self.reader = reader

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self.reader.setup_ex(init_net, finish_net)

    def reset(self, net: Net) -> None:
        self.reader.reset(net)


class _LimitedReader(_ReaderWrapper):
    """Stops when `reader` does, or when the check before a read finds that the limit is reached."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._data_finished = BlobReference(Net("reader_with_limit").NextName("data_finished"))

    def data_finished(self) -> BlobReference:
        """Return a bool blob that is true if `reader` was exhausted before the limit was reached."""
        return self._data_finished

    def _add_limit_check(self, net: Net) -> Any:
        """Add operators to `net`, and return a bool blob that is true if the limit is reached."""
        raise NotImplementedError

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        super().setup_ex(init_net, finish_net)
        init_net.Const(False, self._data_finished)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> ReadProgram:
        read_nets, source_stop_blob, record = self.reader.read_record_ex(local_init_net, local_finish_net)
        local_init_net.Const(False, source_stop_blob)

        limit_net = Net("limit_test")
        stop_blob = self._add_limit_check(limit_net)

        propagation_net = Net("limit_check")
        propagation_net.Copy(source_stop_blob, stop_blob)
        finished_net = Net("limit_finished")
        finished_net.Const(True, self._data_finished)
        propagation_net.If(source_stop_blob, [self._data_finished], then_net=finished_net.Proto())

        read_step = _build_read_step(read_nets, source_stop_blob)
        return [limit_net, read_step, propagation_net], stop_blob, record.field_blobs()


class ReaderWithLimit(_LimitedReader):
    """Reads at most `num_iter` batches of `reader`, over all threads. None means no limit."""

    def __init__(self, reader: Reader, num_iter: int | None = 1) -> None:
        super().__init__(reader)
        self._max_batch_count = _NO_LIMIT if num_iter is None else max(num_iter, 0)

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        super().setup_ex(init_net, finish_net)
        self._counter = init_net.CreateCounter([], init_count=self._max_batch_count)

    def _add_limit_check(self, net: Net) -> Any:
        return net.CountDown(self._counter)


class ReaderWithTimeLimit(_LimitedReader):
    """Reads for `duration` seconds. Zero means no limit."""

    def __init__(self, reader: Reader, duration: float = 0) -> None:
        super().__init__(reader)
        has_limit = duration and duration > 0
        self._timeout_nanoseconds = int(duration * _NANOSECONDS_PER_SECOND) if has_limit else _NO_LIMIT

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        super().setup_ex(init_net, finish_net)
        self._timer = init_net.TimerBegin([])

    def _add_limit_check(self, net: Net) -> Any:
        return net.GE([net.TimerGet(self._timer), net.Const(self._timeout_nanoseconds)])


def CountUntil(num_iter: int) -> ReaderWithLimit:
    """Return a reader of the column `iter`, from 0 to `num_iter - 1`."""
    return ReaderWithLimit(CounterReader(), num_iter)


class ReaderWithDelay(_ReaderWrapper):
    """Sleeps for `delay` seconds before each read."""

    def __init__(self, reader: Reader, delay: float) -> None:
        super().__init__(reader)
        self._delay_seconds = delay

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> ReadProgram:
        read_nets, stop_blob, columns = self.reader.read_ex(local_init_net, local_finish_net)
        delay_net = Net("delay")
        delay_net.Sleep([], [], seconds=float(self._delay_seconds))
        return [delay_net, *read_nets], stop_blob, columns


class CompositeReader(Reader):
    """Reads one batch of each reader into the field with its name. It stops when any reader stops."""

    def __init__(self, names: Sequence[str], readers: Sequence[Reader]) -> None:
        schemas = [reader.schema() for reader in readers]
        super().__init__(schema.Struct(*zip(names, schemas, strict=True)))
        self._readers = readers

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        for reader in self._readers:
            reader.setup_ex(init_net, finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> ReadProgram:
        stop_blob = local_init_net.Const(False)
        programs: list[ExecutionStep | Net] = []
        columns = []
        for reader in self._readers:
            read_nets, source_stop_blob, record = reader.read_record_ex(local_init_net, local_finish_net)
            local_init_net.Const(False, source_stop_blob)
            propagation_net = Net("composite_check")
            propagation_net.Copy(source_stop_blob, stop_blob)
            programs += [_build_read_step(read_nets, source_stop_blob), propagation_net]
            columns += record.field_blobs()
        return programs, stop_blob, columns

    def reset(self, net: Net) -> None:
        for reader in self._readers:
            reader.reset(net)


class CompositeReaderBuilder(ReaderBuilder):
    """Creates a `CompositeReader` from one new reader of each builder."""

    def __init__(self, names: Sequence[str], reader_builders: Sequence[ReaderBuilder]) -> None:
        self._builders = dict(zip(names, reader_builders, strict=True))

    def schema(self) -> Field:
        return schema.Struct(*((name, builder.schema()) for name, builder in self._builders.items()))

    def setup(self, **kwargs: Any) -> dict[str, Any]:
        return {name: builder.setup(**kwargs) for name, builder in self._builders.items()}

    def new_reader(self, **kwargs: Any) -> Reader:
        readers = [to_reader(builder.new_reader(**kwargs)) for builder in self._builders.values()]
        return CompositeReader(list(self._builders), readers)
