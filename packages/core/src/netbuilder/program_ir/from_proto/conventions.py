"""How netbuilder encodes its own metadata in the fields of Caffe2's protos."""

import weakref
from collections.abc import Iterator

from netbuilder import proto

from ..structured import Observer, Origin

# The net argument that lists the blobs which are dead after the top-level step.
TEMPORARIES_ARGUMENT = "temporaries"
# The `name` of an operator that a plugin has inserted.
INSERTED_OPERATOR_NAME = "(inserted)"
# The operator argument that holds a key of `OBSERVERS`.
OBSERVER_ARGUMENT = "(observer)"
OBSERVERS: weakref.WeakValueDictionary[bytes, Observer] = weakref.WeakValueDictionary()
# In the `extra_info` of a seeded operator, this precedes the name of a random stream that it shares with others.
RANDOM_STREAM_PREFIX = "random_stream:"


def list_temporaries(net: proto.NetDef) -> list[str]:
    return [name.decode() for argument in net.arg if argument.name == TEMPORARIES_ARGUMENT for name in argument.strings]


def is_loop_step(step: proto.ExecutionStep) -> bool:
    """Return whether `step` is a loop."""
    if step.HasField("should_stop_blob"):
        return not step.only_once
    return step.HasField("num_iter") and step.num_iter != 1


def iter_origins(net: proto.NetDef, path: Origin) -> Iterator[tuple[proto.OperatorDef, Origin]]:
    """Yield each operator of the net at `path` with its origin. Inserted operators do not advance the index."""
    index = -1
    for op in net.op:
        if op.name != INSERTED_OPERATOR_NAME:
            index += 1
        yield op, (*path, index)
