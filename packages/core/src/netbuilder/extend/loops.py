"""Loop nests: the second versions of a region's counted loops, which a back end can render besides their blocks."""

from netbuilder.compiler.loops.nest import (
    MAX_SIZE_BITS,
    Access,
    Array,
    Carried,
    Check,
    FrameWord,
    Loop,
    LoopNest,
    LoopTarget,
    Scan,
    Statement,
    list_accesses,
    list_used_values,
)
from netbuilder.compiler.loops.versioning import version_loops

__all__ = [
    "MAX_SIZE_BITS",
    "Access",
    "Array",
    "Carried",
    "Check",
    "FrameWord",
    "Loop",
    "LoopNest",
    "LoopTarget",
    "Scan",
    "Statement",
    "list_accesses",
    "list_used_values",
    "version_loops",
]
