"""Random nests of scalar loops over arrays: with dependences, reductions, early exits and failing guards.

All numbers are small integers or halves, so that a sum is exact in any order.
"""

import random

import numpy as np

_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
_SCALARS = ["s", "t", "u"]


class LoopGenerator:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._size = self._random.choice([9, 17, 33, 40, 67, 130])
        self._indices = []
        self._lines = []
        self._names = iter("ijklmnpqrvwz")
        self._dtype = self._random.choice([np.int64, np.float64, np.float64, np.int32, np.float32])

    def create_variables(self):
        rng = np.random.default_rng(self._random.getrandbits(32))
        size = self._size
        padded_size = size + self._random.choice([0, 2, 2, 2])
        variables = {name: rng.integers(-9, 10, padded_size).astype(self._dtype) for name in ("a", "b", "c")}
        variables |= {name: rng.integers(-9, 10, (padded_size,) * 2).astype(self._dtype) for name in ("A", "B")}
        variables["flags"] = rng.random(padded_size) < 0.5
        variables["order"] = rng.integers(-2, size, padded_size).astype(self._random.choice([np.int64, np.int32]))
        if self._random.random() < 0.15:
            variables["order"][rng.integers(size)] = 1000
        return variables | {"size": size, "offset": np.int64(self._random.choice([0, 1, 2, -1]))}

    def generate_source(self):
        for name in _SCALARS:
            self._emit(0, f"{name} = {self._choose('0', '0.0', '1', 'a[0]')}")
        self._emit(0, "count = 0")
        self._emit_loop(0)
        return "\n".join(self._lines)

    def _choose(self, *options):
        return self._random.choice(options)

    def _emit(self, indent, line):
        self._lines.append("    " * indent + line)

    def _generate_index(self):
        index = self._choose(*self._indices, self._indices[-1])
        if self._random.random() < 0.6:
            return index
        return self._choose(
            f"{index} - 1", f"{index} + 1", f"{index} + offset", f"size - 1 - {index}", f"order[{index}]",
            f"({index} + 3) % size", f"{index} // 2", "0", "-1", "offset",
        )  # fmt: skip

    def _generate_element(self, vectors="abc", matrices="AB"):
        if self._random.random() < 0.5:
            return f"{self._choose(*vectors)}[{self._generate_index()}]"
        return f"{self._choose(*matrices)}[{self._generate_index()}, {self._generate_index()}]"

    def _generate_slice(self, bounds, matrices="AB"):
        index = self._generate_index()
        matrix = self._choose(*matrices)
        return self._choose(f"{matrix}[{index}, {bounds}]", f"{matrix}[{bounds}, {index}]", f"b[{bounds}]")

    def _generate_bounds(self):
        index = self._choose(*self._indices)
        return self._choose(":", f":{index}", f"{index} + 1:", f"{index}:{index} + 3", "1:4", "::2")

    def _generate_expression(self, depth=2):
        kind = self._random.random()
        if depth == 0 or kind < 0.35:
            leaves = [self._generate_element(), self._generate_element("bc", "B"), self._choose(*self._indices), "2"]
            return self._choose(*leaves, *leaves[1:2] * 2, *(_SCALARS if kind < 0.05 else []))
        left, right = self._generate_expression(depth - 1), self._generate_expression(depth - 1)
        if kind < 0.45:
            bounds = self._generate_bounds()
            vector = self._generate_slice(bounds, "B")
            return self._choose(f"{vector}.sum()", f"({vector} @ {self._generate_slice(bounds, 'B')})")
        return self._choose(
            f"({left} + {right})", f"({left} - {right})", f"max({left}, {right})", f"min({left}, {right})",
            f"abs({left})", f"({left} if {self._generate_condition()} else {right})",
        )  # fmt: skip

    def _generate_condition(self):
        index = self._choose(*self._indices)
        comparison = self._choose(*_COMPARISONS)
        return self._choose(
            f"flags[{index}]", f"{index} {comparison} {self._choose(*self._indices, '1', '5', 'size - 2')}",
            f"{self._generate_element('bc', 'B')} {comparison} 1", f"{index} % 3 == 0 and flags[{index}]",
        )  # fmt: skip

    def _emit_loop(self, indent):
        name = next(self._names)
        outer = self._choose(*self._indices) if self._indices else "size"
        if not self._indices and self._random.random() < 0.15:
            self._emit(indent, f"{name} = -1")
            self._emit(indent, f"while {name} < size - 1 and abs(b[{name}] + c[{name}]) < {self._choose(15, 19)}:")
            self._emit(indent + 1, f"{name} += 1")
        elif self._indices and self._random.random() < 0.2:
            self._emit(indent, f"{name} = {self._choose('0', outer + ' % 4')}")
            self._emit(indent, f"while {name} < {self._choose('5', outer, f'abs(order[{outer}]) % 7')}:")
            self._emit(indent + 1, f"{name} += {self._choose(1, 1, 2)}")
        else:
            bounds = ["size", "size", "1, size - 1", "size - 1, -1, -1", "0, size, 2", outer, "3"]
            self._emit(indent, f"for {name} in range({self._choose(*bounds[: 7 if self._indices else 5])}):")
        self._indices.append(name)
        self._emit_statements(indent + 1)
        self._indices.pop()

    def _emit_statements(self, indent):
        for _ in range(self._choose(1, 1, 2, 3)):
            kind = self._random.random()
            has_room = len(self._lines) < 14
            if kind < 0.25 and has_room and len(self._indices) < (3 if self._size < 35 else 2):
                self._emit_loop(indent)
            elif kind < 0.42 and has_room:
                self._emit_branch(indent)
            elif kind > 0.85:
                self._emit_recurrence(indent)
            else:
                self._emit_assignment(indent)

    def _emit_branch(self, indent):
        self._emit(indent, f"if {self._generate_condition()}:")
        if self._random.random() < 0.25:
            self._emit(indent + 1, self._choose("continue", "break"))
            return
        self._emit_statements(indent + 1)
        if self._random.random() < 0.4:
            self._emit(indent, "else:")
            self._emit_statements(indent + 1)

    def _emit_recurrence(self, indent):
        """Assign a variable or an element that the next iteration reads."""
        index = self._indices[-1]
        scalar = self._choose(*_SCALARS)
        previous = self._choose(scalar, f"a[{index} - 1]")
        first, second = self._generate_element("bc", "B"), self._generate_element("bc", "B")
        extremum = self._choose("min", "max")
        value = self._choose(
            first, f"{previous} + {first}", f"{extremum}({previous}, {first})",
            f"{extremum}({first}, {previous} - {second})", f"{extremum}({previous} + 1, {first}, {second}) + 1",
            f"{first} if flags[{index}] else {extremum}({previous}, {second})",
        )  # fmt: skip
        self._emit(
            indent, f"a[{index}] = {scalar}; {scalar} = {value}" if previous == scalar else f"a[{index}] = {value}"
        )

    def _emit_assignment(self, indent):
        value = self._generate_expression()
        scalar = self._choose(*_SCALARS)
        own_element = (
            f"A[{self._indices[0]}, {self._indices[-1]}]" if len(self._indices) > 1 else f"a[{self._indices[0]}]"
        )
        bounds = self._generate_bounds()
        independent_value = self._generate_element("bc", "B")
        line = self._choose(
            f"{own_element} = {value}", f"{own_element} += {independent_value}",
            f"{self._generate_element('a', 'A')} = min(max({value}, -99), 99)",
            f"{self._generate_element('a', 'A')} += {independent_value}",
            f"{scalar} += {independent_value}", f"{scalar} = {independent_value}", f"{scalar} = max({scalar}, {value})",
            f"{scalar} = 0.0", f"last = {value}", "count += 1", f"count += {self._indices[-1]}",
            f"A[{self._indices[0]}, {bounds}] {self._choose('=', '+=')} {self._generate_slice(bounds, 'BB')}",
            f"row = {self._generate_slice(bounds, 'B')} + 1; {scalar} += row.sum()",
            f"A[{self._indices[0]}, {bounds}] = {self._generate_slice(bounds, 'A')}",
        )  # fmt: skip
        self._emit(indent, line)
