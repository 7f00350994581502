"""Seeded random notebooks, whose loops use classes, aliases, views, containers, generators and library calls."""

import random
import re
import textwrap

from python_comparison import CELL_SEPARATOR, MAGIC

DEFINITIONS = """\
import collections, copy, dataclasses, json, math, pickle, statistics
class Layer:
    created = 0
    def __init__(self, w):
        self.w, self.steps, self.cache = w, 0, None
    @property
    def norm(self):
        return np.abs(self.w).sum()
    @property
    def flipped(self):
        return self.w[::-1]
    def __len__(self):
        return self.steps
    def __call__(self, x):
        self.cache = x
        return np.tanh(x * self.w)
    def update(self, g, rate=0.25):
        self.w -= rate * np.tanh(g)
        self.steps += 1
    def parameters(self):
        yield self.w
@dataclasses.dataclass
class Record:
    step: int
    value: float = 0.0
def decay(x, rate=0.5):
    x *= rate
    return x
def pick(flag, x, y):
    if flag:
        return x
    return y
def iterate_halves(x):
    for start in range(0, len(x), 2):
        yield x[start : start + 2]
def count_down(n):
    return 0 if n <= 0 else 1 + count_down(n - 1)
def note(tag):
    events.append(json.dumps([tag, k, round(float(a.sum()), 3) + 0, first.steps]))
def make_accumulator():
    total = 0.0
    def add(x):
        nonlocal total
        total = 0.5 * total + x
        return total
    return add
"""
STATE = """\
a, b, m = np.array([0.31, -1.23, 2.07, 0.59]), np.array([1.13, 0.47, -0.71, 1.91]), np.arange(12.0).reshape(3, 4) / 7
s, t, k, best, label = 0.37, 1.21, 2, None, "start"
first, second = Layer(a * 0.9), Layer(b + 0.11)
arrays, table, pair = [a + 1.3, first.w], {"x": b * 1.7, "y": a - 0.13}, (0.23, b * 0.3)
numbers, history, events, counts, recent = [0.53], [], [], {}, collections.deque(maxlen=2)
accumulate = make_accumulator()
"""

# `<name>` is replaced by one of the alternatives for that name. The first of each has no placeholder.
GRAMMAR = {
    "layer": ["first", "second"],
    "holder": ["a", "b", "<layer>.w", "arrays[0]", "arrays[-1]", "table['x']", "table['y']"],
    "reference": [
        *["a", "<holder>", "<holder>", "<holder>", "<holder>", "pair[1]", "m[1]", "m[<int> % 3]", "<holder>[::-1]"],
        *["<layer>.flipped", "pick(<test>, <holder>, <holder>)", "m.reshape(-1)[2:6]", "arrays[<int> % 2]"],
    ],
    "new": [
        *["b * 0.7", "np.tanh(<array> + <array>)", "<array> * 0.6 + 0.1", "<reference>.copy()", "<layer>(<array>)"],
        *["np.sin(<array> * <float>)", "np.full(4, <float>)", "np.cumsum(<array>) / 3", "np.roll(<array>, <int>)"],
        *["np.gradient(<array>)", "pickle.loads(pickle.dumps(<reference>))", "copy.deepcopy(table)['x']"],
        "np.array([x * 0.5 for x in <array>])",
    ],
    "array": ["b", "<reference>", "<reference>", "<new>"],
    "int": ["k", "1", "len(<layer>)", "len(numbers)", "len(history)", "<layer>.steps", "k + 1", "count_down(k % 3)"],
    "float": [
        *[
            "s",
            "t",
            "0.43",
            "(<array>).mean()",
            "float((<array>)[<int> % 4])",
            "<layer>.norm / 9",
            "numbers[-1]",
            "pair[0]",
        ],
        *["math.cos(<float> + <int>)", "accumulate(<float>)", "sum(x[0] for x in arrays) / 5", "max(<float>, <float>)"],
        *["statistics.fmean(numbers)", "np.percentile(<array>, 30)", "(<float> if <test> else <float>)"],
        *["sum(map(np.mean, table.values())) / 3", "sorted(numbers, key=abs)[0]", "counts.get(k % 3, 0.0)"],
    ],
    "test": [
        *["k % 2", "<float> > 0.2917", "<int> % 3 == 0", "best is None", "<test> and <test>", "not history"],
        *["isinstance(<holder>, np.ndarray)", "label == 'start'", "'z' in table", "<layer>.cache is not None"],
    ],
    "simple": [
        *["k += 1", "k = (k + <int>) % 7", "s = <float>", "t += <float> / 4", "<holder> = <array>", "<holder> = <new>"],
        *["<holder> += <array> / 4", "<holder> *= 0.8", "<reference>[<int> % 4] = <float>", "decay(<reference>)"],
        *["<reference>[1:3] -= 0.17", "<layer>.update(<array>)", "a, b = b, a", "first, second = second, first"],
        *["<layer> = Layer(<array>)", "Layer.created += 1", "pair = (<float>, <array>)", "best = <array>"],
        *["best = {'step': <int>, 'w': <new>}", "numbers.append(<float>)", "numbers[0] = <float>", "note(<int>)"],
        *["history.append({'k': k, 'w': <array>})", "history.append(Record(<int>, <float>))", "table['z'] = <new>"],
        *["arrays.append(<array>)", "arrays = [<array>, <new>]", "table = {'x': <new>, 'y': <array>}"],
        *["counts[k % 3] = <float>", "recent.append(<float>)", "label = f'step {<int>}'", "arrays.reverse()"],
        *["print(label, <int>, f'{<float> + 99:.3f}')", "np.copyto(<holder>, <array>)", "m -= m.mean(axis=0) / 3"],
        *["np.put(<holder>, 1, <float>)", "numbers = numbers[-3:] + [<float>]", "s, t = t, <float>"],
    ],
    "loop": [
        *["for i in range(3):", "for i in range(k % 3):", "for row in m:\n    row += <float> / 9"],
        *["for p in <layer>.parameters():\n    p *= 0.9", "for half in iterate_halves(<holder>):\n    s = half[0]"],
        *["for i, p in enumerate(arrays[:2]):\n    p -= i / 8", "for name in ('x', 'y'):\n    t = table[name][1]"],
        "for layer in [first, second]:\n    layer.update(<array>)",
    ],
}


