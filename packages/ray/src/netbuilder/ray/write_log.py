"""The order in which nodes write a blob that several of them may write.

Each node has a vector clock, which every request to a queue carries. The write that happens last gives the blob its
value, as it does in one workspace.
"""

import math
import threading
from collections.abc import Collection, Mapping
from typing import Any

from netbuilder import proto
from netbuilder.core import MakeArgument
from netbuilder.extend.program_ir import INSERTED_OPERATOR_NAME
from netbuilder.operators import Trait, has_trait, operator

WRITE_LOG_BLOB = "(write log)"

VectorClock = Mapping[str, float]  # for each node, the number of its logged writes that have happened before


class WriteLog:
    """A node's vector clock, and its value at the latest write of each logged blob."""

    description = "a write log"

    def __init__(self, node: str, initial_values: Mapping[str, Any]) -> None:
        self.clock: VectorClock = {}  # replaced and never mutated, so that reading it needs no lock
        self.write_times: dict[str, VectorClock] = {}
        self._node = node
        self._values = dict(initial_values)
        self._lock = threading.Lock()

    def merge_clock(self, other: VectorClock) -> None:
        with self._lock:
            newer_counts = {node: count for node, count in other.items() if count > self.clock.get(node, 0)}
            self.clock = {**self.clock, **newer_counts}

    def record_write(self, name: str, value: Any, is_optional: bool) -> None:
        with self._lock:
            if not is_optional or value is not self._values[name]:
                self.clock = {**self.clock, self._node: self.clock.get(self._node, 0) + 1}
                self.write_times[name] = self.clock
                self._values[name] = value


@operator(takes="unset", outputs=0, traceable=False)
def LogWrite(log: Any, value: Any, *, blob: str, is_optional: bool = False) -> tuple[()]:
    """Records in a node's `log` that `blob` has been set to `value`; if `is_optional`, only if that is a new object."""
    log.record_write(blob, value, is_optional)
    return ()


def insert_write_logging(net: proto.NetDef, names: Collection[str]) -> None:
    """Insert a `LogWrite` after each operator of `net` that writes one of `names`."""
    for index, op in reversed(list(enumerate(net.op))):
        if op.type in ("If", "While"):  # unlike that of Do, their nets use the blob names of `net`
            for argument in op.arg:
                if argument.HasField("n"):
                    insert_write_logging(argument.n, names)
            continue
        for name in (name for name in op.output if name in names):
            is_optional = has_trait(op, Trait.MAY_SKIP_OUTPUTS)
            arguments = [MakeArgument("blob", name), MakeArgument("is_optional", is_optional)]
            logger = proto.OperatorDef(
                type="LogWrite", name=INSERTED_OPERATOR_NAME, input=[WRITE_LOG_BLOB, name], arg=arguments
            )
            net.op.insert(index + 1, logger)


def find_last_writers(write_times: Mapping[str, VectorClock | None]) -> list[str]:
    """Return the nodes whose write of one blob no other write happens after. A time of None is unknown."""

    def happens_before(node: str, other: str) -> bool:
        own_count = (write_times[node] or {}).get(node, math.inf)
        return own_count <= (write_times[other] or {}).get(node, 0)

    return [
        node for node in write_times if not any(happens_before(node, other) for other in write_times if other != node)
    ]
