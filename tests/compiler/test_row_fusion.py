"""Row fusion, and the fusion of sibling reductions."""

import numpy as np
import pytest
from compiler_inputs import create_schedule, list_primitive_names

from netbuilder.compiler.passes.row_fusion import fuse_rows
from netbuilder.compiler.verifier import verify_schedule

MATRIX = (512, 512)
VECTOR = (512,)


def run_row_fusion(function, *shapes, fuses_rows=True, **options):
    schedule = create_schedule(function, *shapes, before=fuse_rows, fuses_rows=fuses_rows, **options)
    fuse_rows(schedule)
    verify_schedule(schedule)
    return schedule


def list_stage_counts(schedule):
    return [len(kernel.stages) for kernel in schedule.kernels]


@pytest.mark.parametrize(
    ("function", "expected_counts"),
    [
        (lambda a, x: (a @ x) @ a, [2, 0]),
        (lambda a, x: (a @ x, x @ a), [2, 0]),
        (lambda a, x: 2 * a.T @ np.tanh(a @ x + x), [3, 0]),
        (lambda a, x: (x @ a + x, a @ x), [2, 0, 0]),  # the addition moves after the sweep
        (lambda a, x: a @ x, [0]),
        (lambda a, x: a @ (a @ x), [0, 0]),  # each row needs all of the first product
        (lambda a, x: a - a.sum(axis=0), [1, 0, 0]),
        (lambda a, x: a - (a @ x)[::-1, None], [0, 0]),
    ],
)
def test_stages_share_rows_and_read_only_complete_results(function, expected_counts):
    assert list_stage_counts(run_row_fusion(function, MATRIX, VECTOR)) == expected_counts


def test_small_matrices_and_other_back_ends_keep_their_kernels():
    def function(a, x):
        return (a @ x) @ a

    assert list_stage_counts(run_row_fusion(function, (64, 64), (64,))) == [0, 0]
    assert list_stage_counts(run_row_fusion(function, MATRIX, VECTOR, fuses_rows=False)) == [0, 0]


def test_a_vector_is_not_overwritten_while_later_rows_read_it():
    schedule = run_row_fusion(lambda a, x: (x + a @ x, a.sum(axis=0)), MATRIX, VECTOR, donatable=[1])
    sweep = schedule.kernels[0]
    assert len(sweep.stages) == 2 and not sweep.input_output_aliases


def test_intermediates_need_memory_for_one_tile():
    def compute_softmax(x):
        exponentials = np.exp(x - x.max(-1, keepdims=True))
        return exponentials / exponentials.sum(-1, keepdims=True)

    (kernel,) = run_row_fusion(compute_softmax, (8, 64, 512)).kernels
    assert kernel.row_tiling.rank == 2
    assert list_primitive_names(kernel.row_tiling.tile_local_members) == ["reduce", "reduce"]


def test_sibling_reductions_share_a_kernel():
    schedule = create_schedule(lambda x, y: (x.min(), y.sum(), x.max()), (8,), (8,), before=None)
    assert [len(kernel.reductions) for kernel in schedule.kernels] == [2, 1]
