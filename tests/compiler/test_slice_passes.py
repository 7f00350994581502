"""The scheduling passes on slices, each alone."""

import numpy as np
import pytest
from compiler_inputs import create_schedule, list_primitive_names, trace_cell

from netbuilder.compiler.passes.buffer_assignment import assign_buffers
from netbuilder.compiler.passes.dense_updates import find_dense_updates
from netbuilder.compiler.passes.hoisting import hoist_loop_invariants
from netbuilder.compiler.passes.realization import select_realized_nodes
from netbuilder.compiler.passes.slice_fusion import fuse_slice_assignments
from netbuilder.primitives import set_at
from netbuilder.tensor_ir import primitives

VECTOR = (16,)
MATRIX = (16, 16)
s_ = np.s_


def run_pass(compiler_pass, function, *shapes, **options):
    options.setdefault("donatable", range(len(shapes)))
    schedule = create_schedule(function, *shapes, before=compiler_pass, fuses_slices=True, **options)
    compiler_pass(schedule)
    return schedule


def list_realized(schedule):
    return list_primitive_names(node for node in schedule.realized if node.primitive is not primitives.INPUT)


def compute_difference(x):
    return x[1:] - x[:-1]


@pytest.mark.parametrize(
    ("key", "is_dense"), [(s_[1:-1, 1:-1], True), (s_[:], True), (s_[:8], False), (s_[3], False), (s_[::-1], False)]
)
def test_update_is_dense_if_it_assigns_a_box_with_most_elements(key, is_dense):
    schedule = run_pass(find_dense_updates, lambda x: set_at(x, key, 1.0), MATRIX)
    assert bool(schedule.dense_updates) == is_dense


class TestRealization:
    @pytest.mark.parametrize(
        ("function", "expected_names"),
        [
            (lambda x: compute_difference(x * x), ["subtract"]),
            (lambda x: compute_difference(np.exp(x)), ["exp", "subtract"]),
            (lambda x: -np.exp(x)[1:], ["negative"]),
            (lambda x: np.roll(x, 1, 0) + np.roll(np.roll(x, 1, 0), -1, 1), ["add"]),
            (lambda x: (x[0] * 2) + x, ["multiply", "add"]),
            (lambda x: (x * 2)[1:] @ x, ["multiply", "matmul"]),
            (lambda x: set_at(np.zeros_like(x), s_[1:], compute_difference(x)), ["scatter"]),
        ],
    )
    def test_expression_is_recomputed_only_if_that_is_cheap(self, function, expected_names):
        assert list_realized(run_pass(select_realized_nodes, function, MATRIX)) == expected_names

    @pytest.mark.parametrize(
        ("function", "expected_names"),
        [
            (lambda x: set_at(x, s_[3, :4], x[3, :4] + x[2, 1:5]), ["scatter"]),
            (lambda x: set_at(x, s_[3, 1::2], x[3, :-1:2] * 2), ["scatter"]),
            (lambda x: set_at(x, s_[3, 1:], x[3, :-1] * 2), ["multiply", "scatter"]),
            (lambda x: set_at(x, s_[1:], x[:-1] * 2), ["scatter"]),
            (lambda x: set_at(x, s_[:], x - x[3]), ["gather", "scatter"]),
        ],
    )
    def test_update_needs_a_temporary_only_if_it_is_sparse_and_reads_its_writes(self, function, expected_names):
        assert list_realized(run_pass(select_realized_nodes, function, MATRIX)) == expected_names


def update_twice(first_key, second_key, read_key):
    def function(x, y):
        x = set_at(x, first_key, 2.0)
        return x, set_at(y, second_key, x[read_key])

    return function


class TestSliceFusion:
    @pytest.mark.parametrize(
        ("function", "expected_kernel_count"),
        [
            (update_twice(s_[1:5], s_[2:6], read_key=s_[1:5]), 1),
            (update_twice(s_[1:5], s_[2:6], read_key=s_[5:9]), 1),
            (update_twice(s_[1:5], s_[2:6], read_key=s_[4:8]), 2),
            (update_twice(s_[1:5], s_[2:7], read_key=s_[5:10]), 2),
            (lambda x, y: set_at(set_at(x, s_[:4], y[:4]), s_[4:8], y[:4]), 1),
            (lambda x, y: set_at(set_at(x, s_[:4], y[:4]), s_[3:7], y[:4]), 2),
            (lambda x, y: (set_at(x, s_[:4], y[1:5]), set_at(y, s_[:4], 1.0)), 2),
        ],
    )
    def test_assignments_merge_unless_a_point_depends_on_another(self, function, expected_kernel_count):
        assert len(run_pass(fuse_slice_assignments, function, VECTOR, VECTOR).kernels) == expected_kernel_count


class TestBufferAssignment:
    @pytest.mark.parametrize(("key", "is_in_place"), [(s_[1:], True), (s_[:-1], False)])
    def test_dense_update_runs_in_place_or_copies_its_border(self, key, is_in_place):
        (kernel,) = run_pass(assign_buffers, lambda x: set_at(x, s_[1:], x[key] * 2), VECTOR).kernels
        assert bool(kernel.input_output_aliases) == is_in_place
        assert bool(kernel.border_copies) != is_in_place

    def test_assignment_that_is_only_forwarded_has_no_buffer(self):
        (kernel,) = run_pass(assign_buffers, lambda x, y: -set_at(x, s_[1:], y[:-1])[1:], VECTOR, VECTOR).kernels
        assert list_primitive_names(kernel.stored) == ["negative"]


class TestHoisting:
    @pytest.mark.parametrize(
        ("compute_factor", "expected_names"),
        [
            (lambda w: np.exp(-w), ["exp", "multiply"]),
            (lambda w: -w, ["multiply"]),
            (lambda w: np.exp(w[0] + w[:, :1]), ["multiply"]),
        ],
    )
    def test_costly_invariant_is_realized_unless_it_inflates_its_operands(self, compute_factor, expected_names):
        schedule = run_pass(
            hoist_loop_invariants, lambda x, w: x * compute_factor(w), MATRIX, MATRIX, invariant=[1], donatable=[0]
        )
        assert list_realized(schedule) == expected_names

    def test_blob_that_is_written_before_the_loop_is_not_mutated_in_its_cycle(self):
        region = trace_cell("w = x * 2\nfor step in range(9):\n    x += np.exp(w)", x=np.zeros(4))
        (slots,) = set(map(frozenset, region.slots_mutated_in_cycles.values()))
        names = {region.cfg.blob_names[slot] for slot in slots}
        assert "x" in names
        assert "w" not in names
