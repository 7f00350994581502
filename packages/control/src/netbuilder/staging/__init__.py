"""Staged Python: Python code turned into a program that has the same results and the same side effects.

The `evaluator` walks the syntax tree on a model of Python's objects, the `heap`. What depends on run-time values goes
to the `emitter` as operators, by the rules in `overloads`, and the rest becomes `host_calls`. When the evaluator finds
that an earlier choice was wrong, it records another in `decisions`, and the `driver` stages the code again in a new
`session`. At run time, the `interface` connects the program's blobs to the real objects.

`netbuilder.control` exports the documented names. The names here are for plugins.
"""

from .cell import DEFAULT_CELL_NAME, CellPlan
from .emitter import make_operator
from .gradients import compute_gradients, map_leaves
from .hyperparameters import find_float_variable
from .interface.description import Connection
from .markers import runs_programs, takes_staged_objects
from .object_model import StagedValue
from .session import Session, get_active_session
from .statement_table import Statement

__all__ = [
    "DEFAULT_CELL_NAME",
    "CellPlan",
    "Connection",
    "Session",
    "StagedValue",
    "Statement",
    "compute_gradients",
    "find_float_variable",
    "get_active_session",
    "make_operator",
    "map_leaves",
    "runs_programs",
    "takes_staged_objects",
]
