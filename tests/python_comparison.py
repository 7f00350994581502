"""Running a notebook with and without `%%netbuilder`, and comparing the observable state afterwards."""

import collections
import contextlib
import io
import itertools
import linecache
import textwrap
import types
from typing import NamedTuple

import numpy as np

from netbuilder import workspace
from netbuilder.control import build_cell, staged

MAGIC = "%%netbuilder\n"
CELL_SEPARATOR = "\n---\n"
_serials = itertools.count()


class Outcome(NamedTuple):
    namespace: dict
    output: str
    errors: list  # the exception of each cell, or None
    programs: list


def split_cells(notebook):
    """Return the cells of `notebook`. If none has the magic, the last one gets it."""
    cells = [f"{cell.strip()}\n" for cell in textwrap.dedent(notebook).split(CELL_SEPARATOR)]
    if not any(cell.startswith(MAGIC) or "@staged" in cell for cell in cells):
        cells[-1] = MAGIC + cells[-1]
    return cells


def run_notebook(notebook, is_staged):
    namespace = {"__name__": "__main__", "np": np, "staged": staged if is_staged else lambda function: function}
    errors, programs = [], []
    with contextlib.redirect_stdout(io.StringIO()) as output, np.errstate(all="ignore"):
        for cell in split_cells(notebook):
            source = cell.removeprefix(MAGIC)
            try:
                if is_staged and cell.startswith(MAGIC):
                    programs.append(build_cell(source, namespace).program)
                    workspace.RunPlan(programs[-1])
                else:
                    filename = f"<ipython-input-{next(_serials)}>"
                    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
                    exec(compile(source, filename, "exec"), namespace)
                errors.append(None)
            except Exception as error:
                errors.append(error)
    del namespace["staged"]
    namespace.pop("__builtins__", None)
    return Outcome(namespace, output.getvalue(), errors, programs)


class _Comparison:
    """Compares two object graphs: types, values, and which mutable objects are the same or share memory."""

    def __init__(self):
        self._expected_by_actual, self._actual_by_expected = {}, {}
        self._arrays = []

    def _is_first_visit(self, actual, expected, path):
        is_new = id(actual) not in self._expected_by_actual
        known_expected, first_path = self._expected_by_actual.setdefault(id(actual), (expected, path))
        assert known_expected is expected, f"{path} is the same object as {first_path}, but not in Python"
        known_actual, first_path = self._actual_by_expected.setdefault(id(expected), (actual, path))
        assert known_actual is actual, f"{path} is the same object as {first_path} only in Python"
        return is_new

    def compare_objects(self, actual, expected, path):
        if callable(expected) and hasattr(expected, "__name__"):
            assert actual.__name__ == expected.__name__, path
            return
        assert type(actual).__name__ == type(expected).__name__, f"{path} is {actual!r}, expected {expected!r}"
        if isinstance(expected, float | np.floating):
            _assert_close(actual, expected, path)
        elif isinstance(expected, int | str | bytes | complex | range | slice | set | frozenset | np.generic | None):
            assert actual == expected, f"{path} is {actual!r}, expected {expected!r}"
        elif isinstance(expected, types.ModuleType):
            assert actual is expected, path
        elif isinstance(expected, tuple) or self._is_first_visit(actual, expected, path):
            self._compare_contents(actual, expected, path)

    def _compare_contents(self, actual, expected, path):
        if isinstance(expected, np.ndarray):
            _assert_close(actual, expected, path)
            for other_actual, other_expected, other_path in self._arrays:
                is_shared = np.shares_memory(expected, other_expected)
                assert np.shares_memory(actual, other_actual) == is_shared, f"{path}, {other_path}: shared={is_shared}"
            self._arrays.append((actual, expected, path))
        elif isinstance(expected, list | tuple | collections.deque):
            assert len(actual) == len(expected), f"{path} is {actual!r}, expected {expected!r}"
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                self.compare_objects(*pair, f"{path}[{index}]")
        elif isinstance(expected, dict):
            assert list(actual) == list(expected), f"{path} has the keys {list(actual)}, expected {list(expected)}"
            for key in expected:
                self.compare_objects(actual[key], expected[key], f"{path}[{key!r}]")
        elif type(expected).__module__ in ("__main__", "types"):
            self.compare_objects(_get_attributes(actual), _get_attributes(expected), f"vars({path})")


def _get_attributes(instance):
    names = [name for name in getattr(type(instance), "__slots__", ()) if hasattr(instance, name)]
    return dict(sorted({**getattr(instance, "__dict__", {}), **{x: getattr(instance, x) for x in names}}.items()))


def _assert_close(actual, expected, path):
    expected = np.asarray(expected)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, err_msg=path, strict=True)
        return
    tolerance = 1000 * float(np.finfo(expected.dtype).eps)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, err_msg=path, strict=True)


def assert_same_outcome(actual, expected):
    for actual_error, expected_error in zip(actual.errors, expected.errors, strict=True):
        if actual_error and not (expected_error and isinstance(actual_error, type(expected_error))):
            raise actual_error
        assert actual_error or not expected_error, f"Python raises {expected_error!r}"
    assert actual.output == expected.output
    assert sorted(actual.namespace) == sorted(expected.namespace)
    comparison = _Comparison()
    for name in sorted(expected.namespace):
        comparison.compare_objects(actual.namespace[name], expected.namespace[name], name)


def assert_matches_python(notebook, raises=False):
    """Assert that staging changes nothing in `notebook`, whose cells are separated by `---`. Return the outcome."""
    expected = run_notebook(notebook, is_staged=False)
    assert any(expected.errors) == raises, expected.errors
    actual = run_notebook(notebook, is_staged=True)
    assert_same_outcome(actual, expected)
    return actual


def list_host_calls_in_loops(program):
    """Return the source location of each host call inside a loop of a cell's program."""
    return [site.source_location for site in program.interface.calls if site.is_in_loop and not site.operand_positions]
