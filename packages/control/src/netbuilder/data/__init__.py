"""Readers and writers of records, queues, datasets and table files, and the pipes that connect them.

Users import these from `netbuilder.control`. `CLOSE_ON_LAST_EXIT` and the names from `columns` are for plugins.
"""

from .columns import Columns, extract_columns, get_named_blobs
from .dataset import Const, Dataset
from .interfaces import Reader, ReaderBuilder, Writer
from .pipeline import ProcessingReader, pipe, pipe_and_output
from .processors import NetProcessor, Output, processor_name
from .queues import CLOSE_ON_LAST_EXIT, Queue, close_queue, dequeue, enqueue
from .readers import (
    CompositeReader,
    CompositeReaderBuilder,
    CounterReader,
    CountUntil,
    ReaderWithDelay,
    ReaderWithLimit,
    ReaderWithTimeLimit,
)
from .tables import TableReader

__all__ = [
    "CLOSE_ON_LAST_EXIT",
    "Columns",
    "CompositeReader",
    "CompositeReaderBuilder",
    "Const",
    "CountUntil",
    "CounterReader",
    "Dataset",
    "NetProcessor",
    "Output",
    "ProcessingReader",
    "Queue",
    "Reader",
    "ReaderBuilder",
    "ReaderWithDelay",
    "ReaderWithLimit",
    "ReaderWithTimeLimit",
    "TableReader",
    "Writer",
    "close_queue",
    "dequeue",
    "enqueue",
    "extract_columns",
    "get_named_blobs",
    "pipe",
    "pipe_and_output",
    "processor_name",
]
