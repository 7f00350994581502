"""Gradients through run-time loops and branches match finite differences, and are compiled."""

import copy
import os
import random
import textwrap

import numpy as np
import pytest
from cell_comparison import run_in_python

RNG = np.random.default_rng(0)
INPUTS = {"a": RNG.uniform(0.5, 1.5, 3), "m": 0.5 * RNG.normal(size=(3, 3)), "xs": RNG.normal(size=(6, 3))}

PROGRAMS = {
    "rnn": """
        h, y = np.zeros(3), 0
        for t in range(len(xs)):
            h = np.tanh(m @ h + a * xs[t])
            y += ((h - xs[t - 1]) ** 2).mean()
    """,
    "while with an exit that depends on data": """
        x = 1.0
        while abs(x * x - a.sum()) > 1e-9:
            x = 0.5 * (x + a.sum() / x)
        y = x * m.sum()
    """,
    "break, continue and else": """
        h = a.copy()
        for row in xs:
            h = np.sin(h @ m) + row
            if row[0] > 0.3:
                continue
            if h.sum() < -1.5:
                break
            h = h * a
        else:
            h = h * 3
        y = (h * h).sum()
    """,
    "branches": """
        y = 0.0
        for i in range(6):
            if xs[i, 0] > 0.2:
                z = a[i % 3] ** 2
            elif xs[i, 1] > 0:
                z = max(m[0, i % 3], a[0] - 1)
            else:
                z = 1
            y = y * 0.5 + (z if i % 2 else -z * a[1])
    """,
    "slices and items": """
        table = np.zeros((7, 3))
        table[0] = a
        for t in range(6):
            table[t + 1] = np.cos(table[t] @ m)
            table[t + 1, 1:] += table[t, :-1] * a[1:]
            table[t, np.array([0, 0])] = a[:2]
        y = (table**2).sum()
    """,
    "nested loops of varying length": """
        p, q, y = a[0], 1, 0
        for i in range(4):
            for j in range(i):
                p, q = q, np.tanh(p + q * m[i - 1, j])
            y += p * q
    """,
    "return from a loop": """
        def iterate_to_convergence(v):
            for step in range(20):
                new = np.tanh(m @ v) + 0.1 * a
                if np.abs(new - v).max() < 0.02:
                    return new
                v = new
            return v
        y = iterate_to_convergence(a).sum() + iterate_to_convergence(xs[0]).prod()
    """,
    "a list of states": """
        states = [a * 1]
        for x in xs:
            states.append(np.tanh(states[-1] @ m + x))
        y = (np.stack(states)[1:] * xs).sum()
    """,
    "a loop that never runs": """
        h = a * m[0]
        while h.sum() > 100:
            h = h * a
        y = (h * h).sum()
    """,
    "a float that a branch replaces with an integer": """
        scale, y = a[0] * 2, 0.0
        for i in range(4):
            if xs[i, 0] > 0.2:
                scale = 3
            product = scale * 2
            y += product * m[0, 0]
    """,
    "shapes that change": """
        v, y = a * m[1], 0
        for i in range(3):
            y += (v[v > 0.1] ** 2).sum()
            v = np.concatenate([v, np.sin(v[:1]) + a[i]])
    """,
}


def assert_gradients_match(notebook, source):
    """Compare the gradients of `y` with central differences, along one random direction for each of `a` and `m`."""
    source = textwrap.dedent(source)
    notebook.update(INPUTS)
    notebook.run(source + "\nga, gm = ops.gradients(y, [a, m])")
    assert notebook["y"] == pytest.approx(run_in_python(source, **INPUTS)["y"])
    for name in "am":
        step = 1e-6 * np.random.default_rng(1).normal(size=INPUTS[name].shape)
        high = run_in_python(source, **{**INPUTS, name: INPUTS[name] + step})["y"]
        low = run_in_python(source, **{**INPUTS, name: INPUTS[name] - step})["y"]
        assert (notebook["g" + name] * step).sum() == pytest.approx((high - low) / 2, rel=1e-5, abs=1e-12), source


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_match_finite_differences(notebook, backend, name):
    assert_gradients_match(notebook, PROGRAMS[name])


