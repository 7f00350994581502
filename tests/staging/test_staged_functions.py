"""`@staged` functions: their effects, their cache and its guards, and their gradients."""

import concurrent.futures
import copy
import dataclasses
import gc
import math
import pickle
import weakref

import joblib
import numpy as np
import pytest
import scipy.optimize
from python_comparison import assert_matches_python

from netbuilder import workspace
from netbuilder.control import StagingError, grad, ops, staged, value_and_grad
from netbuilder.layers import AdamOptimizer, SgdOptimizer

# Each calls its function often enough to reach native code and the direct entry.
NOTEBOOKS = {
    "updates reach the arguments": """
        @staged
        def step(w, rows, rate):
            w -= rate * w
            rows[1:] += w[0]
            return w
        w, m = np.ones(3), np.zeros((3, 4))
        results = [step(w, m[:, ::2], 0.1 * i) for i in range(6)]
    """,
    "overlapping arguments": """
        @staged
        def shift(a, b):
            a += 1
            return b.sum()
        x, y = np.zeros(4), np.zeros(4)
        results = [shift(*pair) for pair in [(x, y)] * 4 + [(x, x), (x[1:], x[:2]), (x, y), (y, x)]]
    """,
    "results are new arrays": """
        @staged
        def compute(x):
            y = x * 2
            return x.copy(), x + 0, y, y, y.copy(), np.zeros(2), x[1:], {"x": x, "n": [len(x)]}
        x = np.arange(3.0)
        results = [compute(x) for _ in range(5)]
    """,
    "one of the arguments is the result": """
        @staged
        def select_larger(a, b):
            return a if a.sum() > b.sum() else b
        x, y = np.ones(2), np.zeros(2)
        results = [select_larger(x, y) for _ in range(5)]
    """,
    "globals, closures and attributes change": """
        scale, table, options = 2, np.ones(2), {"shift": 1, "mode": "sum"}
        def helper(x):
            return x * scale
        @staged
        def compute(x):
            y = helper(x) * table + options["shift"]
            return y.sum() if options["mode"] == "sum" else y.max()
        results = []
        for i in range(24):
            results.append(compute(np.arange(2.0)))
            if i == 4:
                scale = 3
            elif i == 8:
                table[0] = 5
                table = table.astype(np.float32)
            elif i == 12:
                options["mode"] = "max"
            elif i == 16:
                helper = np.exp
            options["shift"] += i > 19
    """,
    "types, ranks and shapes change": """
        @staged
        def double(x, *rest, k=2):
            return x * k + len(rest)
        values = [1, 1.5, True, np.float32(2), np.ones(2), np.ones(3), np.ones((1, 2), int), np.array(2.0), 1j]
        results = [double(x, *[0] * (i % 2), k=i) for i in range(4) for x in values]
    """,
    "a method with state": """
        class Meter:
            def __init__(self):
                self.mean, self.count, self.log = np.zeros(2), 0, []
            @staged
            def add(self, x):
                self.count += 1
                self.mean = self.mean + (x - self.mean) / self.count
            @staged
            def record(self):
                self.log.append(self.mean.sum())
        first, second = Meter(), Meter()
        for i in range(8):
            first.add(np.full(2, float(i)))
            second.add(first.mean)
            first.record()
    """,
    "host calls and prints": """
        events = []
        @staged
        def report(x):
            x *= 2
            events.append({"total": x.sum()})
            print(len(events), x)
        x = np.ones(2)
        for i in range(5):
            report(x)
    """,
    "an error after an update": """
        @staged
        def read(x, index):
            x += 1
            return x[index[0]]
        x, results = np.zeros(3), []
        for i in [0, 1, 2, 1, 7, 0]:
            try:
                results.append(read(x, np.array([i])))
            except IndexError:
                results.append(None)
    """,
    "recursion and another staged function": """
        @staged
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        @staged
        def compute(x):
            return x * fibonacci(int(x[0]))
        results = [compute(np.array([n, 1.0])) for n in range(7)]
    """,
}


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.parametrize("backend_name", ["numpy", "auto"])
def test_calls_match_python(monkeypatch, backend_name, name):
    monkeypatch.setenv("NETBUILDER_BACKEND", backend_name)
    assert_matches_python(NOTEBOOKS[name])


@staged
def compute_norm(x):
    return np.sqrt((x * x).sum())


def compute_rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_the_second_call_is_compiled():
    function = staged(compute_rosenbrock)
    assert function(np.zeros(3)) == 2 and not function.explain().compiled
    assert function(np.ones(3)) == 0 and function.explain().compiled


