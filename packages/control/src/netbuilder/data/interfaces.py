"""The base classes of readers and writers."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from netbuilder import schema
from netbuilder.builders import make_build_error
from netbuilder.core import BlobReference, Net
from netbuilder.extend.building import to_list
from netbuilder.schema import Field

# The nets or steps that read a batch, the stop blob, and the batch's columns.
ReadProgram: TypeAlias = tuple[list[Any], BlobReference, Sequence[Any]]


class Reader:
    """Adds the operators that read one batch. A subclass implements `read`, or `read_ex` if it needs several nets."""

    def __init__(self, schema: Field | None = None) -> None:
        self._schema = schema

    def schema(self) -> Field:
        if self._schema is None:
            raise make_build_error(f"this {type(self).__name__} has no schema")
        return self._schema

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Add the operators that run once before all reads to `init_net`, and once after them to `finish_net`."""

    def read(self, read_net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        """Add a read to `read_net`. Return a bool stop blob, and the columns, which are undefined if it is true."""
        raise NotImplementedError(f"{type(self).__name__} does not implement read; use read_ex")

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> ReadProgram:
        """Return nets to run in sequence until the stop blob is true, that blob, and the columns.

        `local_init_net` runs before all reads of one thread, and `local_finish_net` after them.
        """
        net = Net("reader_body")
        should_stop, columns = self.read(net)
        return [net], should_stop, columns

    def read_record(self, read_net: Net) -> tuple[BlobReference, Field]:
        """Call `read`, and return the columns as a record."""
        should_stop, columns = self.read(read_net)
        return should_stop, self._to_record(columns)

    def read_record_ex(self, local_init_net: Net, local_finish_net: Net) -> tuple[list[Any], BlobReference, Field]:
        """Call `read_ex`, and return the columns as a record."""
        nets, should_stop, columns = self.read_ex(local_init_net, local_finish_net)
        return nets, should_stop, self._to_record(columns)

    def _to_record(self, columns: Any) -> Field:
        if isinstance(columns, Field):
            return columns
        return schema.as_record(columns) if self._schema is None else self._schema.with_blobs(to_list(columns))

    def reset(self, net: Net) -> None:
        """Add the operators that rewind the reader to its first batch."""
        raise NotImplementedError(f"{type(self).__name__} does not implement reset")


class Writer:
    """Adds the operators that write one batch. A subclass implements `write`, or `write_ex` if it can stop a pipe."""

    _schema: Field | None = None

    def schema(self) -> Field | None:
        return self._schema

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Add the operators that run once before all writes to `init_net`, and once after them to `finish_net`."""
        self.commit(finish_net)

    def write(self, writer_net: Net, fields: Sequence[BlobReference]) -> None:
        """Add a write of the columns `fields` to `writer_net`."""
        raise NotImplementedError(f"{type(self).__name__} does not implement write; use write_ex")

    def write_ex(
        self, fields: Sequence[BlobReference], local_init_net: Net, local_finish_net: Net, stop_blob: BlobReference
    ) -> list[Any]:
        """Return the nets that write `fields`. They may set `stop_blob` to end the pipe."""
        net = Net("write_net")
        self.write(net, fields)
        return [net]

    def write_record(self, writer_net: Net, fields: Any) -> None:
        """Call `write` with the columns of the record `fields`."""
        self.write(writer_net, self._match_columns(fields))

    def write_record_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: BlobReference | None = None
    ) -> tuple[list[Any], BlobReference]:
        """Call `write_ex` with the columns of the record `fields`. Return its nets and the stop blob."""
        if stop_blob is None:
            stop_blob = local_init_net.Const(False)
        return self.write_ex(self._match_columns(fields), local_init_net, local_finish_net, stop_blob), stop_blob

    def _match_columns(self, fields: Any) -> list[BlobReference]:
        """Return the blobs of `fields` in the writer's order: by name if the names are equal, and else by index."""
        if not isinstance(fields, Field):
            return to_list(fields)
        if self._schema is None:
            self._schema = fields.clone_schema()
        blobs_by_name = dict(zip(fields.field_names(), fields.field_blobs(), strict=True))
        expected_names = self._schema.field_names()
        if len(blobs_by_name) != len(expected_names):
            raise make_build_error(f"the writer expects the fields {expected_names}, got {list(blobs_by_name)}")
        if blobs_by_name.keys() == set(expected_names):
            return [blobs_by_name[name] for name in expected_names]
        return list(blobs_by_name.values())

    def commit(self, finish_net: Net) -> None:
        """Add the operators that run after the last write."""


class ReaderBuilder:
    """Creates readers of one source, one for each node or thread."""

    def schema(self) -> Field:
        raise NotImplementedError

    def setup(self, **kwargs: Any) -> Any:
        """Prepare the source. This is called once."""

    def new_reader(self, **kwargs: Any) -> Reader:
        raise NotImplementedError


def to_reader(source: Any) -> Reader:
    """Return `source` if it is a reader, and else `source.reader()`."""
    if isinstance(source, Reader):
        return source
    if not callable(getattr(type(source), "reader", None)):
        raise make_build_error(f"input must be a Reader or have a method reader(), got {type(source).__name__}")
    reader: Reader = source.reader()
    return reader
