"""Assertions and logging."""

import itertools

import numpy as np

from netbuilder.primitives import Array, require
from netbuilder.values import get_value_type

from ..checks import check_positive
from ..context import RunContext
from ..definition import operator
from ..traits import Trait


@operator(outputs=0, traits=Trait.ASSERTS)
def Assert(condition: Array, *, error_msg: str = "") -> tuple[()]:
    """Raise an error with `error_msg` unless every element of `condition` is true."""
    require(condition.astype(bool), error_msg or "the assertion is false", AssertionError)
    return ()


def _append_to_log(run: RunContext, suffix: str, line: str) -> None:
    """Append `line` to the file that is named after the operator's first input."""
    path = run.path(run.inputs[0].replace("/", "_") + suffix)
    with path.open("a", encoding="utf-8") as file:
        file.write(line)


@operator(outputs=0, traits=Trait.PRINTS | Trait.LOGS)
def Print(x: Array, *, limit: int = 1000, every_n: int = 1, to_file: bool = False, run: RunContext) -> tuple[()]:
    """Print the name, dtype and shape of `x` and up to `limit` values, on every `every_n`-th call.

    `to_file` appends them to `<name>.log` in the workspace's root directory instead.
    """
    check_positive(every_n, "every_n")
    call_index = next(run.state(itertools.count))
    if call_index % every_n == 0:
        values = (item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in x.flat[:limit])
        line = f"{run.inputs[0]}: {get_value_type(x)} {', '.join(values)}\n"
        if to_file:
            _append_to_log(run, ".log", line)
        else:
            print(line, end="")
    return ()


@operator(outputs=(0, 1), gradient="none", traits=Trait.LOGS)
def Summarize(x: Array, *, to_file: bool = False, run: RunContext) -> Array:
    """Return the minimum, maximum, mean and sample standard deviation. `to_file` appends them to `<name>.summary`."""
    require(x.size > 0, lambda: f"cannot summarize an empty tensor of shape {list(x.shape)}")
    ddof = 1 if x.size > 1 else 0
    summary = np.array([x.min(), x.max(), x.mean(), x.std(ddof=ddof)], np.float32)
    if to_file:
        _append_to_log(run, ".summary", " ".join(f"{value:g}" for value in summary) + "\n")
    return summary