def test_the_first_call_on_large_arrays_is_compiled():
    function = staged(compute_rosenbrock)
    assert function(np.zeros(3_000_001)) == 3_000_000 and function.explain().compiled


def test_a_function_keeps_no_argument_alive():
    references = []
    for _ in range(5):
        x = np.full(4, 2.0)
        assert compute_norm(x) == 4
        references.append(weakref.ref(x))
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_concurrent_calls_have_their_own_results():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        norms = list(pool.map(lambda n: compute_norm(np.full(4, float(n))), range(400)))
    assert norms == [2 * n for n in range(400)]


def test_a_function_pickles_by_name_and_runs_in_other_processes(notebook):
    assert pickle.loads(pickle.dumps(compute_norm)) is copy.deepcopy(compute_norm) is compute_norm
    notebook.update(staged=staged)
    notebook.run_python("scale = 3\n@staged\ndef compute(x):\n    return scale * x.sum()")
    calls = (joblib.delayed(notebook["compute"])(np.ones(n)) for n in range(4))
    assert joblib.Parallel(2)(calls) == [0, 3, 6, 9]


def test_scipy_minimizes_with_value_and_grad():
    result = scipy.optimize.minimize(value_and_grad(compute_rosenbrock), np.zeros(4), jac=True)
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    offsets: dict
    name: str = "line"


def compute_loss(line, x, weight):
    prediction = line.slope * x + line.offsets["b"][0]
    return weight * (prediction**2).sum(), prediction


def test_a_gradient_has_the_structure_of_its_argument(backend):
    line, x = Line(np.array([2.0]), {"b": [np.array([1.0])], "unused": np.ones(2)}), np.array([3.0])
    for _ in range(4):
        (gradient, weight_gradient), prediction = grad(compute_loss, (0, 2), has_aux=True)(line, x, 0.5)
        assert (gradient.slope, gradient.offsets["b"], gradient.name) == (21, [7], "line")
        assert gradient.offsets["unused"].tolist() == [0, 0] and weight_gradient == 49 and prediction == 7


def test_grad_works_in_a_cell(notebook):
    notebook.update(grad=grad)
    notebook.run("""
        derivative = grad(lambda w: ((w - 3) ** 2).sum())
        w = np.zeros(2)
        for step in range(100):
            w -= 0.25 * derivative(w)
    """)
    assert notebook["w"].tolist() == [3, 3] and notebook["derivative"](np.zeros(1)).tolist() == [-6]


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: x * 2, np.ones(2), "sum or average it"),
        (lambda x: x.sum(), np.ones(2, int), "integers"),
        (lambda x: np.percentile(x, 10), np.ones(2), "pass through np.percentile"),
    ],
)
def test_a_gradient_that_does_not_exist_is_an_error(function, argument, message):
    with pytest.raises((StagingError, ValueError), match=message):
        grad(function)(argument)


def test_an_optimizer_keeps_the_state_of_each_array_across_calls(notebook):
    optimizer = AdamOptimizer(0.1)

    @staged
    def step(w):
        optimizer.step(((w - 2) ** 4).sum(), [w])

    first, second = np.zeros(2), np.zeros(2)
    for _ in range(6):
        step(first)
        step(second)
    notebook.update(optimizer=AdamOptimizer(0.1), w=np.zeros(2))
    for _ in range(2):
        notebook.run("for i in range(3):\n    optimizer.step(((w - 2) ** 4).sum(), [w])")
    np.testing.assert_allclose([first, second], [notebook["w"]] * 2, rtol=1e-6)


def test_a_new_learning_rate_takes_effect():
    optimizer, w = SgdOptimizer(1.0), np.zeros(1)
    step = staged(lambda: optimizer.step(w.sum(), [w]))
    for rate in [1.0] * 4 + [0.5] * 4:
        optimizer.rate = rate
        step()
    assert w.tolist() == [-6]


def test_random_operators_draw_new_numbers_in_each_call_and_follow_the_seed():
    draw = staged(lambda: ops.UniformFill([], shape=[1])[0])
    workspace.current().seed(1)
    numbers = [draw() for _ in range(5)]
    workspace.current().seed(1)
    assert len(set(numbers)) == 5 and [draw() for _ in range(5)] == numbers


@pytest.mark.parametrize(("x", "expected"), [(0.0, 0.5), (1.0, 0.7310585786), (-1.0, 0.2689414214)])
def test_the_builtin_max_splits_its_gradient_at_a_tie(backend, x, expected):
    compute_softplus = lambda z: max(z, 0.0) + math.log1p(math.exp(-abs(z)))  # noqa: E731
    assert grad(compute_softplus)(np.float64(x)) == pytest.approx(expected)