class _NotebookGenerator:
    def __init__(self, seed):
        self._random = random.Random(seed)
        # Each notebook uses a part of the grammar, so that many have no host call, and the rest a few kinds.
        self._grammar = {
            name: [options[0], *(option for option in options[1:] if self._random.random() < 0.6)]
            for name, options in GRAMMAR.items()
        }

    def expand_symbol(self, name, depth=0):
        template = self._random.choice(self._grammar[name]) if depth < 4 else self._grammar[name][0]
        return re.sub(r"<(\w+)>", lambda match: self.expand_symbol(match[1], depth + 1), template)

    def generate_block(self, depth, is_in_loop):
        statements = [self._generate_statement(depth, is_in_loop) for _ in range(self._random.randint(1, 3))]
        return textwrap.indent("\n".join(statements), "    ")

    def _generate_statement(self, depth, is_in_loop):
        sample = self._random.random() if depth < 3 else 1
        if sample < 0.13:
            return self.generate_loop(depth)
        if sample < 0.3:
            branch = f"if {self.expand_symbol('test')}:\n{self.generate_block(depth + 1, is_in_loop)}"
            return f"{branch}\nelse:\n{self.generate_block(depth + 1, is_in_loop)}" if sample < 0.2 else branch
        if sample < 0.34 and is_in_loop:
            return f"if {self.expand_symbol('test')}:\n    {self._random.choice(['break', 'continue'])}"
        if sample < 0.36:
            return f"try:\n    s = b[k]\n{self.generate_block(depth + 1, is_in_loop)}\nexcept IndexError:\n    k = 0"
        return self.expand_symbol("simple")

    def generate_loop(self, depth):
        header = self.expand_symbol("loop") if depth else "for step in range(4):"
        return f"{header}\n{self.generate_block(depth + 1, True)}"

    def generate_cell(self):
        before, after = ([self.expand_symbol("simple") for _ in range(self._random.randint(0, 2))] for _ in range(2))
        return "\n".join([*before, self.generate_loop(0), *after])

    def generate_notebook(self):
        setup = self._random.choice(
            [
                [DEFINITIONS + STATE, ""],
                [DEFINITIONS, STATE],
                ["", DEFINITIONS + STATE],
                [MAGIC + DEFINITIONS + STATE, ""],
            ]
        )
        cells = [setup[0], MAGIC + setup[1] + self.generate_cell()]
        if self._random.random() < 0.5:
            cells += [self.expand_symbol("simple"), MAGIC + self.generate_cell()]
        return CELL_SEPARATOR.join(cells)


def generate_notebook(seed):
    return _NotebookGenerator(seed).generate_notebook()
