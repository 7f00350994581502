"""Compiled code on slices has exactly NumPy's results."""

import numpy as np
import pytest
from cell_comparison import assert_like_python
from generated import SEEDS
from generated_slices import ARRAY_NAMES, SliceProgramGenerator

from netbuilder import workspace
from netbuilder.control import staged

EXACT = 1e-300


@pytest.fixture(autouse=True)
def jit_backend(monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_generated_slice_assignments(seed):
    generator = SliceProgramGenerator(seed, size=[300, 40, 300, 150_000][seed % 4])
    assert_like_python(generator.generate_program(), ARRAY_NAMES, rtol=EXACT, **generator.inputs)


@pytest.mark.parametrize("shape", [(401, 403), (150_001, 1), (53, 55, 57)])
def test_chain_of_large_stencils_with_boundary_conditions(shape):
    source = """
        for t in range(2):
            a[0] = t
            a[1:] -= b[1:] - b[:-1]
            b[2:-2] = a[4:] + a[:-4] - b[1:-3]
            b[-1] = b[-3]
            c = np.zeros_like(a)
            c[3:] = b[:-3] - a[3:]
            a[:-1] += c[1:]
    """
    a, b = np.random.default_rng(0).integers(0, 9, (2, *shape))
    assert_like_python(source, ["a", "b", "c"], a=a.copy(), b=b.copy())


def test_index_that_wraps_around_is_not_taken_for_a_different_one():
    source = """
        for t in range(2):
            a[t, 1:] = a[t - 4, :-1] + 1
            b[t] = a[t - 4] * 2
    """
    assert_like_python(source, a=np.arange(80.0).reshape(4, 20), b=np.zeros((4, 20)))


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_padding_of_static_and_dynamic_sizes(mode):
    source = f"""
        total = np.pad(a, ((1, 7), (3, 2)), "{mode}") * 2
        for n in range(2, 21, 6):
            b = np.pad(a[:, :n], ((0, 0), (3, 2)), "{mode}") + 1
            total[:5, : n + 5] += b
    """
    assert_like_python(source, ["total"], a=np.arange(105.0).reshape(5, 21))


def test_rotation_by_every_shift():
    source = """
        for shift in range(-20, 21):
            a = a + np.roll(np.roll(a, shift)[::-1], 3) - np.roll(a[: shift + 20], 1).sum()
    """
    assert_like_python(source, ["a"], a=np.arange(19))


def test_update_through_a_view_assigns_only_its_elements():
    source = """
        for t in range(3):
            view = a[-2:0:-1, 1:]
            view[t, ::2] += t + 1
    """
    program = assert_like_python(source, ["a"], a=np.zeros((6, 9)))
    assert workspace.explain(program).format_ir(after="store sinking").count("scatter(") == 1


def test_slice_with_constant_arithmetic_has_a_static_length():
    source = """
        for t in range(2):
            n = x.shape[0]
            x[1 : n - 1] = x[2:n] - x[: n - 2]
    """
    program = assert_like_python(source, ["x"], x=np.arange(9.0) ** 3)
    assert "float64[7] = subtract" in workspace.explain(program).format_ir(after="store sinking")


def test_division_by_a_scalar_has_the_bits_of_ieee_division():
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 2.3e-308, 1.7e308]
    any_magnitude = np.ldexp(rng.uniform(-2, 2, 2000), np.sort(rng.integers(-1074, 1023, 2000)))
    x = np.concatenate([np.repeat(special, 8), rng.normal(size=2001), any_magnitude])
    divide = staged(lambda x, divisor: x / divisor)
    for divisor in [*special, 3.0, -3.0, np.nextafter(2, 0), *np.ldexp(rng.uniform(1, 2, 40), np.arange(-60, 60, 3))]:
        with np.errstate(all="ignore"):
            expected = x / divisor
        actual = divide(x, np.float64(divisor))
        is_number = ~np.isnan(expected)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))
