"""The pure values of a loop nest: scalar nodes of the tensor IR, which are simplified as they are created.

A value has no position. Its *depth* is the number of enclosing loops whose iterations can change it, and a back end
evaluates it at that depth. No value can trap, so this is safe under any predicate.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from netbuilder.tensor_ir import BOOL, INT64, DType, Graph, Node, Primitive, primitives

from .polynomials import Polynomial

_MAX_POLYNOMIAL_DEGREE = 2
_MAX_POLYNOMIAL_TERMS = 8
_MAX_COEFFICIENT = 1 << 32

OVERFLOW_OPERATIONS: dict[Primitive, Primitive] = {
    primitives.ADD_OVERFLOWS: primitives.ADD,
    primitives.SUBTRACT_OVERFLOWS: primitives.SUBTRACT,
    primitives.MULTIPLY_OVERFLOWS: primitives.MULTIPLY,
}
# The right operand for which an integer operation returns its left operand.
_RIGHT_IDENTITIES: dict[Primitive, int] = {
    primitives.ADD: 0,
    primitives.SUBTRACT: 0,
    primitives.MULTIPLY: 1,
    primitives.QUOTIENT: 1,
    primitives.LEFT_SHIFT: 0,
    primitives.RIGHT_SHIFT: 0,
}
_COMMUTATIVE_PRIMITIVES = (primitives.ADD, primitives.MULTIPLY, primitives.ADD_OVERFLOWS, primitives.MULTIPLY_OVERFLOWS)


def get_constant(value: Node) -> Any:
    """Return `value` as a Python number if it is a constant, or else None."""
    return value.params.value.item() if value.primitive is primitives.CONSTANT else None


def list_conjuncts(condition: Node) -> list[Node]:
    """Return the bool values whose conjunction is `condition`."""
    if condition.primitive is primitives.BITWISE_AND:
        return [conjunct for operand in condition.inputs for conjunct in list_conjuncts(operand)]
    return [] if get_constant(condition) else [condition]


class ValueGraph:
    """Creates values. Equal operations on equal operands are one node."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.depths: dict[Node, int] = {}
        self._polynomials: dict[Node, Polynomial] = {}
        self.true = self.create_constant(True, BOOL)
        self.false = self.create_constant(False, BOOL)

    def create_constant(self, number: Any, dtype: DType = INT64) -> Node:
        value = self.graph.add_constant(np.asarray(number, dtype))
        self.depths[value] = 0
        return value

    def create_leaf(self, dtype: DType, depth: int) -> Node:
        """Return a new value that a statement, a loop or the frame defines."""
        value = self.graph.add_input(dtype, ())
        self.depths[value] = depth
        return value

    def apply(self, primitive: Primitive, *operands: Node | float, dtype: DType | None = None) -> Node:
        """Return the value of an elementwise `primitive`. A Python number takes the dtype of the last other operand."""
        operand_dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Node))
        inputs = [item if isinstance(item, Node) else self.create_constant(item, operand_dtype) for item in operands]
        if dtype is None:
            dtype = primitive.infer_dtype(inputs, None)
        assert dtype is not None, f"{primitive} requires a dtype"
        if primitive in _COMMUTATIVE_PRIMITIVES and inputs[0].primitive is primitives.CONSTANT:
            inputs.reverse()
        simplified = self._fold_constants(primitive, inputs, dtype) or self._simplify_operation(
            primitive, inputs, dtype
        )
        if simplified is not None:
            return simplified
        value = self.graph.add_node(primitive, inputs, dtype, ())
        if value not in self.depths:
            self.depths[value] = max(self.depths[operand] for operand in inputs)
        return value

    def cast(self, value: Node, dtype: DType) -> Node:
        return self.apply(primitives.CAST, value, dtype=dtype)

    def select(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        return self.apply(primitives.WHERE, condition, if_true, if_false)

    def invert(self, condition: Node) -> Node:
        return self.apply(primitives.INVERT, condition)

    def conjoin(self, conditions: Iterable[Node]) -> Node:
        result = self.true
        for conjunct in dict.fromkeys(conjunct for condition in conditions for conjunct in list_conjuncts(condition)):
            result = self.apply(primitives.BITWISE_AND, result, conjunct)
        return result

    def disjoin(self, conditions: Iterable[Node]) -> Node:
        result = self.false
        for condition in conditions:
            result = self.apply(primitives.BITWISE_OR, result, condition)
        return result

    def substitute(self, value: Node, replacements: dict[Node, Node]) -> Node:
        """Return `value` with the keys of `replacements` replaced. Adds the intermediate results to `replacements`."""
        pending = [value]
        while pending:
            node = pending[-1]
            missing = [] if node in replacements else [item for item in node.inputs if item not in replacements]
            if missing:
                pending += missing
                continue
            pending.pop()
            if node not in replacements:
                operands = tuple(replacements[operand] for operand in node.inputs)
                is_unchanged = operands == node.inputs
                replacements[node] = node if is_unchanged else self.apply(node.primitive, *operands, dtype=node.dtype)
        return replacements[value]

    # Polynomials

    def to_polynomial(self, value: Node) -> Polynomial:
        """Return a polynomial that is congruent to the int64 `value` modulo 2**64."""
        if value not in self._polynomials:
            polynomial = self._expand_operation(value)
            is_too_complex = polynomial is None or not (polynomial.is_constant or _is_simple(polynomial))
            self._polynomials[value] = Polynomial.from_symbol(value) if is_too_complex else polynomial  # type: ignore[assignment]
        return self._polynomials[value]

    def from_polynomial(self, polynomial: Polynomial) -> Node:
        """Return the value of `polynomial`, with the terms of lower depth added first, so that they can be hoisted."""
        result = self.create_constant(_wrap_integer(polynomial.constant))
        monomials = [sorted(monomial, key=self.depths.__getitem__) for monomial in polynomial.terms if monomial]
        coefficients = [coefficient for monomial, coefficient in polynomial.terms.items() if monomial]
        terms = zip(monomials, coefficients, strict=True)
        for symbols, coefficient in sorted(terms, key=lambda term: (self.depths[term[0][-1]], term[0][-1].serial)):
            term = self.create_constant(_wrap_integer(coefficient))
            for symbol in symbols:
                term = self.apply(primitives.MULTIPLY, term, symbol)
            result = self.apply(primitives.ADD, result, term)
        return result

    def get_polynomial_depth(self, polynomial: Polynomial) -> int:
        return max((self.depths[symbol] for symbol in polynomial.symbols), default=0)

    def _expand_operation(self, value: Node) -> Polynomial | None:
        primitive = value.primitive
        if primitive is primitives.CONSTANT:
            return Polynomial.from_constant(get_constant(value))
        if primitive is primitives.NEGATIVE:
            return -self.to_polynomial(value.inputs[0])
        if primitive not in (primitives.ADD, primitives.SUBTRACT, primitives.MULTIPLY):
            return None
        left, right = map(self.to_polynomial, value.inputs)
        if primitive is primitives.MULTIPLY:
            return left * right
        return left + right if primitive is primitives.ADD else left - right

    # Simplification

    def _fold_constants(self, primitive: Primitive, inputs: list[Node], dtype: DType) -> Node | None:
        """Fold operations on integers and bools. The back end decides how floats are rounded and converted."""
        if not all(operand.primitive is primitives.CONSTANT and operand.dtype.kind != "f" for operand in inputs):
            return None
        node = Node(primitive, tuple(inputs), dtype, (), None, -1)
        with np.errstate(all="ignore"):
            return self.create_constant(primitive.evaluate(node, (), [item.params.value for item in inputs]), dtype)

    def _simplify_operation(self, primitive: Primitive, inputs: list[Node], dtype: DType) -> Node | None:
        first = inputs[0]
        if primitive in (primitives.CAST, primitives.COPY):
            return first if first.dtype == dtype else None
        if primitive is primitives.WHERE:
            return self._simplify_selection(*inputs)
        if primitive is primitives.INVERT:
            return first.inputs[0] if first.primitive is primitives.INVERT else None
        if first.dtype == BOOL and primitive in (primitives.BITWISE_AND, primitives.BITWISE_OR):
            return self._simplify_logic(primitive, *inputs)
        if primitive is primitives.NOT_EQUAL and inputs[-1] is self.false:
            return first
        if first.dtype.kind not in "iu":
            return None
        constant = get_constant(inputs[-1])
        if constant is None:
            return None
        if constant == _RIGHT_IDENTITIES.get(OVERFLOW_OPERATIONS.get(primitive, primitive)):
            return self.false if primitive in OVERFLOW_OPERATIONS else first
        is_cast_of_bool = first.primitive is primitives.CAST and first.inputs[0].dtype == BOOL
        if is_cast_of_bool and constant == 0 and primitive in (primitives.EQUAL, primitives.NOT_EQUAL):
            return self.invert(first.inputs[0]) if primitive is primitives.EQUAL else first.inputs[0]
        return None

    def _simplify_selection(self, condition: Node, if_true: Node, if_false: Node) -> Node | None:
        if if_true is if_false or condition is self.true:
            return if_true
        if condition is self.false:
            return if_false
        if condition.primitive is primitives.INVERT:
            return self.select(condition.inputs[0], if_false, if_true)
        if if_true in (condition, self.true) and if_false is self.false:
            return condition
        if if_false is condition:
            return self.conjoin([condition, if_true])
        if if_true is condition:
            return self.disjoin([condition, if_false])
        return None

    def _simplify_logic(self, primitive: Primitive, left: Node, right: Node) -> Node | None:
        identity, absorbing = (
            (self.true, self.false) if primitive is primitives.BITWISE_AND else (self.false, self.true)
        )
        if absorbing in (left, right):
            return absorbing
        if right is identity or left is right:
            return left
        if left is identity:
            return right
        is_complement = any(
            a.primitive is primitives.INVERT and a.inputs[0] is b for a, b in [(left, right), (right, left)]
        )
        return absorbing if is_complement else None


def _is_simple(polynomial: Polynomial) -> bool:
    terms: Mapping[Any, int] = polynomial.terms
    has_small_coefficients = all(abs(factor) <= _MAX_COEFFICIENT for monomial, factor in terms.items() if monomial)
    return (
        has_small_coefficients and len(terms) <= _MAX_POLYNOMIAL_TERMS and polynomial.degree <= _MAX_POLYNOMIAL_DEGREE
    )


def _wrap_integer(integer: int) -> int:
    return (integer + (1 << 63)) % (1 << 64) - (1 << 63)
