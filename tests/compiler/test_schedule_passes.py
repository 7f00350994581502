"""Each scheduling pass, alone."""

import numpy as np
import pytest
from compiler_inputs import create_schedule, list_primitive_names

from netbuilder.compiler.passes.allocation_guards import insert_allocation_guards
from netbuilder.compiler.passes.buffer_assignment import assign_buffers
from netbuilder.compiler.passes.copy_insertion import insert_output_copies
from netbuilder.compiler.passes.dead_code import eliminate_dead_code
from netbuilder.compiler.passes.fusion import fuse_kernels
from netbuilder.compiler.passes.hoisting import hoist_loop_invariants
from netbuilder.compiler.passes.partial_dead_code import mark_partially_dead_code
from netbuilder.compiler.passes.realization import MAX_INLINE_DEPTH, select_realized_nodes
from netbuilder.compiler.schedule import GuardStep, MatmulLayout
from netbuilder.primitives import require, set_at
from netbuilder.tensor_ir import primitives, topological_sort

VECTOR = (8,)
MATRIX = (8, 8)


def run_pass(compiler_pass, function, *shapes, **options):
    schedule = create_schedule(function, *shapes, before=compiler_pass, **options)
    compiler_pass(schedule)
    return schedule


def list_kernel_members(schedule):
    return [[member.primitive.name for member in kernel.members] for kernel in schedule.kernels]


def count_donations(schedule):
    return sum(len(kernel.input_output_aliases) for kernel in schedule.kernels)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_allocation_guards_compute_a_dynamic_size_first(is_enabled):
    schedule = run_pass(insert_allocation_guards, lambda x: np.flatnonzero(x), VECTOR, guards_allocations=is_enabled)
    (size,) = schedule.results[0].shape
    assert (size in topological_sort(schedule.guards)) == is_enabled
    assert size not in schedule.graph.guards


@pytest.mark.parametrize(
    ("function", "donatable", "expected_names"),
    [
        (lambda x: x, [], ["copy"]),
        (lambda x: x, [0], ["input"]),
        (lambda x: (-x, -x), [], ["negative", "copy"]),
        (lambda x: (-x).reshape(2, 4), [], ["negative"]),
    ],
)
def test_copy_insertion_gives_each_output_its_own_buffer(function, donatable, expected_names):
    schedule = run_pass(insert_output_copies, function, VECTOR, donatable=donatable)
    assert [output.primitive.name for output in schedule.outputs] == expected_names


def test_dead_code_elimination_keeps_what_outputs_and_guards_need():
    def function(x):
        np.sin(x)
        require(np.cos(x) > 0, "x is out of range")
        return np.tanh(x)

    names = list_primitive_names(run_pass(eliminate_dead_code, function, VECTOR).nodes)
    assert "sin" not in names
    assert {"cos", "tanh"} <= set(names)


class TestRealization:
    def list_realized(self, function, *shapes, **options):
        schedule = run_pass(select_realized_nodes, function, *shapes, **options)
        return list_primitive_names(node for node in schedule.realized if node.primitive is not primitives.INPUT)

    def test_chain_is_inlined(self):
        assert self.list_realized(lambda x: np.tanh(np.exp(-x)), VECTOR) == ["tanh"]

    def test_shared_node_is_realized(self):
        assert self.list_realized(lambda x: np.tanh(np.exp(x)) + np.exp(x), VECTOR) == ["exp", "add"]

    def test_deep_chain_is_cut(self):
        def function(x):
            for _ in range(MAX_INLINE_DEPTH + 2):
                x = np.tanh(x)
            return x

        assert self.list_realized(function, VECTOR) == ["tanh", "tanh"]

    def test_node_is_realized_before_its_operand_is_overwritten(self):
        def function(x):
            old = np.exp(x)
            return old + set_at(x, 0, 1.0)

        assert self.list_realized(function, VECTOR) == ["exp", "scatter", "add"]

    @pytest.mark.parametrize(
        ("layout", "expected_names"), [(MatmulLayout.ANY, ["matmul"]), (MatmulLayout.RIGHT_BY_ROWS, ["view", "matmul"])]
    )
    def test_matmul_operand_gets_the_layout_of_the_back_end(self, layout, expected_names):
        assert self.list_realized(lambda a, b: a @ b.T, MATRIX, MATRIX, layout=layout) == expected_names


