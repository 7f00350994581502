"""Generated loops that swap, replace and update arrays of the notebook leave each array as CPython does."""

import random

import numpy as np
import pytest
from python_comparison import assert_matches_python

from netbuilder.control import build_cell

SETUP = "a, b, c, log = np.ones(2), np.arange(2.0), np.full(2, 3.0), []\noriginals = [a, b, c]\n---\n"
STATEMENTS = [
    *["X, Y = Y, X", "if i == 1: X, Y = Y, X", "X = Y", "X = X * 2", "X = Y + 1", "if i % 2: X = Y.copy()"],
    *["X += 1", "X[0] = Y[1]", "X *= Y[0] / 9", "log.append(X.tolist())", "total = X.sum()", "if i == 2: break"],
]


@pytest.mark.parametrize(("backend_name", "seeds"), [("numpy", range(80)), ("jit", range(200, 216))])
def test_generated_loops_match_python(monkeypatch, backend_name, seeds):
    monkeypatch.setenv("NETBUILDER_BACKEND", backend_name)
    for generator in map(random.Random, seeds):
        source = f"for i in range({generator.choice([1, 4, 12])}):"
        for _ in range(generator.randint(2, 5)):
            first, second = generator.sample("abc", 2)
            source += "\n    " + generator.choice(STATEMENTS).replace("X", first).replace("Y", second)
        assert_matches_python(SETUP + source)


@pytest.mark.parametrize(
    "body",
    [
        ["a, b = b, a", "a = b", "a += 1", "if i == 1: a, c = c, a", "c = c * 2"],
        ["a[0] = 3", "if i == 1: a, b = b, a", "b = c + 1", "a, c = c, a", "a = b", "if i % 2: a = b.copy()", "b += 1"],
    ],
)
def test_update_reaches_an_alias_that_depends_on_the_path(body):
    assert_matches_python(SETUP + "\n    ".join(["for i in range(5):", *body]))


def test_update_between_two_swaps_needs_no_host_call():
    source = "for i in range(3):\n    a, b = b, a\n    a += 1\n    a, b = b, a\n    b = a * b"
    assert_matches_python(SETUP + source)
    program = build_cell(source, {"a": np.ones(2), "b": np.ones(2)}).program
    assert not [op for net in program.Nets() for op in net.Proto().op if op.type == "PyHostCall"]
