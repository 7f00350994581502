"""Lowering to the kernel IR, the ranges of affine indices, and the printer."""

import itertools
import math
import random
import textwrap

import numpy as np
import pytest
from compiler_inputs import create_schedule

from netbuilder.compiler.codegen.kernel_ir import (
    AffineIndex,
    IndexValue,
    IndirectIndex,
    Load,
    LoopVariable,
    Scalar,
    merge_by_axes,
    split_by_axes,
)
from netbuilder.compiler.codegen.kernel_lowering import lower_kernel
from netbuilder.compiler.codegen.printer import format_kernel
from netbuilder.primitives import set_at, update_rows
from netbuilder.tensor_ir import INT64, Graph, primitives


def lower_function(function, *shapes, **options):
    schedule = create_schedule(function, *shapes, before=None, **options)
    return [lower_kernel(kernel, schedule.realized) for kernel in schedule.kernels]


class TestAffineIndex:
    row = LoopVariable("row", 4)
    column = LoopVariable("column", 3)

    def test_sum_merges_equal_terms(self):
        index = AffineIndex(1, ((self.row, 2),)).add(AffineIndex(2, ((self.column, 1), (self.row, 3))))
        assert index == AffineIndex(3, ((self.row, 5), (self.column, 1)))

    def test_range_with_a_negative_coefficient(self):
        index = AffineIndex(6, ((self.row, -2), (self.column, 1)))
        assert index.compute_range() == (0, 8)
        assert [index.is_in_bounds(size) for size in (8, 9)] == [False, True]
        assert not index.add(AffineIndex(-1)).is_in_bounds(100)

    def test_run_time_values_are_unbounded(self):
        size = Graph().add_input(INT64, ())
        assert AffineIndex.from_term(LoopVariable("i", size)).compute_range() == (0, math.inf)
        assert AffineIndex.from_term(Scalar(size)).compute_range() == (-math.inf, math.inf)
        assert AffineIndex.from_term(Scalar(size)).scale(0).compute_range() == (0, 0)
        assert not AffineIndex.from_term(self.row).is_in_bounds(size)

    def test_indirect_index_has_a_range_only_if_it_is_computed_from_loop_variables(self):
        row_index = AffineIndex.from_term(self.row)
        loaded = Load(Graph().add_input(INT64, (4,)), (4,), (row_index,))
        assert AffineIndex.from_term(IndirectIndex(IndexValue(row_index))).is_in_bounds(4)
        assert not AffineIndex.from_term(IndirectIndex(loaded)).is_in_bounds(4)


def test_merge_by_axes_inverts_split_by_axes():
    assert split_by_axes("abcd", [1, 3]) == (("a", "c"), ("b", "d"))
    assert merge_by_axes("ac", "bd", [1, 3]) == tuple("abcd")


def test_slices_and_transposes_become_one_load():
    (kernel,) = lower_function(lambda x: -x[1::2, ::-1].T, (7, 3))
    (load,) = kernel.loads
    column, row = kernel.domain
    assert load.indices == (AffineIndex(1, ((row, 2),)), AffineIndex(2, ((column, -1),)))
    assert [index.compute_range() for index in load.indices] == [(1, 5), (0, 2)]
    assert not kernel.is_contiguous


def test_shared_subexpression_is_lowered_once():
    (kernel,) = lower_function(lambda x: np.exp(x) * np.exp(x) + x, (5, 2))
    assert len(kernel.loads) == 1
    assert format_kernel(kernel).count("exp(") == 1
    assert kernel.is_contiguous


def test_reduction_has_axes_and_no_store():
    (kernel,) = lower_function(lambda x: (x * x).max(axis=1), (5, 2))
    assert kernel.reduction_axes == (1,)
    assert [reduction.combiner for reduction in kernel.reductions] == [primitives.MAXIMUM]
    assert kernel.stores == []


