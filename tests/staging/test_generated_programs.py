"""Generated programs have the same results as in Python with NumPy."""

import pytest
from cell_comparison import assert_like_python
from generated import INPUTS, SEEDS, VARIABLES, generate_program


def assert_program_matches_python(seed, iteration_count):
    assert_like_python(generate_program(seed, iteration_count), [*VARIABLES, "arrays"], rtol=1e-30, **INPUTS)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_program_matches_python(seed, backend):
    assert_program_matches_python(seed, iteration_count=3)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_generated_program_matches_python_after_on_stack_replacement(seed):
    assert_program_matches_python(f"long{seed}", iteration_count=1000)
