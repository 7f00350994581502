"""A buffer is donated only after its last read, which for a loop invariant is in the last iteration."""

import numpy as np
import pytest
from cell_comparison import assert_like_python
from generated import SEEDS, ArrayLoopGenerator

from netbuilder.compiler.pipeline import schedule_graph
from netbuilder.compiler.schedule import MatmulLayout, ScheduleOptions
from netbuilder.tensor_ir import FLOAT64, Graph, primitives
from netbuilder.tracing import Tracer


def schedule_centering(reads_sum_in_loop):
    """Return the hoisted kernels of a loop body that subtracts the column means of an invariant matrix."""
    with Graph().record_nodes() as graph:
        x, centered, total = (Tracer(graph.add_input(FLOAT64, shape)) for shape in [(2, 3), (2, 3), (3,)])
        outputs = [(total + x.sum(0)).node] if reads_sum_in_loop else []
        outputs.append((centered + (x - x.mean(0))).node)
    options = ScheduleOptions(
        select_matmul_layout=lambda _: MatmulLayout.ANY,
        donatable_inputs=[centered.node, total.node],
        loop_invariant_inputs=[x.node],
    )
    return [kernel for kernel in schedule_graph(graph, outputs, options).kernels if kernel.is_hoisted]


@pytest.mark.parametrize(("reads_sum_in_loop", "expected_donors"), [(True, []), (False, [primitives.REDUCE])])
def test_hoisted_buffer_is_donated_unless_the_loop_reads_it(reads_sum_in_loop, expected_donors):
    kernels = schedule_centering(reads_sum_in_loop)
    donors = [donor for kernel in kernels for donor in kernel.input_output_aliases.values()]
    assert [donor.primitive for donor in donors] == expected_donors


@pytest.mark.parametrize("first_statement", ["total += x.sum(axis=0)", "total[0] += x.sum(axis=0)[step % 3]"])
def test_invariant_sum_survives_the_mean_computed_from_it(first_statement, compiler):
    source = f"""
        total, centered = np.zeros(3), np.zeros((4, 3))
        for step in range(5):
            {first_statement}
            centered += x - x.mean(axis=0)
    """
    assert_like_python(source, x=np.arange(12.0).reshape(4, 3))


def assert_generated_loop_matches_python(seed):
    generator = ArrayLoopGenerator(seed)
    assert_like_python(generator.generate_program(), list("abrs"), rtol=1e-30, **generator.inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_loop_with_shared_subexpressions(seed, monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")
    assert_generated_loop_matches_python(seed)


@pytest.mark.parametrize("seed", SEEDS[::16])
def test_generated_loop_with_shared_subexpressions_on_the_gpu(seed, gpu):
    assert_generated_loop_matches_python(seed)
