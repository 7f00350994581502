"""Finding the variable of a cell from which one of netbuilder's objects has got a number."""

from typing import Any

from .object_model import StagedValue
from .session import Session


def find_float_variable(session: Session, number: Any) -> StagedValue | None:
    """Return the run-time value of a variable that still refers to the very object `number`, inside a loop or a branch.

    It equals `number` unless its blob is fed during the run, as by a slider.
    """
    variables = session.variables
    if variables is None or type(number) is not float or not session.emitter.regions:
        return None
    for name, item in list(variables.content.items()):
        source = item.source if isinstance(item, StagedValue) else None
        if item is number or (source and source.value is number):
            value = session.heap.load_entry(variables, name)
            if isinstance(value, StagedValue):
                if source:
                    source.guard_equality()
                return value
    return None
