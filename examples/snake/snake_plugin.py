"""A plugin for netbuilder: the activation Snake, which suits periodic data, as an operator and as a layer.

After `pip install examples/snake`, cells have `ops.Snake` and models have `model.LearntSnake`.
"""

import numpy as np

from netbuilder.hooks import hookimpl
from netbuilder.layers import ModelLayer
from netbuilder.operators import operator
from netbuilder.primitives import require


# Positional parameters are inputs, and keyword-only ones are arguments. The gradient, the compiled code and the
# export all come from this one function.
@operator()
def Snake(x, frequency, *, slope: float = 1.0):
    """`slope * x + sin(frequency * x)**2 / frequency`: a linear term plus a periodic one."""
    require(np.all(frequency != 0), "frequency must not contain zero")
    return slope * x + np.sin(frequency * x) ** 2 / frequency


class LearntSnake(ModelLayer):
    """Snake, with a trainable frequency for each feature, initialized to `frequency`."""

    def __init__(self, model, input_record, frequency=1.0, optimizer=None, name="snake", **kwargs):
        super().__init__(model, name, input_record, **kwargs)
        row_dtype = self.column(ranks=[1]).dtype  # raises unless each row is a vector
        initializer = ("ConstantFill", {"value": float(frequency)})
        self.frequency = self.create_param("frequency", row_dtype.shape, initializer, optimizer)
        self.output_schema = self.new_column(row_dtype)

    def add_ops(self, net):
        net.Snake([self.input_record(), self.frequency], self.output_schema())


# netbuilder finds this module through the entry point in pyproject.toml, and calls these.
@hookimpl
def netbuilder_operators():
    return [Snake]


@hookimpl
def netbuilder_layers():
    return [LearntSnake]
