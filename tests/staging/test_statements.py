"""Short statements at the boundary between operators and Python, each compared with CPython."""

import pytest
from python_comparison import CELL_SEPARATOR, assert_matches_python

SETUP = """\
import collections, copy, enum, functools, io, itertools, math, operator, os, random, sys, time, types
import pandas as pd, scipy.sparse, scipy.special
items, table, box, data = [1, 2], {}, types.SimpleNamespace(), np.arange(3.0)
view, matrix = data[1:], np.arange(12.0).reshape(3, 4)
originals = [data, matrix]
"""
START = "w = np.ones(4)\n"

PROGRAMS = [
    # Containers
    "operator.iadd(items, [3])\nn = len(items)",
    "y = functools.reduce(operator.iconcat, [[3], [4]], items)",
    "operator.ior(table, {'k': 1})\nn = operator.imul(len(table), 3)\noperator.isub(w, n)",
    "print('first')\noperator.call(print, 'second')",
    "for i in range(3):\n    items.append('text')",
    "pairs = []\nfor i in range(3):\n    pairs.append((i, w))",
    "def add(x):\n    x.append(1)\nlog = []\nfor i in range(3):\n    w += len(log)\n    add(log)",
    "for i in range(2):\n    w += items.pop()",
    "for i in range(3):\n    table['k'] = i\n    box.size = i",
    "for i in range(2):\n    y = items[i]",
    "y = [v for v in items if w[0] < v]",
    "log = []\nfor i in range(3):\n    log.append(w[:i].copy())",
    "log = []\nfor i in range(3):\n    log.append(i)\ny = log * 2 + log[::-1]\nlog += [7]\nlog.sort(reverse=True)",
    "log = []\nfor i in range(4):\n    log.append(i if i % 2 else i / 2)\nlog.append(None)",
    "log = [0.5]\nlog.append(max(0.1, w.sum() / 9))\nfor i in range(4):\n    log.append(math.fsum(log))",
    "p, q = items, table\ntry:\n    p, q = q, p\nexcept KeyError:\n    pass\np, q = q, p",
    "y = 1\nfor i in range(3):\n    try:\n        y = y + 5\n    except KeyError:\n        pass\n    w += y\n    y = 1",
    "stack = [3]\nwhile stack:\n    n = stack.pop()\n    w += n\n    stack.extend(range(n))",
    "groups = collections.defaultdict(list)\nfor i in range(5):\n    w *= 2\n    groups[i % 2].append(w.sum())",
    "counts = collections.Counter()\nfor i in range(5):\n    w *= 2\n    counts[i % 2] += 1",
    "grid = [[0] * 3 for _ in range(3)]\nfor i in range(3):\n    for j in range(3):\n        grid[i][j] = i * j",
    "rows = [[]] * 2\nfor i in range(2):\n    rows[0].append(i)",
    "history = {'loss': [], 'step': []}\nfor i in range(70):\n    history['loss'].append(w.sum())\n"
    "    history['step'] += [i]",
    "table.update(a=w, b=2)\nfor i in range(2):\n    table = {k: v * 2 for k, v in table.items()}\ndel table['a']",
    "a, *rest = w * 2\n(b, c), d = matrix[:2], items\nfor x, y in zip(data, items):\n    w += x * y",
    "for i in range(3):\n    items.insert(0, i)\n    w += items[1]",
    "for x in items:\n    if x < 3:\n        items.append(x + 2)",
    "best = max(range(4), key=lambda i: matrix[1, i] % 3)\norder = sorted(range(4), key=lambda i: -matrix[0, i])",
    # Aliases and views
    "v = w\nw += 1",
    "v = w[1:]\nv[0] = 5",
    "for row in w.reshape(2, 2):\n    row *= 2",
    "def f(a):\n    b = a.T\n    a += 1\n    return b\ny = f(w + 1).sum()",
    "y = view * 2\ndata += 1\nz = view * 2",
    "for i in range(2):\n    y = np.percentile(data, 9)\n    data += 1",
    "state = (w, w)\nfor i in range(2):\n    state = (state[1] + 1, state[0])",
    "np.put(data, 0, 1)\nnp.add(w, 1, out=w)\nnp.multiply(w, 2, w)\ny = w.sum()",
    "d = np.einsum('ii->i', matrix[:, :3])\nd += 1\ny = matrix.sum()",
    "flat = matrix.T.ravel()\nflat += 1\nother = matrix.ravel()\nother *= 2\ny = matrix.sum()",
    "for i in range(3):\n    matrix.flat[i] = 7\n    matrix.T[i] += 1\n    matrix[i, ::2][1] = -1",
    "for i in range(2):\n    a, b = np.split(w, 2)\n    a += 1\n    y = w.sum()",
    "matrix.shape = (4, 3)\ny = matrix.sum(axis=0)",
    "w.flags.writeable = False\ny = w * 2",
    "for i in range(2):\n    u = w * i\n    v = u\n    v += 1\nu *= 2",
    "x = np.array(1.0)\ny = x\nfor i in range(2):\n    x += 1\n    z = x[()]",
    "matrix[[0, 1]], data[:] = matrix[[1, 0]], data[::-1]\nmatrix[0], matrix[2] = matrix[2], matrix[0]",
    "c = copy.deepcopy([w, w])\nc[0] += 1\ne = copy.copy(w)\ne += 2",
    "data = data.copy()\nmatrix = matrix * 1",
    "a, b, c = w, data, matrix\nfor i in range(4):\n    b += 1\n    b = c\n    a = b\n"
    "    if i % 2:\n        c = b.copy()",
    "for i in range(3):\n    matrix *= 2\n    if i % 2:\n        matrix = matrix + 1\n    latest = matrix",
    "table = {'y': w + 1}\nfor i in range(3):\n    table['y'] += 1\n    table['y'] *= 2\n    table = {'y': w}",
    "items[0] = data if data[0] > 1 else matrix",
    # Control flow
    "for i in range(3):\n    try:\n        w += 1 / (i - 1)\n    except ZeroDivisionError as e:\n"
    "        w *= 2\n    finally:\n        w -= 1",
    "def f():\n    global n\n    n = 1\nfor i in range(2):\n    f()",
    "def f(n):\n    return 1 if n < 2 else n * f(n - 1)\ny = f(w[0] + 3)",
    "best = None\nfor i in range(2):\n    if best is None:\n        best = i",
    "name = 'a'\nif w[0] > 0:\n    name = 'b'\nprint(name)\ny = 'a' if w[0] > 0 else 'b'",
    "for i in range(3):\n    match i:\n        case 0:\n            w += 1\n        case n:\n            w *= n",
    "for i in itertools.count():\n    w *= 2\n    if w[0] > 100:\n        break",
    "numbers = iter(range(9))\nfor x in numbers:\n    if w[0] < x:\n        break\nrest = list(numbers)\ndel numbers",
    "for a, b in itertools.combinations(range(4), 2):\n    w[a] += w[b]",
    "for i in range(3):\n    act = np.tanh if i % 2 else np.sin\n    w = act(w)",
    "fs = []\nfor i in range(3):\n    fs.append(lambda x, k=i: x * k + i)\ny = [f(w) for f in fs]",
    "for i in range(3):\n    t = w * i\n    del t",
    "while True:\n    w *= 2\n    if w[0] > 9:\n        break\nelse:\n    w = None",
    "@functools.lru_cache\ndef f(n):\n    print(n)\n    return n\nfor i in range(4):\n    w += f(i % 2)",
    "def log(f):\n    @functools.wraps(f)\n    def g(*a):\n        print(f.__name__)\n        return f(*a)\n"
    "    return g\n@log\ndef h(x):\n    return x + 1\nfor i in range(2):\n    w = h(w)",
    "def g():\n    x = yield 1\n    yield x\nit = g()\ny = next(it), it.send(w.sum())\ndel it",
    "y = eval('w * 2')\nz = 'w' in globals()\nexec('w += 1')",
    "class Mode(enum.Enum):\n    A = 1\n    B = 2\nfor mode in Mode:\n"
    "    w += mode.value if mode is Mode.B else 0\ndel mode",
    # Types and libraries
    "y = math.frexp(w[0]), np.linalg.eig(np.diag(w))[0], w.cumprod(), np.unique(w), w.sum(where=w > 0)",
    "y = w.sum(axis=int(w[0]) - 1), isinstance(w, np.ndarray), type(w[0]).__name__, w.tolist(), w.nbytes, w.strides",
    "y = w * 2**70\nn = 2**70 + 1\nz = n % 7",
    "for i in range(3):\n    y = scipy.special.expit(w) + scipy.sparse.eye(4).tocsr() @ w\n    w = y / 2",
    "frame = pd.DataFrame({'a': data})\nfor i in range(2):\n    frame['b'] = frame.a * w[i]\n"
    "    w += frame.b.sum()\ny = frame.values\ndel frame",
    "masked = np.ma.masked_less(data, 1)\nfor i in range(2):\n    w += masked.mean()\ndel masked",
    "names = np.array(['a', 'b'])\nfor i in range(2):\n    w *= 2\n    y = str(names[i]) + 'c'",
    "random.seed(1)\nfor i in range(3):\n    w += random.random()",
    "out = io.StringIO()\nfor i in range(2):\n    w *= 2\n    print(i, w, file=out)\nout = out.getvalue()",
    "np.set_printoptions(precision=2)\nprint(w / 3)\nnp.set_printoptions(precision=8)\nprint(w / 3)",
    "for i in range(2):\n    print('%d %5.2f' % (i, w[0]), '{:>4}'.format(i), f'{w=}', {'k': w.sum()}, None, end='|')",
    "y = round(w.sum() / 3, 2), round(2.5), divmod(7, 2), pow(3, 4, 5), abs(-w), int('7'), float('inf'), bool(w[0])",
    "h = w.astype(np.float16)\nfor i in range(2):\n    h = h * 3\ny = w.astype(np.uint8) - 2, w.view(np.int64)",
    "y = np.zeros_like(w, dtype=int), np.array([[1, 2], [3, 4]], order='F'), np.asarray(items), np.r_[w, 1], w[None].T",
]
FAILING = [
    "w += 1\ny = w + 'x' * 2 * None",
    "for i in range(5):\n    w += 1\n    y = items[i]",
    "for i in range(5):\n    w += 1\n    y = {0: 1}[i]",
    "w += 1\nassert w.sum() < 0, 'negative'\nw += 1",
    "w += 1\na, b = w",
    "w.flags.writeable = False\nw += 1",
    "with np.errstate(divide='raise'):\n    w += 1\n    y = w / 0",
    "for i in range(3):\n    w += 1\n    if i == 1:\n        y = undefined",
    "x = None\nfor i in range(2):\n    w += 1\n    y = x + w",
    "w += 1\nimport no_such_module",
    "def f(x):\n    return x\nw += 1\nf(1, 2)",
]


@pytest.mark.parametrize("source", PROGRAMS)
def test_statements_match_python(backend, source):
    assert_matches_python(SETUP + CELL_SEPARATOR + START + source)


@pytest.mark.parametrize("source", FAILING)
def test_failing_statements_match_python(backend, source):
    assert_matches_python(SETUP + CELL_SEPARATOR + START + source, raises=True)
