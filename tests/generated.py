"""Random programs of staged Python. Their statements share subexpressions, as those of real programs do."""

import collections
import functools
import itertools
import os
import random

import numpy as np

SEEDS = range(int(os.environ.get("NETBUILDER_TEST_PROGRAMS", "10")))
VARIABLES = ["a", "b", "c", "x", "y", "u", "v"]
INPUTS = {"u": np.array([0.5, -2, 3.25, 1], np.float32), "v": np.array([3, -1, 0, 7])}


def repeat_expressions(generate):
    """Make a method of `ProgramGenerator` sometimes repeat an expression that it returned for the same depth."""

    @functools.wraps(generate)
    def generate_or_repeat(self, depth=2):
        earlier = self.expressions[generate, depth]
        if depth and earlier and self.random.random() < 0.3:
            return self.random.choice(earlier)
        earlier.append(generate(self, depth))
        return earlier[-1]

    return generate_or_repeat


class ProgramGenerator:
    """Generates a program over the integers a, b, c, the mixed numbers x, y, and the arrays u, v."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.statement_count = 0
        self.can_call = False
        self.expressions = collections.defaultdict(list)

    def choose_option(self, *options):
        """Return a random one of `options`, or its result if it is a function."""
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    @repeat_expressions
    def generate_integer(self, depth=2):
        if not depth:
            return self.choose_option("a", "b", "c", lambda: f"({self.random.randint(-9, 9)})")
        operand = lambda: self.generate_integer(depth - 1)  # noqa: E731
        return self.choose_option(
            operand,
            lambda: f"({operand()} {self.choose_option(*'+-*&|^')} {operand()})",
            lambda: f"({operand()} {self.choose_option('//', '%')} {self.choose_option(-7, -2, -1, 2, 3, 8)})",
            lambda: f"({operand()} {self.choose_option('//', '%')} ({operand()} or -3))",
            lambda: f"({operand()} if {self.generate_condition(depth - 1)} else {operand()})",
            lambda: f"{self.choose_option('abs', '-', '~', 'int')}({operand()})",
            lambda: f"{self.choose_option('min', 'max')}({operand()}, {operand()})",
            lambda: f"int(v[{operand()} % 4 - 4])",
            lambda: f"({self.generate_condition(depth - 1)}) * 2",
        )

    @repeat_expressions
    def generate_number(self, depth=2):
        if not depth:
            return self.choose_option("x", "y", "a", "0.5", "(-1.25)", "u[c % 4]")
        operand = lambda: self.generate_number(depth - 1)  # noqa: E731
        return self.choose_option(
            operand,
            lambda: f"({operand()} {self.choose_option('+', '-')} {operand()})",
            lambda: f"({operand()} {self.choose_option('//', '%')} {self.choose_option(-3, 2, 1.5, -0.75)})",
            lambda: f"({self.generate_integer(1)} / {self.choose_option(2, -4)})",
            lambda: f"({operand()} * {self.generate_integer(0)})",
            lambda: f"({operand()} {self.choose_option('and', 'or')} {operand()})",
        )

    def generate_condition(self, depth=1):
        def choose_operator():
            return self.choose_option("<", "<=", "==", "!=", ">")

        def generate_comparison():
            return f"{self.generate_integer(min(depth, 1))} {choose_operator()} {self.generate_integer(0)}"

        def generate_operand():
            return self.generate_condition(depth - 1)

        if not depth:
            return generate_comparison()
        return self.choose_option(
            generate_comparison,
            lambda: f"{generate_comparison()} {choose_operator()} {self.generate_integer(0)}",
            lambda: f"not ({generate_operand()})",
            lambda: f"({generate_operand()}) {self.choose_option('and', 'or')} ({generate_operand()})",
            lambda: f"bool(x {choose_operator()} {self.generate_integer(0)})",
        )

    def generate_simple_statement(self):
        integer, number = self.choose_option("a", "b", "c"), self.choose_option("x", "y")
        options = [
            f"{integer} = {self.generate_integer()} % 101 - 50",
            f"{integer} {self.choose_option('+=', '-=')} {self.generate_integer(1)} % 5",
            f"{number} = {self.generate_number()} % 32 - 16",
            f"{number} += {self.generate_number(1)} % 4",
            self.choose_option("a, b = b, a", "a, b, c = c, a, (a + b) % 97", "x, y = y, x", "x, y = y, a"),
            f"u[{self.generate_integer(1)} % 4] = {self.generate_number(1)} % 8",
            f"v[{self.generate_integer(0)} % 4] += {self.generate_integer(1)} % 7",
            f"u[{self.generate_integer(0)}:{self.generate_integer(0)}] {self.choose_option('=', '-=')} 0.25",
            "v[1:] = v[:-1]",
            f"arrays[{self.choose_option(0, 1)}] {self.choose_option('+=', '%=')} {self.choose_option(3, 5)}",
            f"for p in arrays: p -= {self.generate_integer(1)} % 3",
            f"held = [{integer}]; {integer} += 1; c = held[0]",
            f"{number} = {self.choose_option('u.sum()', 'v.max()', 'u[v > 0].sum()')} % 16",
        ]
        calls = ["a, x = helper(b, c, a, y, x, u, v)", "c, y = helper(a, 3, c, 1, x, arrays[0], v)"]
        if self.can_call:
            options += calls
        return self.choose_option(*options)

    def generate_block(self, depth, jumps):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.generate_statement(depth, jumps)]

    def generate_statement(self, depth, jumps):
        def generate_suite(header, inner_jumps=jumps, prologue=()):
            lines = [*prologue, *self.generate_block(depth - 1, inner_jumps)]
            if inner_jumps and header.startswith(("if", "el")) and self.random.random() < 0.4:
                lines.append(self.random.choice(inner_jumps))
            return [header, *("    " + line for line in lines)]

        self.statement_count += 1
        name, loop_jumps = f"i{self.statement_count}", sorted({*jumps, "break", "continue"})
        kind = self.random.choice(["simple", "if", "if", "for", "while", "unrolled"]) if depth else "simple"
        if kind == "simple":
            return [self.generate_simple_statement()]
        if kind == "if":
            lines = generate_suite(f"if {self.generate_condition()}:")
            if self.random.random() < 0.3:
                lines += generate_suite(f"elif {self.generate_condition()}:")
            if self.random.random() < 0.5:
                lines += generate_suite("else:")
            return lines
        if kind == "for":
            bounds = self.choose_option("3", "a % 4", "b % 3, 4", "2, -3, -2", "c % 5, -1, -1")
            lines = generate_suite(f"for {name} in range({bounds}):", loop_jumps, [f"b = (b + {name}) % 53"])
        elif kind == "while":
            lines = [
                f"{name} = 0",
                *generate_suite(
                    f"while {name} < 3 and ({self.generate_condition()} or {name} < 1):", loop_jumps, [f"{name} += 1"]
                ),
            ]
        else:
            lines = generate_suite(f"for {name} in (1, -2):", loop_jumps, [f"c = c % 41 + {name}"])
        if self.random.random() < 0.2:
            lines += ["else:", "    " + self.generate_simple_statement()]
        return lines

    def generate_program(self, iteration_count):
        helper = ["arrays = [u, v]", *self.generate_block(self.choose_option(1, 1, 2), ["return c, y"]), "return a, x"]
        self.can_call = True
        return "\n".join(
            [
                "def helper(a, b, c, x, y, u, v):",
                *("    " + line for line in helper),
                "a, b, c, x, y = 5, -8, 2, 1.5, 3",
                "arrays = [u, v]",
                f"for outer in range({iteration_count}):",
                *("    " + line for line in self.generate_block(3, ["break", "continue"]) + self.generate_block(1, [])),
            ]
        )


def generate_program(seed, iteration_count):
    """Return a program of medium length. Its floats are small multiples of a power of two, so results are exact."""
    candidates = (
        ProgramGenerator(f"{seed}.{attempt}").generate_program(iteration_count) for attempt in itertools.count()
    )
    return next(candidate for candidate in candidates if 1200 < len(candidate) < 2400)


class ArrayLoopGenerator:
    """Generates a loop that updates the matrices a and b and the vectors r and s, and only reads the matrices p and q.

    Each new expression is built on earlier ones and joins their pool. So loop invariants and other intermediates have
    readers in several statements, which exercises hoisting and buffer reuse. Every value is a small integer.
    """

    TEMPLATES = (
        ("vector", "{matrix}.sum(axis=0)"),
        ("vector", "{matrix}.max(axis=1)"),
        ("vector", "({vector} * 2)"),
        ("vector", "({vector} - {other_vector})"),
        ("vector", "np.cumsum({vector})"),
        ("vector", "({matrix} @ {vector} % 5)"),
        ("vector", "{vector}[::-1]"),
        ("vector", "{matrix}[step % 3]"),
        ("matrix", "({matrix} - {vector})"),
        ("matrix", "({matrix} + {vector}[:, None] * 3)"),
        ("matrix", "np.minimum({matrix}, {other_matrix}.T)"),
        ("matrix", "({matrix} @ {other_matrix} % 3)"),
        ("matrix", "({matrix} + 1)"),
    )

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pools = {"matrix": ["p", "q"], "vector": ["p.sum(axis=0)"]}
        size = self.random.choice([3, 9, 20])
        rng = np.random.default_rng(seed)
        self.inputs = {name: rng.integers(-3, 4, (size, size)).astype(float) for name in "abpq"}
        self.inputs.update({name: rng.integers(-3, 4, size).astype(float) for name in "rs"})

    def generate_expression(self):
        """Return a new expression, and whether it is a matrix or a vector."""
        kind, template = self.random.choice(self.TEMPLATES)
        operands = {}
        for operand_kind, pool in self.pools.items():
            short_expressions = [expression for expression in pool if len(expression) < 80]
            operands[operand_kind] = self.random.choice(short_expressions[-2:])
            operands[f"other_{operand_kind}"] = self.random.choice(short_expressions)
        self.pools[kind].append(template.format(**operands))
        return self.pools[kind][-1], kind

    def generate_statement(self):
        expression, kind = self.generate_expression()
        target = self.random.choice("ab" if kind == "matrix" else "rs")
        if self.random.random() < 0.15:
            self.pools[kind].append(f"({target} % 4)")
        update = self.random.choice(["{} += {}", "{} -= {}", "{0} = ({0} + {1}) % 13", "{}[1:] += {}[:-1]"])
        return update.format(target, expression)

    def generate_program(self):
        body = [self.generate_statement() for _ in range(self.random.randint(4, 8))]
        return "\n    ".join(["for step in range(4):", *body])
