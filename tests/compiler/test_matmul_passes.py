"""Scale sinking and matrix-vector batching, each alone."""

import numpy as np
import pytest
from compiler_inputs import trace_cell

from netbuilder.compiler.passes.matvec_batching import batch_matrix_vector_products
from netbuilder.compiler.passes.scale_sinking import sink_matmul_scales
from netbuilder.compiler.verifier import verify_region
from netbuilder.tensor_ir import primitives, topological_sort


def list_matmuls(region):
    nodes = [node for block in region.blocks for node in topological_sort(block.list_root_nodes())]
    return [node for node in nodes if node.primitive is primitives.MATMUL]


@pytest.mark.parametrize(
    ("source", "expected_operand"),
    [
        ("c = 2.5 * a @ b", "input"),
        ("c = a / 8 @ b", "input"),
        ("c = 1e-200 * a @ b", "multiply"),
        ("c = 8 / a @ b", "divide"),
        ("scaled = 2.5 * a\nc = scaled @ b", "multiply"),
    ],
)
def test_moderate_scale_moves_to_the_result_unless_the_operand_is_needed(source, expected_operand):
    region = trace_cell(source, a=np.ones((600, 500)), b=np.ones((500, 3)))
    sink_matmul_scales(region)
    verify_region(region)
    (matmul,) = list_matmuls(region)
    assert matmul.inputs[0].primitive.name == expected_operand


@pytest.mark.parametrize(
    ("body", "is_batched"),
    [
        ("total += (y @ x[i]).sum()", True),
        ("total += (x[:, i] @ y[:, i + 1 :]).sum()", True),
        ("total += (y[:i] @ x[-1 - i]).sum()", True),
        ("total += (y @ x[i * 7 % 130]).sum()", False),
        ("total += (y @ x[min(i, 5)]).sum()", False),
        ("total += (x[i] @ y[:, i : i + 129]).sum()", False),
        ("total += (x[i, :i] @ y[:i]).sum()", False),
        ("x[i] = y @ x[i]", False),
    ],
)
def test_product_is_batched_if_the_loop_steps_through_an_invariant_array(body, is_batched):
    x, y = np.ones((2, 130, 130))
    region = trace_cell(f"total = x[0, 0]\nfor i in range(20):\n    {body}", x=x, y=y)
    batch_matrix_vector_products(region)
    verify_region(region)
    matmuls = list_matmuls(region)
    assert bool(matmuls) == is_batched
    assert all(any(node in block.memoized_nodes for block in region.blocks) for node in matmuls)
