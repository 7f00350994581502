"""Finding the recurrences that a vector can compute as a prefix scan, such as those of dynamic programming.

Such a variable goes through additions, and through only minima or only maxima. The scan is an estimate, which the back
end corrects until it is a fixed point of the recurrence, so overflow, rounding and NaN have their sequential results.
"""

import functools
from typing import NamedTuple

import numpy as np

from netbuilder.tensor_ir import Node, Primitive, primitives, topological_sort

from .nest import Access, Carried, Loop, Scan, list_operands
from .recurrences import VariableFlow, match_extremum
from .values import ValueGraph

_EXTREMA = (primitives.MINIMUM, primitives.MAXIMUM)
_IDENTITY_DIVISOR = 128  # so that the integer identities of all lanes can be added up


class _Form(NamedTuple):
    """The extremum of `old value + increment` and of `bound`. None omits a term."""

    increment: Node | None
    bound: Node | None


class _NoMatch(Exception):
    pass


def find_scans(values: ValueGraph, loop: Loop) -> None:
    """Fill `loop.scans` with the variables that the innermost `loop` reads, each after those that it depends on."""
    while True:
        flow = VariableFlow(loop)
        candidates = [
            carried
            for carried in flow.variables
            if flow.list_readers(carried) and flow.get_sources(carried.next) <= {carried}
        ]
        scan = next(filter(None, (_match_scan(values, loop, flow, carried) for carried in candidates)), None)
        if scan is None:
            return
        loop.scans.append(scan)


def _match_scan(values: ValueGraph, loop: Loop, flow: VariableFlow, carried: Carried) -> Scan | None:
    operands = set(topological_sort([carried.next]))
    loads = [item for item in loop.body if isinstance(item, Access) and not item.is_store and item.value in operands]
    loads += [scan.last_load for scan in loop.scans if scan.last_load and scan.carried.value in operands]
    last_load = max(loads, key=loop.body.index, default=None)
    earlier_statements = loop.body[: loop.body.index(last_load) + 1] if last_load else []
    if any(carried in flow.get_sources(value) for item in earlier_statements for value in list_operands(item)):
        return None
    if carried not in flow.get_sources(carried.next):
        return Scan(carried, last_load, None, None, None)

    dependents = {node for node in operands if carried in flow.get_sources(node)}
    combiners = set(filter(None, map(_get_extremum, dependents)))
    kind = carried.value.dtype.kind
    # The estimate of a sum of floats has other rounding errors in every lane, so its correction would be sequential.
    if len(combiners) > 1 or kind == "b" or (kind == "f" and not combiners):
        return None
    combiner = next(iter(combiners), primitives.MAXIMUM)
    try:
        form = _FormBuilder(values, carried, dependents, combiner).build_form(carried.next)
    except _NoMatch:
        return None
    return Scan(carried, last_load, combiner, *form)


def _get_extremum(value: Node) -> Primitive | None:
    return value.primitive if value.primitive in _EXTREMA else match_extremum(value)


class _FormBuilder:
    def __init__(self, values: ValueGraph, carried: Carried, dependents: set[Node], combiner: Primitive) -> None:
        self._values = values
        self._carried = carried
        self._dependents = dependents
        self._combiner = combiner
        self.build_form = functools.cache(self._build_uncached_form)

    def _build_uncached_form(self, value: Node) -> _Form:
        if value is self._carried.value:
            return _Form(self._values.create_constant(0, value.dtype), None)
        if value not in self._dependents:
            return _Form(None, value)
        if _get_extremum(value):
            return _Form(*map(self._combine_terms, *map(self.build_form, value.inputs[-2:])))
        if value.primitive is primitives.WHERE and value.inputs[0] not in self._dependents:
            select_term = functools.partial(self._select_term, value.inputs[0])
            return _Form(*map(select_term, *map(self.build_form, value.inputs[1:])))
        if value.primitive not in (primitives.ADD, primitives.SUBTRACT):
            raise _NoMatch
        dependent, addend = value.inputs
        if value.primitive is primitives.ADD and addend in self._dependents:
            dependent, addend = addend, dependent
        if addend in self._dependents:
            raise _NoMatch
        terms = self.build_form(dependent)
        return _Form(*(term and self._values.apply(value.primitive, term, addend) for term in terms))

    def _combine_terms(self, first: Node | None, second: Node | None) -> Node | None:
        return self._values.apply(self._combiner, first, second) if first and second else first or second

    def _select_term(self, condition: Node, if_true: Node | None, if_false: Node | None) -> Node | None:
        if if_true is None and if_false is None:
            return None
        dtype = self._carried.value.dtype
        is_minimum = self._combiner is primitives.MINIMUM
        if dtype.kind == "f":
            identity: float = np.inf if is_minimum else -np.inf
        elif dtype.kind == "i" and dtype.itemsize >= 4:
            identity = (np.iinfo(dtype).max if is_minimum else np.iinfo(dtype).min) // _IDENTITY_DIVISOR
        else:
            raise _NoMatch
        omitted = self._values.create_constant(identity, dtype)
        return self._values.select(condition, if_true or omitted, if_false or omitted)