def test_matmul_operands_share_the_inner_variable():
    (kernel,) = lower_function(lambda a, b: np.tanh(a @ b.T), (40, 30), (20, 30))
    row, column = kernel.domain
    left, right = kernel.operands
    inner = left.variables[1]
    assert (left.variables, right.variables, inner.extent) == ((row, inner), (inner, column), 30)
    assert right.value.indices == (AffineIndex.from_term(column), AffineIndex.from_term(inner))
    assert [kernel.is_inlined_transpose(operand.node) for operand in kernel.operands] == [False, True]
    assert kernel.stores[0].value.operands == (kernel.result,)


def test_gather_by_an_array_is_indirect():
    kernels = lower_function(lambda table, ids: table[ids.astype(np.int64)] * 2, (9, 4), (6,))
    (load,) = [load for load in kernels[-1].loads if load.is_row_selection]
    assert [index.is_indirect for index in load.indices] == [True, False]
    assert load.indices[1].is_in_bounds(4)


def test_store_that_only_a_sunk_output_needs_is_sunk():
    def compute(x):
        doubled = x * 2
        return doubled, doubled + 1

    (kernel,) = lower_function(compute, (5,), sunk_output_indices=[0])
    assert [store.is_sunk for store in kernel.stores] == [True, False]


@pytest.mark.parametrize(("donatable", "copy_count"), [((), 1), ((0,), 0)])
def test_scatter_copies_its_base_unless_it_takes_the_buffer(donatable, copy_count):
    def assign_slice(x, y):
        return set_at(x, slice(2, 5), y)

    (kernel,) = lower_function(assign_slice, (8,), (3,), donatable=donatable)
    assert len(kernel.base_copies) == copy_count
    assert kernel.stores[0].indices[0].compute_range() == (2, 4)


def test_row_update_has_a_lowered_body():
    def update(table, ids, rows):
        return update_rows(lambda old, row: [old - row], [table], ids.astype(np.int64), rows)

    kernel = lower_function(update, (9, 4), (6,), (6, 4))[-1]
    assert [access.row_index.is_indirect for access in kernel.row_update.rows] == [True, False]
    assert kernel.row_update.rows[0].array is kernel.root
    assert "subtract(" in format_kernel(kernel).partition("update_rows(")[2]


def test_printer():
    (kernel,) = lower_function(lambda x, y: (x[::-2] * y).sum(axis=0), (5, 2), (2,))
    expected = f"""\
        kernel for i0 < 3, i1 < 2:
          t0 = load v0[-2 * i0 + 4, i1]  # 0..4, 0..1
          t1 = load v1[i1]  # 0..1
          t2 = multiply(t0, t1)
          {kernel.root} = reduce add(t2) over i0"""
    assert format_kernel(kernel) == textwrap.dedent(expected)


def generate_views(generator, count):
    """Return a function that applies `count` random views to an array of rank 3, and keeps that rank."""
    steps = []
    for _ in range(count):
        key = tuple(slice(generator.choice([None, 0, -1]), None, generator.choice([1, 1, -1, 2, -2])) for _ in range(3))
        steps.append((key, generator.sample(range(3), 3)))

    def apply_views(x):
        for key, axes in steps:
            x = x[key].transpose(axes)
        return x

    return apply_views


@pytest.mark.parametrize("seed", range(20))
def test_affine_indices_select_what_numpy_selects(seed):
    x = np.arange(7 * 8 * 9.0).reshape(7, 8, 9)
    apply_views = generate_views(random.Random(seed), count=2)
    expected = apply_views(x)
    (kernel,) = lower_function(lambda array: -apply_views(array), x.shape)
    (load,) = kernel.loads
    accessed = []
    for point in itertools.product(*map(range, kernel.shape)):
        values = dict(zip(kernel.domain, point, strict=True))
        indices = [
            index.constant + sum(values[term] * factor for term, factor in index.terms) for index in load.indices
        ]
        assert x[tuple(indices)] == expected[point]
        accessed.append(indices)
    exact_ranges = list(zip(np.min(accessed, axis=0), np.max(accessed, axis=0), strict=True))
    assert [index.compute_range() for index in load.indices] == exact_ranges
