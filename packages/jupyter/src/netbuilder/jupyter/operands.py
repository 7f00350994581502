"""The inputs of the operator at which a run has paused or found a NaN, under the labels that the inspector shows."""

from contextlib import AbstractContextManager
from typing import Any

from netbuilder.extend.program_ir import demangle_name
from netbuilder.extend.runtime import PausePoint
from netbuilder.extend.values import to_host
from netbuilder.subscribe import NumericsError
from netbuilder.workspace import RunHandle

from .blob_values import BlobValues
from .debugging import DebugSettings


def read_operands(debugging: DebugSettings, event: PausePoint | NumericsError) -> dict[str, Any]:
    """Return the values of the inputs by label. One that is on a device is not transferred."""
    if isinstance(event, NumericsError):
        origin, values = event.origin, dict(event.inputs)
    else:
        call = event.instruction.call
        origin = call.origin
        slot_indices = zip(call.inputs, event.instruction.reads, strict=False)
        values = {demangle_name(name): event.slots[index].value for name, index in slot_indices}
    op = debugging.source_map.operators.get(origin or ())
    labels = debugging.formatter.label_inputs(op) if op else {}
    return {label: values[name] for name, label in labels.items() if name in values}


class ValuesWithOperands:
    """The values of `base`, and those of the operands, which may be temporaries."""

    def __init__(self, base: BlobValues, debugging: DebugSettings, run: RunHandle) -> None:
        self._base = base
        self._debugging = debugging
        self._run = run

    def get_value(self, name: str) -> Any:
        fault = self._debugging.fault
        for event in [fault] if fault else self._run.list_pause_points():
            operands = read_operands(self._debugging, event)
            if name in operands:
                return to_host(operands[name])
        return self._base.get_value(name)

    def hold(self) -> AbstractContextManager[None]:
        return self._base.hold()
