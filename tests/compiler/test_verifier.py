"""The verifier rejects broken IR. `conftest.py` runs it after each pass in all other tests."""

import numpy as np
import pytest
from compiler_inputs import create_schedule, trace_cell

from netbuilder.compiler.abstract_values import AbstractValue
from netbuilder.compiler.verifier import verify_region, verify_schedule
from netbuilder.tensor_ir import VerificationError


@pytest.fixture
def region():
    return trace_cell("for i in range(9):\n    x = x * 2", x=np.ones(2))


@pytest.fixture
def schedule():
    return create_schedule(lambda x: x - x.sum(axis=0), (8, 8), before=None, donatable=[0])


def test_successor_outside_the_region_is_rejected(region):
    del region.blocks[1]
    with pytest.raises(VerificationError, match="is not in the region"):
        verify_region(region)


def test_edge_with_other_types_is_rejected(region):
    header = region.blocks[1]
    header.entry_types = {**header.entry_types, region.cfg.blob_names.index("x"): AbstractValue.from_value(np.ones(3))}
    with pytest.raises(VerificationError, match="assumes"):
        verify_region(region)


def test_read_before_computation_is_rejected(schedule):
    schedule.steps.reverse()
    with pytest.raises(VerificationError, match="is read before it is computed"):
        verify_schedule(schedule)


def test_read_after_donation_is_rejected(schedule):
    first_kernel = schedule.kernels[0]
    first_kernel.input_output_aliases[first_kernel.members[0]] = schedule.graph.nodes[0]
    with pytest.raises(VerificationError, match="is read after its buffer is overwritten"):
        verify_schedule(schedule)


def test_hoisting_of_a_variant_node_is_rejected(schedule):
    schedule.hoisted.add(schedule.kernels[0].members[0])
    with pytest.raises(VerificationError, match="which the loop changes"):
        verify_schedule(schedule)
