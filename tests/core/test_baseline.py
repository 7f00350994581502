"""Loops that run as generated Python give the results and the errors of the instruction loop."""

import random

import numpy as np
import pytest
from python_comparison import assert_matches_python

from netbuilder import workspace
from netbuilder.runtime.baseline import tier

EXPRESSIONS = [
    *["n + i", "n * 3 - i", "n // (i + 1)", "-n % 7", "n / 4", "x * 0.5 + n", "(i % 5) ** 2", "2 ** (i % 4 - 1)"],
    *["v[i % 4]", "v[1:].sum()", "np.abs(v).max()", "len(v)", "float(v[0])", "int(x)", "i < n", "min(x, i)", "~i & 5"],
]
STATEMENTS = [
    *["n = int({}) % 1000", "x = ({}) / 2", "v[i % 4] = {}", "v = v * 0.5 + np.tanh({})", "v *= 0.5", "log.append(x)"],
    *["if ({}) > 3: continue", "if ({}) > 900: break", "for j in range(i % 3): n += j", "u = v.copy()", "x = v[2]"],
    *["for j in range(4):\n        if j > ({}): break\n        v[j] -= 1", "print(i)", "v[::2] += v[1::2]"],
]


@pytest.fixture(autouse=True)
def generated_functions(monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", "numpy")
    functions = []
    generate_function = tier.generate_function

    def generate_and_record(analysis):
        functions.append(generate_function(analysis))
        return functions[-1]

    monkeypatch.setattr(tier, "generate_function", generate_and_record)
    return functions


@pytest.mark.parametrize("seed", range(40))
def test_generated_loop_matches_python(seed, generated_functions):
    choose = random.Random(seed).choice
    body = "".join(f"    {choose(STATEMENTS).format(choose(EXPRESSIONS))}\n" for _ in range(6))
    outcome = assert_matches_python(f"n, x, v, log = 1, 0, np.arange(4.0), []\nfor i in range(40):\n{body}")
    assert generated_functions or outcome.namespace["i"] < 3


@pytest.mark.parametrize(
    ("statement", "error_type"),
    [("n = n * 2**20", OverflowError), ("y = v[i]", IndexError), ("y = k // (33 - i)", ZeroDivisionError)],
)
def test_error_in_later_iteration_has_its_line_and_leaves_current_values(notebook, statement, error_type):
    notebook.update(n=1, v=np.zeros(33), k=np.arange(2), log=[])
    with pytest.raises(error_type, match="line 4"):
        notebook.run(f"for i in range(50):\n    log.append(i)\n    if i >= 30:\n        {statement}")
    assert notebook["i"] == 33 and notebook["log"] == list(range(34))


def test_in_place_update_does_not_change_an_alias(notebook):
    workspace.FeedBlob("v", np.zeros(2))
    notebook.run("for i in range(30):\n    if i == 20:\n        before = ops.Alias(v)\n    v += 1")
    assert notebook["before"].tolist() == [20, 20] and notebook["v"].tolist() == [30, 30]


def test_running_loop_reads_fed_value(notebook):
    workspace.FeedBlob("limit", np.inf)
    run = workspace.current().start(notebook.build("n = 0\nwhile n < limit:\n    n += 1"))
    while (workspace.current().peek("n", required=False) or 0) < 1000:
        pass
    workspace.FeedBlob("limit", 0.0)
    assert run.wait(30) and notebook["n"] >= 1000
