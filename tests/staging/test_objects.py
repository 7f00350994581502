"""The user's classes, containers and functions are staged, and end in the state that Python leaves them in."""

import pytest
from python_comparison import assert_matches_python, list_host_calls_in_loops

MODEL = """
    class Model:
        scale = 2.0
        def __init__(self):
            self.w, self.steps = np.ones(3), 0
        @property
        def norm(self):
            return (self.w**2).sum()
        @staticmethod
        def clip(x):
            return np.minimum(x, 5.0)
        @classmethod
        def get_scale(cls):
            return cls.scale
        def __len__(self):
            return self.steps
        def __getitem__(self, index):
            return self.w[index]
        def __call__(self, x, *, bias=0.5):
            return self.clip(self.w @ x) * self.get_scale() + bias
        def update(self, rate):
            self.w -= rate * self.w
            self.steps += 1
    model, x = Model(), np.arange(3.0)
    ---
"""

# No loop of these calls Python.
COMPILED = {
    "properties, special methods and class methods": MODEL
    + """
    log = []
    for i in range(5):
        model.update(0.1)
        log.append(model.norm + len(model) + model[1] + model(x, bias=i))
    """,
    "an attribute that is rebound, and an alias of the old array": MODEL
    + """
    first = model.w
    for i in range(3):
        model.w = model.w * 2
        model.last = i
    """,
    "a list of parameters that a model holds too": MODEL
    + """
    params = [model.w]
    for i in range(4):
        for p in params:
            p *= 0.5
        y = model(x)
    """,
    "inheritance, super and slots": """
    class Base:
        __slots__ = ("total",)
        def __init__(self):
            self.total = 0.0
        def add(self, x):
            self.total += x
    class Twice(Base):
        __slots__ = ("count",)
        def __init__(self):
            super().__init__()
            self.count = 0
        def add(self, x):
            super().add(2 * x)
            self.count += 1
    meter = Twice()
    for i in range(4):
        meter.add(i / 2)
    """,
    "operators of a class": """
    class Vector:
        def __init__(self, x, y):
            self.x, self.y = x, y
        def __add__(self, other):
            return Vector(self.x + other.x, self.y + other.y)
        def __rmul__(self, k):
            return Vector(k * self.x, k * self.y)
        def __abs__(self):
            return (self.x**2 + self.y**2) ** 0.5
    ---
    position, velocity = Vector(0.0, 1.0), Vector(1.0, 0.5)
    while abs(position) < 10:
        position = position + 0.5 * velocity
    """,
    "dataclasses and named tuples": """
    import dataclasses, typing
    @dataclasses.dataclass
    class State:
        x: np.ndarray
        t: float = 0.0
        log: list = dataclasses.field(default_factory=list)
    class Pair(typing.NamedTuple):
        low: float
        high: float
    ---
    state, bounds = State(np.ones(2)), Pair(0.0, 8.0)
    for i in range(4):
        state.x = state.x + state.t
        state.t += 0.25
        state.log.append(state.t)
        bounds = Pair(bounds.low + 1, bounds.high / 2)
    """,
    "Adam with its state in dicts": """
    class Adam:
        def __init__(self, params):
            self.params, self.t = params, 0
            self.m = {name: np.zeros_like(p) for name, p in params.items()}
            self.v = {name: np.zeros_like(p) for name, p in params.items()}
        def step(self, grads):
            self.t += 1
            for name, g in grads.items():
                self.m[name] = 0.9 * self.m[name] + 0.1 * g
                self.v[name] = 0.99 * self.v[name] + 0.01 * g * g
                self.params[name] -= 0.1 * self.m[name] / (1 - 0.9**self.t) / (np.sqrt(self.v[name]) + 1e-8)
    params = {"w": np.arange(4.0), "b": np.ones(1)}
    optimizer = Adam(params)
    ---
    %%netbuilder
    for step in range(20):
        optimizer.step({name: 2 * p for name, p in params.items()})
    del step
    ---
    %%netbuilder
    for step in range(5):
        optimizer.step({name: 2 * p for name, p in params.items()})
    """,
    "state that is created on first use": """
    moments, params = {}, {"w": np.ones(2), "b": np.ones(3)}
    for i in range(4):
        for name, p in params.items():
            if name not in moments:
                moments[name] = np.zeros_like(p)
            moments[name] = 0.5 * moments[name] + p
            p -= 0.1 * moments[name]
    """,
    "a dict and a tuple that a loop carries": """
    def advance(state):
        return {"x": state["x"] + state["v"], "v": state["v"] * 0.5}
    state, pair = {"x": np.zeros(2), "v": np.ones(2)}, (0, 1)
    for i in range(6):
        state = advance(state)
        pair = (pair[1], pair[0] + pair[1])
    """,
    "the best so far starts as None": """
    w, best, best_loss, snapshot = np.array([3.0, -2.0]), None, None, None
    for i in range(8):
        w *= -0.5 if i < 5 else 3
        loss = (w**2).sum()
        if best_loss is None or loss < best_loss:
            best, best_loss, snapshot = w.copy(), loss, {"w": w.copy(), "step": i}
    """,
    "a range that indexes lists": """
    weights, biases = [np.eye(2) * k for k in (1, 2, 3)], [np.ones(2), np.zeros(2), np.ones(2)]
    ---
    h = np.ones(2)
    for step in range(3):
        activations = [h]
        for i in range(len(weights)):
            activations.append(np.tanh(weights[i] @ activations[-1] + biases[i]))
        for i in reversed(range(len(weights))):
            biases[i] -= 0.1 * activations[i + 1]
    """,
    "closures, nonlocal and global": """
    calls = 0
    def make_counter():
        count = 0
        def increment(step=1):
            nonlocal count
            global calls
            count += step
            calls += 1
            return count
        return increment
    counter = make_counter()
    ---
    %%netbuilder
    for i in range(4):
        last = counter(i)
    ---
    after = counter()
    """,
    "a generator of batches": """
    def iterate_batches(x, size):
        for start in range(0, len(x), size):
            yield x[start : start + size]
    x = np.arange(10.0)
    ---
    total = 0
    for epoch in range(3):
        for index, batch in enumerate(iterate_batches(x, 4)):
            total += index * batch.sum()
    del batch
    """,
    "map, sorted, min and reduce": """
    import functools
    w, total = [np.ones(2), np.ones(3)], 0
    for i in range(3):
        w[0] += 1
        total += sum(map(lambda p: p.sum(), w)) + min(p[0] for p in w)
        total += functools.reduce(lambda a, p: a * p[0], w, 1.0)
        for name in sorted(["bb", "a"], key=len):
            total = total * 0.5 + len(name)
    """,
    "isinstance finds the parameters": MODEL
    + """
    for i in range(3):
        for value in vars(model).values():
            if isinstance(value, np.ndarray):
                value *= 2
    """,
    "lists that start with items": """
    losses, states = [1.0], [np.zeros(2)]
    ---
    %%netbuilder
    for i in range(4):
        losses.append(losses[-1] / 2)
    ---
    losses.append(9.0)
    ---
    %%netbuilder
    for i in range(2):
        losses.append(sum(losses))
    """,
    "a list of numbers as a table": """
    table = [0] * 200
    table[1] = 1
    for i in range(2, 200):
        table[i] = (table[i - 1] + table[i - 2]) % 1000
    """,
    "optional slice bounds": """
    x, total = np.arange(6.0), 0
    for k in range(3):
        total += x[: -k or None].sum()
    """,
    "errstate": """
    x = np.arange(3.0)
    for i in range(2):
        with np.errstate(divide="ignore"):
            y = np.log(x + i) * np.finfo(x.dtype).eps
    """,
    "views of an array that is updated": """
    grid = np.zeros((4, 4))
    inner, row, flat = grid[1:-1, 1:-1], grid[0], grid.reshape(-1)
    for i in range(3):
        inner += 1
        grid[0, i] = flat.sum()
        total = row.sum()
    """,
    "rows of a matrix": """
    m = np.ones((3, 2))
    ---
    for i, row in enumerate(m):
        row *= i
    """,
    "an array in two variables": """
    a = np.ones(2)
    b = a
    ---
    for i in range(3):
        a += b
    c = a
    """,
    "a swap of buffers": """
    old, new = np.arange(5.0), np.zeros(5)
    first = old
    ---
    for i in range(3):
        new[1:-1] = old[:-2] + old[2:]
        old, new = new, old
    """,
    "a buffer that is updated and then replaced": """
    x = np.ones(2)
    first = x
    ---
    for i in range(4):
        x += 1
        if i > 0:
            x = x * 2
    """,
    "an attribute that an earlier cell has created is rebound": """
    %%netbuilder
    import types
    box, other = types.SimpleNamespace(w=np.ones(2) * 2), np.zeros(2)
    earlier = [box.w]
    box.w += 1
    ---
    %%netbuilder
    for i in range(2):
        box.w = other + i
    """,
    "a swap of new buffers": """
    old, new = np.arange(5.0), np.zeros(5)
    for i in range(3):
        new[1:-1] = old[:-2] + old[2:]
        old, new = new, old
    """,
    "a swap of arguments": """
    def relax(old, new):
        for i in range(3):
            new[1:-1] = old[:-2] + old[2:]
            old, new = new, old
        return old
    a, b = np.arange(5.0), np.zeros(5)
    ---
    result = relax(a, b)
    """,
    "one new array in several places": """
    w = np.ones(2)
    for i in range(3):
        w = w * 2
        latest = w
        if i < 2:
            earlier = w
    """,
    "a large unsigned literal": """
    state = np.array([1, 2], np.uint64)
    for i in range(3):
        state = (state * 0x9E3779B97F4A7C15) ^ (state >> 7)
    """,
}

