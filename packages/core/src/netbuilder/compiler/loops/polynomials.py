"""Polynomials with integer coefficients, whose symbols are int64 values."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from netbuilder.tensor_ir import Node

Monomial: TypeAlias = tuple[Node, ...]  # its symbols, in the order of their serial numbers


class Polynomial:
    """An immutable sum of monomials. Its arithmetic is exact, whereas that of the values wraps around."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}

    @classmethod
    def from_constant(cls, constant: int) -> "Polynomial":
        return cls({(): constant})

    @classmethod
    def from_symbol(cls, symbol: Node) -> "Polynomial":
        return cls({(symbol,): 1})

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    @property
    def is_constant(self) -> bool:
        return self.degree == 0

    @property
    def symbols(self) -> list[Node]:
        return list(dict.fromkeys(symbol for monomial in self.terms for symbol in monomial))

    def get_coefficient(self, symbol: Node) -> "Polynomial | None":
        """Return the factor of `symbol`, or None if the polynomial is not linear in it."""
        terms = {}
        for monomial, coefficient in self.terms.items():
            if monomial.count(symbol) > 1:
                return None
            if symbol in monomial:
                terms[tuple(other for other in monomial if other is not symbol)] = coefficient
        return Polynomial(terms)

    def substitute(self, symbol: Node, replacement: "Polynomial") -> "Polynomial":
        result = Polynomial({monomial: factor for monomial, factor in self.terms.items() if symbol not in monomial})
        for monomial, coefficient in self.terms.items():
            if symbol in monomial:
                term = Polynomial({tuple(other for other in monomial if other is not symbol): coefficient})
                for _ in range(monomial.count(symbol)):
                    term *= replacement
                result += term
        return result

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        return _sum_terms([*self.terms.items(), *_to_polynomial(other).terms.items()])

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + -other

    def __neg__(self) -> "Polynomial":
        return Polynomial({monomial: -coefficient for monomial, coefficient in self.terms.items()})

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        return _sum_terms(
            (tuple(sorted(left + right, key=lambda symbol: symbol.serial)), left_coefficient * right_coefficient)
            for left, left_coefficient in self.terms.items()
            for right, right_coefficient in _to_polynomial(other).terms.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        terms = ("*".join(map(repr, (coefficient, *monomial))) for monomial, coefficient in self.terms.items())
        return " + ".join(terms) or "0"


def _to_polynomial(value: Polynomial | int) -> Polynomial:
    return Polynomial.from_constant(value) if isinstance(value, int) else value


def _sum_terms(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    return Polynomial(total)
