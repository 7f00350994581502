"""Renders the expressions of the kernel IR at one point."""

from collections.abc import Sequence

from netbuilder.extend.compiler import (
    AffineIndex,
    ExpressionEvaluator,
    IndexTerm,
    Indices,
    IndirectIndex,
    Load,
    LoopVariable,
    Operation,
    Scalar,
)

from .source import Point, Source
from .syntax import Int, add, format_bounds_test, format_type, multiply


class Evaluator(ExpressionEvaluator[str]):
    """Evaluates expressions with `variables` bound to `point`.

    It reuses the variables that it has emitted, so it must not be used after the scope of one of those has ended.
    """

    def __init__(self, source: Source, variables: Sequence[LoopVariable] = (), point: Point = ()) -> None:
        super().__init__()
        self.source = source
        self._bindings = dict(zip(variables, point, strict=True))

    def evaluate_indices(self, indices: Indices) -> Point:
        return tuple(map(self.evaluate_index, indices))

    def evaluate_index(self, index: AffineIndex) -> Int:
        terms = [multiply(self._evaluate_term(term), coefficient) for term, coefficient in index.terms]
        return add(index.constant, *terms)

    def _evaluate_term(self, term: IndexTerm) -> Int:
        if isinstance(term, LoopVariable):
            return self._bindings[term]
        return self.evaluate(term.value if isinstance(term, IndirectIndex) else term)

    def emit_scalar(self, scalar: Scalar) -> str:
        return self.source.get_scalar(scalar.node)

    def emit_index_value(self, index: AffineIndex) -> str:
        return self.source.declare(self.evaluate_index(index))

    def emit_operation(self, operation: Operation, operands: list[str]) -> str:
        node = operation.node
        text = self.source.element_rules[node.primitive](operands, node.inputs[-1].dtype, node.dtype)
        return self.source.declare(text, f"const {format_type(node.dtype)}")

    def emit_load(self, load: Load) -> str:
        """A kernel may run before the guard on an indirect index, so it tests one whose range is not known to fit."""
        source = self.source
        type_text = format_type(load.array.dtype)
        point = self.evaluate_indices(load.indices)
        bounds_tests = []
        for index, value, size in zip(load.indices, point, load.shape, strict=True):
            if index.is_indirect and not index.is_in_bounds(size):
                bounds_tests.append(format_bounds_test(value, source.count_elements((size,))))
        element = source.format_element(source.addresses[load.array], load.array.dtype, load.shape, point)
        if not bounds_tests:
            return source.declare(element, f"const {type_text}")
        result = source.declare(0, type_text)
        with source.emit_braces(f"if ({' && '.join(bounds_tests)})"):
            source.emit(f"{result} = {element};")
        return result
