"""The code that tests the capacity of buffers, and that moves arrays between them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from netbuilder.extend.tensor_ir import INT64, Node

from .kernel_writer import DeviceFunction, estimate_element_count
from .source import Source
from .stages import BufferRequirement

_MAX_SIZE = 10**18  # at which `saturating_multiply` saturates
_WORD_BYTES = 8


class Move(NamedTuple):
    """A copy of `array` between two addresses."""

    array: Node
    origin: str
    destination: str


def format_capacity_test(source: Source, requirements: Sequence[BufferRequirement], flag_offset: int) -> str:
    """Return a condition that is true if a buffer is too small, and that records the required sizes for the host.

    The word at `flag_offset` caches that the static requirements are met, until the host releases a buffer.
    """
    static_tests: dict[str, None] = {}  # ordered sets
    tests: dict[str, None] = {}
    for requirement in requirements:
        if requirement.static_bytes is not None:
            static_tests[f"lacks_capacity(f + {requirement.buffer}, {requirement.static_bytes})"] = None
            continue
        byte_count = str(requirement.dtype.itemsize)
        for size in source.get_sizes(requirement.shape):
            byte_count = f"saturating_multiply({byte_count}, {min(size, _MAX_SIZE) if isinstance(size, int) else size})"
        tests[f"lacks_capacity(f + {requirement.buffer}, {byte_count})"] = None
    if static_tests:
        flag = f"f[{flag_offset}]"
        tests[f"!({flag} = {flag} || !({' | '.join(static_tests)}))"] = None
    return " | ".join(tests)


def emit_moves(source: Source, moves: Sequence[Move]) -> DeviceFunction:
    """Copy whole words. Each thread loads before it stores, so `moves` can swap arrays."""
    word_counts = []
    for array, _, _ in moves:
        byte_count = f"{source.count_elements(array.shape)} * {array.dtype.itemsize}LL"
        word_counts.append(source.declare(f"({byte_count} + {_WORD_BYTES - 1}) / {_WORD_BYTES}"))
    max_count = source.declare(functools.reduce("maximum({}, {})".format, word_counts))
    with source.emit_grid_stride_loop(max_count) as index:
        words = []
        for move, count in zip(moves, word_counts, strict=True):
            words.append(source.declare(f"{index} < {count} ? {source.get_pointer(move.origin, INT64)}[{index}] : 0"))
        for move, count, word in zip(moves, word_counts, words, strict=True):
            source.emit(f"if ({index} < {count}) {source.get_pointer(move.destination, INT64)}[{index}] = {word};")
    max_bytes = max(estimate_element_count(move.array.shape) * move.array.dtype.itemsize for move in moves)
    return DeviceFunction.from_source(source, thread_count=max_bytes // _WORD_BYTES)