VECTORS = ["u", "v", "a", "m[k % 3]", "xs[k % 6]", "rows[k % 2]", "(m @ u)", "v[::-1]", "(s * v)"]
SCALARS = ["u[0]", "v[k % 3]", "s", "xs[k % 6, 1]"]
ASSIGNMENTS = [
    "u = {}",
    "v = {}",
    "v += {}",
    "u, v = v * 1, {}",
    "s = {}.mean()",
    "s += {}[1]",
    "s = 0.5",
    "rows[k % 2] = {}",
    "u[1:] = {}[:2]",
    "rows[:, 0] *= {}[0]",
]
LOOP_JUMPS = ["break", "continue"]


def generate_condition(rng):
    return f"{rng.choice(SCALARS)} > {rng.choice([-0.31, 0.13, 0.57])}"


def generate_statements(rng, depth, jumps):
    """Yield the lines of a random suite. `jumps` are the jump statements that are legal in it."""
    for _ in range(rng.choice([1, 2, 3])):
        kind = rng.choice(["if", "for", "while", "simple", "simple"]) if depth else "simple"
        if kind == "simple":
            value = f"np.sin({rng.choice(VECTORS)} {rng.choice('+-*')} {rng.choice(VECTORS)})"
            yield rng.choice(ASSIGNMENTS).format(value)
        else:
            yield from generate_compound_statement(rng, kind, depth, jumps)


def generate_compound_statement(rng, kind, depth, jumps):
    headers = {
        "if": f"if {generate_condition(rng)}:",
        "for": f"for i{depth} in range(k % 4):",
        "while": f"while k % 5 and {generate_condition(rng)}:",
    }
    body = ["k += 1", *generate_statements(rng, depth - 1, jumps if kind == "if" else LOOP_JUMPS)]
    if kind == "if":
        body.append(rng.choice([*jumps, "pass"]))
    yield headers[kind]
    yield from ("    " + line for line in body)
    if rng.choice([True, False]):
        yield "else:"
        yield from ("    " + line for line in generate_statements(rng, 0, []))


@pytest.mark.parametrize("seed", range(int(os.environ.get("NETBUILDER_TEST_PROGRAMS", "5"))))
def test_generated_program(notebook, backend, seed):
    lines = ["k += 1", *generate_statements(random.Random(seed), 2, LOOP_JUMPS)]
    prologue = "u, v, s, k, rows = a * 1, m[0] * 1, 0, 0, np.ones((2, 3))\nfor outer in range(4):\n"
    epilogue = "\ny = (u * v).sum() + s + (rows**2).sum()"
    assert_gradients_match(notebook, prologue + textwrap.indent("\n".join(lines), "    ") + epilogue)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "shapes that change"])
def test_training_through_a_loop_is_compiled_and_agrees_with_the_interpreter(notebook, monkeypatch, name):
    step = textwrap.dedent(PROGRAMS[name]) + "ga, gm = ops.gradients(y, [a, m])\na -= 1e-3 * ga\nm -= 1e-3 * gm\n"
    results = []
    for backend in ("numpy", "jit"):
        monkeypatch.setenv("NETBUILDER_BACKEND", backend)
        notebook.update(copy.deepcopy(INPUTS))
        results.append(np.array(notebook.run("for epoch in range(8):\n" + textwrap.indent(step, "    "))["m"]))
    assert results[1] == pytest.approx(results[0])
    assert not notebook.list_interpreted_in_loops()


def test_a_loop_of_named_operators_in_float32_can_be_differentiated_repeatedly(notebook, backend):
    notebook.run("""
        w = np.full(4, 0.5, np.float32)
        h = np.ones(4, np.float32)
        with ops.loop(3):
            h, mask = ops.Dropout(ops.Mul([h, w]), 2, ratio=0.2)
        y = h.sum()
        first, second = ops.gradients(y, w), ops.gradients(2 * y, w)
    """)
    assert notebook["first"].dtype == np.float32
    assert np.allclose(notebook["first"], 6 * notebook["h"])
    assert np.allclose(notebook["second"], 12 * notebook["h"])


def test_a_step_that_its_stop_blob_ends_early(notebook, backend):
    notebook.run("""
        w = np.array(2.0)
        h = w * 1
        stop = ops.Const(False)
        with ops.step("step", should_stop_blob=stop):
            ops.Mul([h, w], h)
            ops.GT([h, ops.Const(10.0, dtype=np.float64)], stop)
            with ops.loop(1):
                ops.Add([h, w], h)
        gradient = ops.gradients(h, w)
    """)
    assert notebook["h"] == 12  # (w * w + w) * w
    assert notebook["gradient"] == 16
