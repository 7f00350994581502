"""The analysis that finds the kernels that can sweep their rows together."""

import numpy as np
import pytest
from compiler_inputs import trace_cell

from netbuilder.compiler.codegen.block_plan import PlanOptions
from netbuilder.compiler.codegen.region_plan import plan_region
from netbuilder.compiler.codegen.wavefronts import find_wavefronts
from netbuilder.compiler.schedule import MatmulLayout

OPTIONS = PlanOptions(reserved_words=2, select_matmul_layout=lambda node: MatmulLayout.ANY, fuses_slices=True)


def list_lags_and_leads(second_statement, partition_count=2):
    source = f"for t in range(2):\n    b[1:-1] = a[2:] + a[:-2]\n    {second_statement}"
    region = trace_cell(source, a=np.zeros((64, 4)), b=np.zeros((64, 4)), c=np.zeros((64, 4)))
    plans = plan_region(region, OPTIONS).blocks.values()
    wavefronts = [wavefront for plan in plans for wavefront in find_wavefronts(plan, partition_count)]
    return [(stage.lag, stage.lead) for wavefront in wavefronts for stage in wavefront.stages]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("c[:-3] = b[3:]", [(0, 0), (3, 0)]),
        ("c[3:] = b[:-3]", [(0, 0), (0, 3)]),
        ("a[:] = c + 1", [(0, 0), (1, 1)]),
        ("c[:] = b[::-1]", []),
        ("c[:] = b[9]", []),
    ],
)
def test_stage_keeps_the_distance_that_its_dependences_need(statement, expected):
    assert list_lags_and_leads(statement) == expected


def test_partitions_must_be_longer_than_their_gaps():
    assert list_lags_and_leads("c[:-3] = b[3:]", partition_count=16) == []
