"""The traversal through which a back end renders the expressions of the kernel IR."""

import abc
from typing import Generic, TypeVar

from .kernel_ir import AffineIndex, Expression, IndexValue, Load, Operation, Scalar

ValueT = TypeVar("ValueT")


class ExpressionEvaluator(abc.ABC, Generic[ValueT]):
    """Emits each expression once, for one point of a domain. `ValueT` is an operand in the back end's code."""

    def __init__(self) -> None:
        self._values: dict[Expression, ValueT] = {}

    def define(self, expression: Expression, value: ValueT) -> None:
        self._values[expression] = value

    def evaluate(self, expression: Expression) -> ValueT:
        if expression not in self._values:
            self._values[expression] = self._emit_expression(expression)
        return self._values[expression]

    def _emit_expression(self, expression: Expression) -> ValueT:
        if isinstance(expression, Scalar):
            return self.emit_scalar(expression)
        if isinstance(expression, IndexValue):
            return self.emit_index_value(expression.index)
        if isinstance(expression, Load):
            return self.emit_load(expression)
        assert isinstance(expression, Operation), "the rule of the kernel must define its result"
        return self.emit_operation(expression, [self.evaluate(operand) for operand in expression.operands])

    @abc.abstractmethod
    def emit_scalar(self, scalar: Scalar) -> ValueT: ...

    @abc.abstractmethod
    def emit_index_value(self, index: AffineIndex) -> ValueT: ...

    @abc.abstractmethod
    def emit_load(self, load: Load) -> ValueT: ...

    @abc.abstractmethod
    def emit_operation(self, operation: Operation, operands: list[ValueT]) -> ValueT: ...
