"""Random programs of slice assignments, whose reads overlap their writes in every way."""

import random

import numpy as np

ARRAY_NAMES = ("a", "b", "c")
# Within a group, all slices of an axis have the same length. `t` is a loop variable from 0 to 2.
SLICE_GROUPS = {
    "whole": [":", ":", ":", "::-1"],
    "short": ["1:", ":-1"],
    "interior": ["1:-1", "1:-1", "2:", ":-2", "-2:0:-1"],
    "alternate": ["1::2", ":-1:2"],
    "edge": [":2", "1:3", "2:4"],
    "prefix": [":t", "1:t + 1", "t:2 * t"],
    "index": ["0", "1", "-1", "t", "t", "t + 1", "t - 1", "-t"],
}
GROUP_WEIGHTS = [4, 2, 4, 1, 1, 1, 4]


class SliceProgramGenerator:
    """`size` is the approximate number of elements of each array. No axis is shorter than 4."""

    def __init__(self, seed, size=300):
        self.random = random.Random(seed)
        self.rank = self.random.choice([1, 2, 2, 2, 3])
        length = max(round(size ** (1 / self.rank)), 6)
        self.is_square = self.random.random() < 0.5
        self.shape = [length + (0 if self.is_square else self.random.randint(-2, 3)) for _ in range(self.rank)]
        dtype = self.random.choice(["float64", "float64", "float32", "int64", "int32", "uint8"])
        values = np.random.default_rng(seed)
        self.inputs = {name: values.integers(0, 9, self.shape).astype(dtype) for name in (*ARRAY_NAMES, "w")}
        self.inputs["sizes"] = np.array(self.shape)
        self.groups = []
        self.key = None
        self.key_reuse_probability = self.random.choice([0, 0.7, 0.9])  # equal slices let more kernels merge
        self.temporaries = []  # each with the groups of its shape

    def generate_program(self):
        lines = []
        if self.random.random() < 0.3:
            key = ", ".join(f":sizes[{axis}]" for axis in range(self.rank))
            lines += [f"{name} = {name}[{key}].copy()" for name in (*ARRAY_NAMES, "w")]
        lines.append("for t in range(3):")
        lines += [f"    {self.generate_statement()}" for _ in range(self.random.randint(2, 9))]
        return "\n".join(lines)

    def generate_statement(self):
        if not self.groups or self.random.random() < 0.25:
            self.key = None
            self.groups = self.random.choices(list(SLICE_GROUPS), GROUP_WEIGHTS, k=self.rank)
        target = self.random.choice(ARRAY_NAMES)
        kind = self.random.random()
        if kind < 0.1:
            return f"{target} = {self.generate_whole_array(2)} + 0"
        if kind < 0.17:
            return f"{target} = np.zeros_like(w); {self.generate_slice(target)} = {self.generate_expression(2)}"
        if kind < 0.35:
            is_whole = self.random.random() < 0.5
            value = f"{self.generate_whole_array(2)} + 1" if is_whole else f"{self.generate_expression(2)} + 1"
            name = f"x{len(self.temporaries)}"
            self.temporaries.append((name, ["whole"] * self.rank if is_whole else self.groups))
            return f"{name} = {value}"
        operator = self.random.choice(["=", "=", "+=", "-="])
        return f"{self.generate_slice(target)} {operator} {self.generate_expression(2)}"

    def generate_slice(self, array):
        if self.key is None or self.random.random() > self.key_reuse_probability:
            self.key = ", ".join(self.random.choice(SLICE_GROUPS[group]) for group in self.groups)
        return f"{array}[{self.key}]"

    def list_temporaries(self, groups):
        return [name for name, temporary_groups in self.temporaries if temporary_groups == groups]

    def generate_whole_array(self, depth):
        kind = self.random.random()
        if not depth or kind < 0.5:
            return self.random.choice([*ARRAY_NAMES, "w", *self.list_temporaries(["whole"] * self.rank)])
        operand = self.generate_whole_array(depth - 1)
        axis = self.random.randrange(self.rank)
        if kind < 0.6:
            return f"np.roll({operand}, {self.random.choice(['1', '-1', '3', 't'])}, {axis})"
        if kind < 0.65 and self.is_square:
            return f"{operand}.T"
        if kind < 0.7:
            mode = self.random.choice(["constant", "edge", "wrap"])
            key = ", ".join(self.random.choice(["2:", "1:-1", ":-2"]) for _ in range(self.rank))
            return f"np.pad({operand}, 1, '{mode}')[{key}]"
        return f"({operand} {self.random.choice('+-')} {self.generate_whole_array(depth - 1)})"

    def generate_expression(self, depth):
        kind = self.random.random()
        if not depth or kind < 0.3:
            temporaries = self.list_temporaries(self.groups)
            if temporaries and self.random.random() < 0.4:
                return self.random.choice(temporaries)
            return self.generate_slice(self.generate_whole_array(2 if self.random.random() < 0.3 else 0))
        left, right = self.generate_expression(depth - 1), self.generate_expression(depth - 1)
        if kind < 0.4:
            return f"np.minimum({left}, {right})"
        if kind < 0.5 and self.groups[0] != "index":
            row_groups = self.groups[1:]
            key = ", ".join(["t", *(self.random.choice(SLICE_GROUPS[group]) for group in row_groups)])
            return f"({left} + {self.random.choice(ARRAY_NAMES)}[{key}])"
        if kind < 0.55:
            return f"({left} + {self.random.choice(ARRAY_NAMES)}.max())"
        return f"({left} {self.random.choice('+-')} {right})"