WITH_HOST_CALLS = {
    "a history of dicts": """
    history, w = [], np.ones(3)
    for i in range(4):
        w *= 0.5
        history.append({"step": i, "loss": float(w.sum()), "w": w.copy(), "same": w})
    """,
    "pickle sees trained weights": MODEL
    + """
    import pickle
    saved = []
    for i in range(3):
        model.update(0.5)
        saved.append(pickle.loads(pickle.dumps(vars(model))))
    """,
    "a callback reads a global": """
    import json
    seen = []
    def report():
        seen.append(json.dumps({"i": i, "w": w.tolist()}))
    ---
    w = np.zeros(2)
    for i in range(3):
        w += i
        report()
    """,
    "try": """
    w, failures = np.arange(3.0), 0
    for i in range(5):
        try:
            w[i] += 1
        except IndexError:
            failures += 1
            continue
        w *= 2
    """,
    "recursion": """
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)
    w = np.zeros(2)
    for i in range(6):
        w += factorial(i)
    """,
    "an iterator from outside": """
    batches = iter([np.ones(2), np.ones(3), np.arange(4.0), np.ones(1)])
    ---
    %%netbuilder
    total = 0
    for i in range(3):
        total += (next(batches) ** 2).sum()
    ---
    rest = list(batches)
    del batches
    """,
    "a loader class": """
    class Loader:
        def __init__(self, x):
            self.x, self.rng = x, np.random.default_rng(0)
        def __iter__(self):
            self.start = 0
            return self
        def __next__(self):
            if self.start >= len(self.x):
                raise StopIteration
            self.start += 2
            return self.x[self.start - 2 : self.start], self.start
    loader = Loader(np.arange(6.0))
    ---
    w = np.zeros(2)
    for epoch in range(2):
        for batch, end in loader:
            w += batch * end
    """,
    "pandas keeps its semantics": """
    import pandas as pd
    series = pd.Series([1.0, 2.0, 3.0], index=[2, 1, 0])
    ---
    w = np.zeros(2)
    for i in range(3):
        w = w * 2 + series[i] + (series * i).sum()
    """,
    "a dict with run-time keys": """
    counts, seen, x = {}, set(), np.array([3, 1, 3, 2])
    for value in x:
        counts[int(value)] = counts.get(int(value), 0) + 1
        seen.add(int(value))
    """,
    "a queue and a heap": """
    import collections, heapq
    recent, heap, w = collections.deque(maxlen=2), [], np.ones(2)
    for i in range(5):
        w = w * -1.5
        recent.append(w.sum())
        heapq.heappush(heap, (float(w[0]), i))
    smallest = heapq.heappop(heap)
    """,
    "text that depends on the path": """
    label, w = "none", np.ones(2)
    for i in range(3):
        w += 1
        label = "high" if w[0] > 3 else f"low {i}"
        print(label.upper(), w)
    """,
    "a library writes an array": """
    w = np.zeros((3, 3))
    for i in range(3):
        w += 1
        np.fill_diagonal(w, i)
        total = w.sum()
    """,
    "an array that is appended and then updated": """
    path, w = [], np.zeros(2)
    for i in range(3):
        w += 1
        path.append(w)
    """,
    "a swap of buffers that Python code reads and changes": """
    old, new, seen = np.arange(5.0), np.zeros(5), []
    first = old
    ---
    for i in range(5):
        new[1:-1] = old[:-2] + old[2:]
        spare = old
        old = new
        seen.append(spare.tolist() + new.tolist())
        np.put(old, 0, i)
        new = spare
    """,
    "the best is an alias": """
    w = np.ones(2)
    best = w + 0
    for i in range(3):
        w -= 1
        if i == 1:
            best = w
    """,
    "overlapping arrays": """
    base = np.arange(6.0)
    left, right = base[:4], base[2:]
    ---
    for i in range(3):
        left += 1
        total = right.sum()
    """,
    "complex numbers": """
    z = np.array([1 + 1j, 2j])
    w = np.ones(2)
    for i in range(3):
        z = z * (0.5 + 0.5j)
        w += np.abs(z)
    """,
    "a context manager": """
    import contextlib
    events = []
    @contextlib.contextmanager
    def section(name):
        events.append(("enter", name))
        yield len(events)
        events.append(("exit", name))
    ---
    w = np.ones(2)
    for i in range(2):
        with section(i) as count:
            w += count
    """,
    "a function that a library calls back": """
    import scipy.optimize
    target = np.zeros(1)
    def distance(x):
        return (x - target[0]) ** 2
    for i in range(2):
        target += 1
        found = round(scipy.optimize.minimize_scalar(distance).x, 4)
    """,
}

FAILING = {
    "in a host call": """
    w, log = np.zeros(2), []
    for i in range(5):
        w += 1
        log.append(i)
        text = "ab"[i]
    done = True
    """,
    "in an operator": MODEL
    + """
    for i in range(5):
        model.update(0.5)
        y = x[i]
    """,
    "with the user's own exception": """
    class Diverged(Exception):
        pass
    Diverged = ArithmeticError
    w = np.ones(2)
    for i in range(5):
        w *= 10
        if w[0] > 500:
            raise Diverged(i, w)
    """,
    "on a missing attribute": MODEL
    + """
    model.update(0.5)
    print("before")
    y = model.missing
    """,
}


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_program_matches_python(backend, name):
    for program in assert_matches_python(COMPILED[name]).programs:
        assert list_host_calls_in_loops(program) == []


@pytest.mark.parametrize("name", WITH_HOST_CALLS)
def test_program_with_host_calls_matches_python(backend, name):
    assert_matches_python(WITH_HOST_CALLS[name])


@pytest.mark.parametrize("name", FAILING)
def test_an_error_leaves_the_notebook_as_python_does(backend, name):
    assert_matches_python(FAILING[name], raises=True)
