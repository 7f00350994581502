"""The estimated costs of kernels."""

import math
import types

import numpy as np
import pytest
from compiler_inputs import create_schedule

from netbuilder.compiler.codegen.cost_model import CostModel, estimate_element_count
from netbuilder.compiler.codegen.kernel_lowering import lower_kernel
from netbuilder.tensor_ir import INT64, Graph

MODEL = CostModel(
    block_overhead=1, operator_overhead=4, kernel_overhead=16, operations_per_unit=2, multiply_adds_per_operation=10
)
INTEGER_ARITHMETIC = types.SimpleNamespace(
    add=lambda left, right: left + right,
    multiply=lambda *factors: math.prod(factors),
    divide=lambda dividend, divisor: dividend // divisor,
)


def estimate_last_kernel(function, *shapes, dynamic_size=None):
    schedule = create_schedule(function, *shapes, before=None)
    kernel = lower_kernel(schedule.kernels[-1], schedule.realized)

    def get_sizes(shape):
        return [dim if isinstance(dim, int) else dynamic_size for dim in shape]

    return MODEL.estimate_kernel_cost(kernel, INTEGER_ARITHMETIC, get_sizes)


def test_element_count_substitutes_each_dynamic_size():
    size = Graph().add_input(INT64, ())
    assert estimate_element_count((3, size, size), dynamic_size=10) == 300
    assert estimate_element_count((), dynamic_size=10) == 1


@pytest.mark.parametrize(
    ("function", "point_operations"),
    [(np.negative, 2), (lambda x: np.sqrt(-x), 3), (np.exp, 25), (np.sort, 768)],
)
def test_cost_is_the_operations_of_all_points(function, point_operations):
    assert estimate_last_kernel(function, (100,)) == 100 * point_operations // MODEL.operations_per_unit


def test_domain_that_exceeds_the_cache_costs_more_for_each_point():
    assert estimate_last_kernel(np.negative, (1 << 20,)) == 5 * 1024 * estimate_last_kernel(np.negative, (1 << 10,))


def test_matmul_cost_grows_with_the_inner_size():
    costs = [estimate_last_kernel(np.matmul, (40, inner), (inner, 20)) for inner in (100, 200)]
    extra_operations = 40 * 20 * 100 // MODEL.multiply_adds_per_operation
    assert costs[1] - costs[0] == extra_operations // MODEL.operations_per_unit


def test_gather_of_elements_costs_more_than_one_of_rows():
    def gather(table, ids):
        return table[ids.astype(np.int64)]

    assert estimate_last_kernel(gather, (50,), (600,)) > 2 * estimate_last_kernel(gather, (50, 10), (60,))


def test_dynamic_size_comes_from_the_back_end():
    costs = [estimate_last_kernel(lambda x: -x[x > 0], (100,), dynamic_size=size) for size in (10, 30)]
    assert costs[1] == 3 * costs[0] > 0
