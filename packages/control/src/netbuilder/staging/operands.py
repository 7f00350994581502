"""The operands of a host call."""

from .interface.recipes import Operand
from .object_model import StagedValue


class Operands:
    """The run-time values that the recipes of one host call take from the inputs of its operator."""

    def __init__(self, is_read_only: bool, pins_arrays: bool = True) -> None:
        self.is_read_only = is_read_only  # the call neither keeps nor changes a container
        self.pins_arrays = pins_arrays
        self.values: list[StagedValue] = []
        self.reaches_objects = False  # an argument leads to objects whose entries must be written back first

    def add_value(self, value: StagedValue) -> Operand:
        if not any(value is other for other in self.values):
            self.values.append(value)
        index = next(index for index, other in enumerate(self.values) if other is value)
        is_foreign = value.is_foreign or value.is_exported or not self.pins_arrays
        value.is_exported |= not self.is_read_only
        return Operand(index, is_foreign)