class TestHoisting:
    def test_work_on_invariant_arrays_is_hoisted(self):
        schedule = run_pass(hoist_loop_invariants, lambda x, w: np.exp(w) + np.sin(x), VECTOR, VECTOR, invariant=[1])
        assert list_primitive_names(schedule.hoisted) == ["exp"]

    def test_array_output_and_scalar_code_stay_in_the_loop(self):
        schedule = run_pass(hoist_loop_invariants, lambda w, s: (np.exp(w), np.sin(s)), VECTOR, (), invariant=[0, 1])
        assert schedule.hoisted == set()


class TestFusion:
    def test_shared_node_and_its_consumers_are_one_kernel(self):
        schedule = run_pass(fuse_kernels, lambda x: (np.exp(x) + x, np.exp(x).sum()), VECTOR)
        assert list_kernel_members(schedule) == [["exp", "add", "reduce"]]

    def test_consumer_of_a_reduction_needs_a_new_kernel(self):
        schedule = run_pass(fuse_kernels, lambda x: x - x.sum(axis=0), MATRIX)
        assert list_kernel_members(schedule) == [["reduce"], ["subtract"]]

    def test_read_at_another_index_needs_a_new_kernel(self):
        schedule = run_pass(fuse_kernels, lambda x: np.exp(x) + np.exp(x).T, MATRIX)
        assert list_kernel_members(schedule) == [["exp"], ["add"]]

    @pytest.mark.parametrize(
        ("layout", "expected"),
        [(MatmulLayout.ANY, [["matmul", "tanh"]]), (MatmulLayout.LIBRARY, [["matmul"], ["tanh"]])],
    )
    def test_epilogue_joins_a_generated_matmul(self, layout, expected):
        schedule = run_pass(fuse_kernels, lambda a, b: np.tanh(a @ b), MATRIX, MATRIX, layout=layout)
        assert list_kernel_members(schedule) == expected

    def test_guard_precedes_the_work_that_it_does_not_need(self):
        def function(x, s):
            result = np.exp(x)
            require(s > 0, "s must be positive")
            return result

        schedule = run_pass(fuse_kernels, function, VECTOR, ())
        assert isinstance(schedule.steps[-2], GuardStep)
        assert schedule.steps[-1] is schedule.kernels[0]


class TestBufferAssignment:
    def test_member_that_only_its_kernel_reads_has_no_buffer(self):
        (kernel,) = run_pass(assign_buffers, lambda x: np.tanh(np.exp(x)) + np.exp(x), VECTOR).kernels
        assert list_primitive_names(kernel.stored) == ["add"]

    @pytest.mark.parametrize(
        ("function", "donatable", "expected_count"), [(np.exp, [0], 1), (np.exp, [], 0), (lambda x: x + x.T, [0], 0)]
    )
    def test_input_is_overwritten_only_if_donatable_and_read_in_order(self, function, donatable, expected_count):
        assert count_donations(run_pass(assign_buffers, function, MATRIX, donatable=donatable)) == expected_count

    def test_hoisted_buffer_that_the_loop_reads_is_not_overwritten(self):
        def function(total, centered, x):
            return total + x.sum(axis=0), centered + (x - x.mean(axis=0))

        schedule = run_pass(assign_buffers, function, VECTOR, MATRIX, MATRIX, invariant=[2])
        donors = [donor for kernel in schedule.kernels for donor in kernel.input_output_aliases.values()]
        assert "reduce" in list_primitive_names(schedule.hoisted)
        assert "reduce" not in list_primitive_names(donors)


class TestPartialDeadCode:
    def test_kernel_that_only_a_sunk_output_needs_is_sunk(self):
        schedule = run_pass(
            mark_partially_dead_code, lambda x, y: (np.exp(x), np.sin(y)), VECTOR, MATRIX, sunk_output_indices=[0]
        )
        assert [kernel.is_sunk for kernel in schedule.kernels] == [True, False]

    def test_only_the_store_is_sunk_if_the_value_is_needed(self):
        schedule = run_pass(
            mark_partially_dead_code, lambda x: (np.exp(x), -np.exp(x)), VECTOR, sunk_output_indices=[0]
        )
        (kernel,) = schedule.kernels
        assert not kernel.is_sunk
        assert list_primitive_names(kernel.sunk_members) == ["exp"]
