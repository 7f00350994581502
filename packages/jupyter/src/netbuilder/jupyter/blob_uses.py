"""Which blobs a program may read before it overwrites them."""

from collections.abc import Iterable, Iterator

from netbuilder.extend.program_ir import is_loop_step
from netbuilder.printer import NetOutline, Outline, StepOutline, walk_outline


def find_exposed_reads(parts: Iterable[StepOutline | NetOutline]) -> set[str]:
    """Return the upward-exposed reads of a sequence of `parts`."""
    exposed_blobs: set[str] = set()
    written_blobs: set[str] = set()
    for part in _inline_unconditional_steps(parts):
        if isinstance(part, StepOutline):
            exposed_blobs |= _find_step_reads(part) - written_blobs
            continue
        for op in part.ops:
            exposed_blobs |= set(op.inputs) - written_blobs
            if not op.nets:
                written_blobs.update(op.outputs)
    return exposed_blobs


def find_loop_carried_blobs(outline: Outline) -> set[str]:
    """Return the blobs whose value at the start of an iteration some loop may read."""
    blobs: set[str] = set()
    for part in (part for root in outline.parts for part in walk_outline(root)):
        if isinstance(part, NetOutline):
            blobs.update(name for op in part.ops if op.type == "While" for name in op.inputs)
        elif is_loop_step(part.proto):
            blobs |= _find_step_reads(part)
    return blobs


def _find_step_reads(step: StepOutline) -> set[str]:
    return find_exposed_reads([*step.reporters, *step.children])


def _inline_unconditional_steps(parts: Iterable[StepOutline | NetOutline]) -> Iterator[StepOutline | NetOutline]:
    for part in parts:
        if isinstance(part, StepOutline) and not (part.stop_blob or part.is_parallel or part.reporters):
            yield from _inline_unconditional_steps(part.children)
        else:
            yield part
