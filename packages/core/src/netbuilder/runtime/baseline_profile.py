"""The time of the operators that the baseline tier runs inline, found by sampling the lines of its functions."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import FrameType

from netbuilder.program_ir.cfg import Apply, ControlFlowGraph
from netbuilder.program_ir.structured import Call

from .baseline.generator import LoopFunction, get_operator_pcs

_Code = tuple[LoopFunction, ControlFlowGraph]


class BaselineProfile:
    def __init__(self) -> None:
        self._seconds: dict[_Code, float] = defaultdict(float)
        self._sample_counts: dict[_Code, Counter[int | None]] = defaultdict(Counter)  # by pc; None between operators
        self._active_code: dict[int, _Code] = {}  # by thread id

    def enter_function(self, function: LoopFunction, cfg: ControlFlowGraph) -> None:
        self._active_code[threading.get_ident()] = function, cfg

    def exit_function(self, seconds: float) -> None:
        """Record `seconds`, which excludes the function's calls of the interpreter."""
        self._seconds[self._active_code.pop(threading.get_ident())] += seconds

    def take_sample(self) -> None:
        for thread_id, (function, cfg) in self._active_code.copy().items():
            if line_number := _find_inline_line(sys._current_frames().get(thread_id), function):
                self._sample_counts[function, cfg][get_operator_pcs(function).get(line_number)] += 1

    def iter_operator_times(self) -> Iterator[tuple[Call, float]]:
        """Yield operators with their seconds. Time that no sample attributes to one is divided evenly."""
        for (function, cfg), seconds in self._seconds.copy().items():
            counts = dict.copy(self._sample_counts.get((function, cfg), {})) or {None: 1}
            seconds_per_sample = seconds / sum(counts.values())
            pcs = set(get_operator_pcs(function).values())
            for pc in pcs:
                instruction = cfg.instructions[pc]
                assert isinstance(instruction, Apply)
                yield instruction.call, (counts.get(pc, 0) + counts.get(None, 0) / len(pcs)) * seconds_per_sample


def _find_inline_line(frame: FrameType | None, function: LoopFunction) -> int | None:
    """Return the current line of `function` in the stack of `frame`, or None if it has called the interpreter."""
    while frame and frame.f_code.co_name != "execute_operator":
        if frame.f_code is function.__code__:
            return frame.f_lineno
        frame = frame.f_back
    return None
