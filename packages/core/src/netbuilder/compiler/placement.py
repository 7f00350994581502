"""Device placement: which operators a back end leaves to the host."""

import enum
from collections.abc import Iterable
from typing import Any

from netbuilder import proto
from netbuilder.program_ir.structured import Call
from netbuilder.values import get_parts


class Placement(enum.Enum):
    """The operators that a region may contain."""

    HOST = enum.auto()  # all: the back end is for the CPU, and device options are irrelevant
    ALL = enum.auto()  # all but those that are placed on the CPU
    PLACED = enum.auto()  # those that are placed on the device, and the scalar operators between them

    def get_fallback_reason(self, call: Call, values: Iterable[Any]) -> str:
        """Return why `call`, which reads and writes `values`, runs on the host, or "" if it does not."""
        if self is Placement.HOST:
            return ""
        if call.device:
            device_type, _ = call.device
            return "it is placed on the CPU" if device_type == proto.CPU else ""
        if self is Placement.PLACED and not all(map(_has_one_element, values)):
            return "it is not placed on the GPU"
        return ""


def _has_one_element(value: Any) -> bool:
    sizes = (size for part in get_parts(value) for size in getattr(part, "shape", ()))
    return all(isinstance(size, int) and size == 1 for size in sizes)
