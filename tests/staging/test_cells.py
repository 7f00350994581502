"""The rules of staged Python: assignment, typing, capture, functions and Caffe2's forms."""

import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cell_comparison import assert_like_python

from netbuilder import core, workspace
from netbuilder.control import NetBuilder, ops, staged

PROGRAMS = {
    "weakly typed scalars": """
        w = np.ones(3, np.float32)
        for step in range(4):
            w = w / (step + 1) + 0.1
            small = np.int8(3) * step
        flag = step > 2
        both = flag + flag
    """,
    "exact constants": "n = 2**62 + 1\nfor i in range(2):\n    x = 0.1 * i + 1e-300\n    n -= i",
    "types and shapes that change": """
        x = 0
        for i in range(6):
            x = x + 0.5 if i == 1 else x + np.ones(2) if i == 3 else x + 1
    """,
    "powers and shifts": """
        for i in range(1, 5):
            a, b, c, d, e = i ** 3, 2 ** -i, (-i) ** i, i ** 0.5, (1 << i) - (-99 >> i)
            q, r = divmod(-7.5 * i, 2)
    """,
    "rebinding does not affect other references": """
        x = np.arange(3.0)
        s = x.sum()
        references = [x, s]
        for i in range(3):
            x = x + 1
            s += 1
        old, old_sum = references
    """,
    "updates through containers and arguments": """
        def decay(array, rate=0.5):
            array *= rate
        def increment_number(number):
            number += 1
            return number
        w, b, n = np.ones(3), np.ones(2), np.ones(1).sum()
        model = {"w": w, "all": [w, b]}
        for i in range(2):
            model["w"] += 1
            decay(model["all"][1])
            for p in model["all"]:
                p -= 0.25
            m = increment_number(n)
        del p
    """,
    "an array keeps its type": """
        w, k = np.ones(3, np.float32), np.zeros(2, np.int32)
        w -= np.arange(3.0) / 3
        k[0] = 2.7
    """,
    "rows, else and early return": """
        def find_first_above(rows, limit):
            for row in rows:
                if row.sum() > limit:
                    return row.max(), True
            return -1.0, False
        a = np.arange(12.0).reshape(4, 3)
        value, found = find_first_above(a, 12)
        missing, other = find_first_above(a, 1000)
        for k in range(0):
            value = 0
        else:
            done = True
    """,
    "short-circuit evaluation": """
        a = np.array([3, 1, 0])
        i = 0
        while i < len(a) and a[i] >= 0:
            i += 1
        ratio = a[2] != 0 and 6 // a[2]
        zero = 0
        if i > 5:
            ratio = 1 // zero
        inside, known = 2 in a, i in (1, 3)
    """,
    "build-time evaluation": """
        import math
        names = {name: np.full(2, float(len(name))) for name in ["a", "bcd"] if name}
        total = sum(value * math.pi for value in names.values())
        for index, (name, value) in enumerate(sorted(names.items())):
            total = total + index * value[0]
        del value
        square = lambda v, *more, power=2: v**power + len(more)
        first, *rest = [square(total, 1, 2), total * 1, total + 1]
        inverse = np.linalg.inv(np.eye(2) * 2 + 1)
        rows, columns = inverse.shape
        zeros = np.zeros((rows, columns + 1), inverse.dtype)
        every = all(x.sum() > 0 for x in rest) and any(total > 9)
    """,
    "an array is reinitialized in each iteration": """
        total = 0
        for i in range(3):
            t = np.zeros(100)
            t[i] += 1
            total += t.sum()
    """,
    "chained subscripts": """
        m = np.zeros((3, 3, 2))
        rows = [m]
        for i in range(3):
            m[i][2 - i][1] = i + 1
            rows[0][i][1:][0] += 0.5
            m[[0, 1]][0] = 9
    """,
    "objects": """
        class Layer:
            def __init__(self, size):
                self.w = np.ones(size)
            def __call__(self, x):
                return (x * self.w).sum()
        layer = Layer(3)
        for i in range(3):
            layer.w += 1
            y = layer(i)
    """,
    "walrus and closures": """
        def make_adder(start):
            def add_start(k):
                return start + k
            return add_start
        n = 20
        while (half := n // 2) > 1:
            n = make_adder(half)(-1)
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_python(backend, name):
    assert_like_python(PROGRAMS[name])


def test_print_runs_at_run_time(notebook, backend, capsys):
    notebook.build("""
        a = np.arange(2.0)
        for i in range(2):
            a += 0.5
            print(f"{i:03d}|{a.sum():.2f}|{'x'!r}", a, [i, (i,)], "n=" + str(i), sep=" {} ")
    """)
    assert capsys.readouterr().out == ""
    workspace.RunPlan(notebook.program)
    assert capsys.readouterr().out.splitlines() == [
        "000|2.00|'x' {} [0.5 1.5] {} [0, (0,)] {} n=0",
        "001|3.00|'x' {} [1. 2.] {} [1, (1,)] {} n=1",
    ]


def test_variables_are_python_values_linked_to_blobs_after_a_run(notebook):
    notebook.run("w = np.arange(4.0) * 1\nloss = w.mean()\nn = 3")
    w, loss, n = notebook["w"], notebook["loss"], notebook["n"]
    assert workspace.FetchBlob("w").tolist() == workspace.FetchBlob(w).tolist() == list(w) == [0, 1, 2, 3]
    assert loss < 2 and f"{loss:.2f}" == "1.50" and round(loss) == 2 and float(loss) == 1.5
    assert (w + 1).max() == np.max(w) + 1 == (np.ones(4) + w)[n] == len(w) == w.shape[0]
    assert list(range(n)) == [0, 1, 2] and {3: "three"}[n] == "three" and repr(n) == "3"
    assert pickle.loads(pickle.dumps(w)).tolist() == [0, 1, 2, 3]
    assert (type(w), type(loss), type(n)) == (np.ndarray, np.float64, int)
    w[1] = 7
    assert workspace.FetchBlob("w").tolist() == [0, 7, 2, 3]


def test_later_cells_read_the_current_blobs(notebook, backend):
    notebook.run("size = 2\nrate = 0.5\nw = np.ones(size)\nextra = [ops.ConstantFill([], shape=[size], value=1.0)]")
    notebook.run("other = [ops.ConstantFill([], shape=[2 * size], value=5.0)]")
    notebook.run("for p in [w, *extra]:\n    p *= rate", "shrink")
    workspace.FeedBlob("rate", np.float32(0.25))
    workspace.RunPlan(notebook.program)
    assert (
        notebook["w"].tolist()
        == notebook["extra"][0].tolist()
        == workspace.FetchBlob("extra[0]").tolist()
        == [0.125] * 2
    )
    assert notebook["other"][0].tolist() == [5] * 4


def test_program_is_rebuilt_when_a_guarded_constant_changes(notebook):
    notebook.run("size = 2").run("w = ops.ConstantFill([], shape=[size])")
    workspace.FeedBlob("size", 3)
    workspace.RunPlan(notebook.program)
    assert notebook["w"].shape == (3,)


def test_reference_keeps_its_array_when_a_later_cell_rebinds_the_variable(notebook):
    notebook.run("w = np.ones(2)\nparams = [w]")
    before = notebook["w"]
    notebook.run("w += 1")
    assert before.tolist() == [2, 2]
    notebook.run("w = w * 10")
    notebook.run("total = w + params[0]")
    assert before.tolist() == [2, 2] and notebook["total"].tolist() == [22, 22]


def test_arrays_are_shared_with_the_notebook(notebook, backend):
    x, inner = np.arange(3, dtype=np.int16), np.ones(2)
    notebook.update(x=x, start=inner, box={"pair": (inner.copy(), 1)}, column=pd.Series([0.5, 1.5, 2.5]))
    original = notebook["box"]["pair"][0]
    notebook.run("y = x * column\nc = ops.Const(x)\nx[0] = 9\nw = start\nw += 1\nbox['pair'][0][0] = 4", "train")
    assert x.tolist() == [9, 1, 2] and inner.tolist() == [2, 2] and original.tolist() == [4, 1]
    assert notebook["c"].dtype == np.int16 and notebook["c"].tolist() == [0, 1, 2]
    x[:] = 100
    workspace.RunPlan(notebook.program)
    assert workspace.FetchBlob("x").tolist() == [9, 100, 100] and notebook["y"].tolist() == [50, 150, 250]
    assert notebook["w"] is inner and inner.tolist() == [3, 3]


def test_a_fed_blob_is_in_scope(notebook):
    workspace.FeedBlob("fed", np.arange(3))
    assert notebook.run("total = fed.sum()")["total"] == 3


@pytest.mark.parametrize("flag", [np.array, bool])
def test_a_variable_that_no_path_assigns_keeps_its_value_or_stays_unbound(notebook, backend, flag):
    source = "if flag:\n    x = 1\ny = x + 1"
    notebook["flag"] = flag(True)
    assert notebook.run(source)["y"] == 2
    notebook["flag"] = flag(False)
    notebook["x"] = 5
    assert notebook.run(source)["y"] == 6
    del notebook["x"]
    with pytest.raises(NameError, match="'x'"):
        notebook.run(source)


def test_rerunning_a_cell_is_deterministic_and_leaks_no_memory(notebook):
    notebook.update(x=np.ones((20, 4), np.float32), labels=np.arange(20) % 3)
    source = """
        w = ops.XavierFill([], shape=[3, 4])
        params = [w, ops.ConstantFill([], shape=[3])]
        for step in range(1000):
            p, loss = ops.SoftmaxWithLoss([x @ w.T + params[1], labels], 2)
            for q, g in zip(params, ops.gradients(loss, params)):
                q -= 0.5 * g
    """
    plans, sizes = set(), []
    for run in range(60):
        plans.add(notebook.run(source, "train").program.Proto().SerializeToString())
        if run in (36, 42, 59):
            gc.collect()
            sys._clear_type_cache()
            sizes.append(tracemalloc.get_traced_memory()[0] if tracemalloc.is_tracing() else tracemalloc.start())
    tracemalloc.stop()
    assert len(plans) == 1
    assert sizes[2] - sizes[1] < 20_000
    assert workspace.explain(notebook.program).compiled


def test_notebook_functions_are_staged_on_run_time_values(notebook, backend):
    notebook.run_python("""
        calls = []
        def count_collatz_steps(n):
            count = 0
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                count += 1
            return count
        def load(rows):
            calls.append(len(rows))
            return [float(row) for row in rows]
        def shift(array):
            array += 1
        def sum_weights():
            return w.sum()
        double, triple = lambda v: 2 * v, lambda v: 3 * v
        data = np.arange(3.0)
    """)
    original = notebook["data"]
    notebook.run("""
        loaded = load(data)
        w = data * loaded[2]
        shift(data)
        total = sum_weights() + triple(w[1])
        for n in range(26, 28):
            count = count_collatz_steps(n)
    """)
    assert (notebook["count"], notebook["total"], notebook["calls"]) == (111, 12, [3])
    assert notebook["data"].tolist() == [1, 2, 3] and notebook["data"] is original


@staged
def compute_square_roots(a, tolerance=1e-12):
    """Return the square roots of `a`."""
    x, steps = a.copy(), 0
    while abs(x * x - a).max() > tolerance:
        x -= (x * x - a) / (2 * x)
        steps += 1
    a += 1
    return x, steps


def test_a_staged_function_runs_on_arrays(backend):
    a = np.array([4.0, 9.0])
    root, steps = compute_square_roots(a)
    assert type(root) is np.ndarray and root.tolist() == pytest.approx([2, 3]) and steps == 6
    assert (
        a.tolist() == [5, 10]
        and workspace.Blobs() == []
        and compute_square_roots.__doc__ == "Return the square roots of `a`."
    )


def test_staged_function_adds_operators_to_the_current_builder(backend):
    with NetBuilder("outer") as builder:
        a = ops.Const([16.0, 25.0])
        first, _ = compute_square_roots(a, 1e-4)
        second, _ = compute_square_roots(np.array([36.0]))
        total = ops.SumElements(first)
    workspace.RunPlan(builder)
    assert workspace.FetchBlobs([total, second]) == [pytest.approx(9), pytest.approx(6)]
    assert workspace.FetchBlob(a).tolist() == [17, 26]


def test_function_defined_in_a_cell_is_callable_after_the_run(notebook):
    notebook.run("k = 3\ndef scale_array(v):\n    return k * v")
    assert notebook["scale_array"](np.ones(2)).tolist() == [3, 3]
    assert notebook.run("y = scale_array(np.ones(1))")["y"][0] == 3


def test_caffe2_blocks_work_in_a_cell(notebook, backend):
    notebook.update(core=core)
    notebook.run("""
        total = ops.Const(0)
        even_count = 0
        with ops.loop(10) as loop:
            ops.stop_if(loop.iter() >= 7)
            ops.Add([total, loop.iter()], total)
            with ops.If(loop.iter() % 2 == 0) as even:
                even_count += 1
            with even.Else():
                last_odd = loop.iter() * 1
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([total, ops.Const(25)])
            total += 3
        with ops.IfNet(total > 100):
            size = 1
        with ops.Else():
            size = 2
        with core.NameScope("model"):
            h = ops.Const([-1.0, 1.0]).Relu([], "hidden")
        quotient = ops.Div([ops.Const(-7), ops.Const(2)])
        counter = ops.CreateCounter([], init_count=2)
        while not ops.CountDown(counter):
            even_count += 10
    """)
    assert [notebook[name] for name in ("total", "even_count", "last_odd", "size", "quotient")] == [27, 24, 5, 2, -3]
    assert workspace.FetchBlob("model/hidden").tolist() == workspace.FetchBlob("h").tolist() == [0, 1]


def test_a_net_built_in_a_cell_can_read_its_intermediates(notebook, backend):
    notebook.update(core=core)
    notebook.run(
        "net = core.Net('side')\nnet.Negative(np.ones(2) * 3, 'out')\nops.net(net)\ny = net.GetBlobRef('out') + 1"
    )
    assert notebook["y"].tolist() == [-2, -2]


def test_print_is_staged_after_a_library_has_replaced_it(notebook, capsys, monkeypatch):
    monkeypatch.setattr("builtins.print", lambda *items, real=print, **options: real(*items, **options))
    notebook.run("for i in range(2):\n    print(i)")
    assert capsys.readouterr().out == "0\n1\n"
