"""Index-set splitting, for indices that wrap around or are clamped, as in `np.roll` and `np.pad`.

Such an index is piecewise affine. The vector loop is split at run time into *segments* in which it is affine, so that
loads need no gather. The *slope* of an integer expression is its increment from one iteration to the next.
"""

from netbuilder.extend.compiler import (
    AffineIndex,
    Expression,
    IndexValue,
    IndirectIndex,
    KernelIR,
    Load,
    LoopVariable,
    Operation,
    Scalar,
)
from netbuilder.extend.tensor_ir import INT64, primitives

from ..llvm.expressions import Evaluator
from ..llvm.scope import Scope
from ..llvm.values import Int, to_value

_INT64_MIN = -(2**63)


class PiecewiseIndices:
    """The indirect indices of the loads of `kernel` that are piecewise affine in `variable`.

    Attributes:
        slopes: For each of them, its slope within a segment.
    """

    def __init__(self, kernel: KernelIR, variable: LoopVariable) -> None:
        self._variable = variable
        self._known_slopes: dict[Expression, int | None] = {}
        self._selections: list[Operation] = []  # the `where` operations at which a segment can end
        self.slopes: dict[Expression, int] = {}
        terms = [term for load in kernel.loads for index in load.indices for term, _ in index.terms]
        for term in terms:
            if isinstance(term, IndirectIndex) and (slope := self._get_slope(term.value)):
                self.slopes[term.value] = slope

    def emit_segment_length(self, scope: Scope, evaluator: Evaluator, max_length: Int) -> Int:
        """Return the length, from 1 to `max_length`, of the segment that starts at the point of `evaluator`."""
        ops = scope.ops
        length = max_length
        for selection in self._selections:
            condition, if_true, if_false = selection.operands
            assert isinstance(condition, Operation)
            value, limit = map(evaluator.evaluate, condition.operands)
            is_less = evaluator.evaluate(condition)
            # As unsigned numbers, these are the distances to `limit` and to an overflow.
            lengths = [ops.subtract(limit, value), ops.subtract(to_value(_INT64_MIN), value)]
            for number, branch in enumerate([if_true, if_false]):
                if self._get_slope(branch) != 1:
                    lengths[number] = to_value(1)
            length = scope.builder.call_integer_intrinsic("umin", length, ops.select(is_less, *lengths).name)
        return scope.builder.call_integer_intrinsic("umax", length, 1)

    def _get_slope(self, expression: Expression) -> int | None:
        """Return None if `expression` is not known to be piecewise affine."""
        if expression not in self._known_slopes:
            self._known_slopes[expression] = self._compute_slope(expression)
        return self._known_slopes[expression]

    def _compute_slope(self, expression: Expression) -> int | None:
        if isinstance(expression, Scalar):
            return 0
        if isinstance(expression, IndexValue):
            return self._compute_index_slope(expression.index)
        if isinstance(expression, Load):
            return 0 if all(self._is_uniform_index(index) for index in expression.indices) else None
        if not isinstance(expression, Operation):
            return None
        if all(self._is_uniform(operand) for operand in expression.operands):
            return 0
        if expression.node.dtype != INT64:
            return None
        if expression.node.primitive is primitives.WHERE:
            return self._compute_selection_slope(expression)
        if expression.node.primitive not in (primitives.ADD, primitives.SUBTRACT):
            return None
        left, right = map(self._get_slope, expression.operands)
        if left is None or right is None:
            return None
        slope = left + right if expression.node.primitive is primitives.ADD else left - right
        return slope or None  # a slope of 0 is reserved for values that are equal in all segments

    def _compute_selection_slope(self, selection: Operation) -> int | None:
        """Accept `where(value < limit, a, b)`. In a branch whose slope is not 1, segments have length 1."""
        condition, *branches = selection.operands
        if not (isinstance(condition, Operation) and condition.node.primitive is primitives.LESS):
            return None
        branch_slopes = list(map(self._get_slope, branches))
        if list(map(self._get_slope, condition.operands)) != [1, 0] or 1 not in branch_slopes:
            return None
        self._selections.append(selection)
        return 1

    def _compute_index_slope(self, index: AffineIndex) -> int | None:
        slopes = []
        for term, coefficient in index.terms:
            slope = self._get_slope(term.value) if isinstance(term, IndirectIndex) else int(term is self._variable)
            if slope is None:
                return None
            slopes.append(slope * coefficient)
        return (sum(slopes) or None) if any(slopes) else 0

    def _is_uniform(self, expression: Expression) -> bool:
        return self._get_slope(expression) == 0

    def _is_uniform_index(self, index: AffineIndex) -> bool:
        return self._compute_index_slope(index) == 0
