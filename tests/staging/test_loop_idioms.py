"""Common loop idioms and string formatting in staged code."""

import numpy as np
import pytest
from cell_comparison import assert_like_python, run_in_python

from netbuilder.printer import to_source

INPUTS = {"v": np.random.default_rng(0).normal(size=300), "m": np.arange(600.0).reshape(200, 3)}
LOOPS = [
    "for i, x in enumerate(v[1:], start=2):\n    r += i * x",
    "for i, (x, (a, b, c)) in enumerate(zip(v, m)):\n    r += x * a - i * c",
    "for i in reversed(range(3, 400, 2)):\n    r = r / 2 + i",
    "for x in reversed(v):\n    if x > 2:\n        break\n    r += x\nelse:\n    r = -1",
    "for n in range(4):\n    for i, x in zip(reversed(range(n)), v[:n], strict=True):\n        r += i * x",
    "import itertools\nfor i, j in itertools.product(range(2, 20), range(9, 0, -1)):\n    r = r / 2 + i * v[j]",
    "for n in range(4):\n    r += sum(v[i] * j for i in range(n) if i != 1 for j in range(i + 2))",
    "r = sum([x * y for x, y in zip(v, m[:, 0])]), max(abs(x) for x in v), min(-i for i in range(99) if v[i] > 0)",
    "r = any(v[i] > 1 for i in range(10**6)), all(x < 9 for x in v)",
    "r = np.array([[x, 2 * x] for x in v])",
    "for n in range(1, 4):\n    r += np.mean([v[i] ** 2 for i in range(n)])",
]


@pytest.mark.parametrize("source", LOOPS)
def test_long_loops_are_not_unrolled(source):
    program = assert_like_python("r = 0\n" + source, ["r"], **INPUTS)
    assert sum(map(len, program.Nets())) < 150


@pytest.mark.parametrize("source", LOOPS[:6])
def test_printed_source_of_a_loop_is_equivalent(notebook, source):
    notebook.update(INPUTS)
    program = assert_like_python("r = 0\n" + source, ["r"], **INPUTS)
    assert notebook.run(to_source(program))["r"] == pytest.approx(run_in_python("r = 0\n" + source, **INPUTS)["r"])


def test_a_loop_that_indexes_a_list_is_unrolled():
    assert_like_python("w = list(range(70))\nr = 0\nfor i, x in enumerate(v[:70]):\n    r += w[i] * x", ["r"], **INPUTS)


def test_a_strict_zip_checks_its_lengths(notebook):
    notebook.update(INPUTS)
    with pytest.raises(ValueError, match="differ in length"):
        notebook.run("for x, row in zip(v, m, strict=True):\n    pass")


def test_percent_formatting_and_str_format_match_python(notebook, capsys):
    source = """for i in range(2):
    print("%3d|%-8.3f|%+.1e|%s|%5s|100%%|%04x|%d|%s" % (i, v[i], i, v[:i], i, i + 10, v[i] * 9, "a"), "%g" % v[i])
    print("%(i)r" % {"i": i}, "{} {:>{}.2f} {x!r} {{}}".format(i, v[i], 9, x=i), "{0}{0}".format(i))"""
    run_in_python(source, **INPUTS)
    expected = capsys.readouterr().out
    notebook.update(INPUTS)
    notebook.run(source)
    assert capsys.readouterr().out == expected


def test_view_reflects_an_update_of_its_base(backend):
    assert_like_python("for k in range(3):\n    x = m[k:, k]\n    m[k:] -= 1", **INPUTS)


def test_a_processor_appends_to_a_list_of_the_cell(notebook):
    notebook.run("""
        from netbuilder.control import CountUntil, pipe
        values = []
        def record_value(record):
            values.append(record.iter() * 2)
        with ops.task_group():
            pipe(CountUntil(3), processor=record_value)
    """)
    assert np.ravel(notebook["values"]).tolist() == [0, 2, 4]


def test_loops_that_require_static_values_match_python():
    source = "n = sum(d.get(i, 0) for i in range(99))\nlog = []\nfor i, x in enumerate(v[:70]):\n    log.append((i, x))"
    assert_like_python(source + "\nr = log[n][1]", ["r"], d={3: 4}, **INPUTS)


def test_a_loop_variable_is_a_key_for_get(notebook):
    assert notebook.run("r = 0\nfor i in range(5):\n    r += {3: 4}.get(i, 0)")["r"] == 4
