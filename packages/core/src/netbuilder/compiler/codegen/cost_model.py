"""Estimates of run time, in units of fuel. One unit is a nanosecond or less.

Generated code subtracts these from its fuel to know when to pause, and compares them with a threshold to decide whether
to use threads. Work is counted in *operations*, each about one addition, which a `CostModel` converts to fuel.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

from netbuilder.tensor_ir import FusionClass, Node, Shape, primitives

from ..operation_costs import EXPENSIVE_ELEMENT_OPERATIONS, count_element_operations
from ..operation_costs import estimate_element_count as estimate_element_count
from .block_plan import BlockPlan
from .kernel_ir import KernelIR

Size: TypeAlias = int | str  # a constant, or a run-time integer in the syntax of a back end
GetSizes: TypeAlias = Callable[[Shape], list[Size]]

_SORT_OPERATIONS = 32 * EXPENSIVE_ELEMENT_OPERATIONS
_SOLVE_OPERATIONS = 16  # for each element of the result and each element of the matrix
_ROW_UPDATE_OPERATIONS = 4  # for each byte of a row
_POOLING_TAP_OPERATIONS = 4
_MAX_CACHED_ELEMENTS = 1 << 18
_MEMORY_OPERATIONS = 8  # for each point of a larger domain
_MAX_CACHED_BYTES = 1 << 25
_STREAMING_OPERATIONS = 64  # for each term that one thread fetches from memory; this lets short rows use threads


class SizeArithmetic(Protocol):
    """Integer arithmetic in generated code. It returns a constant if the operands are constants."""

    def add(self, left: Size, right: Size) -> Size: ...
    def multiply(self, *factors: Size) -> Size: ...
    def divide(self, dividend: Size, divisor: int) -> Size: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class CostModel:
    """The speeds of one target. The overheads are in units of fuel."""

    block_overhead: int
    operator_overhead: int
    kernel_overhead: int
    operations_per_unit: int  # in a kernel
    multiply_adds_per_operation: int  # in a matmul
    map_access_operations: int = 0  # for each load and store of a kernel without reductions

    def estimate_block_overhead(self, plan: BlockPlan) -> int:
        """Return the cost of `plan` without its steps."""
        return self.block_overhead + self.operator_overhead * plan.operator_count

    def estimate_scalar_cost(self, node: Node) -> int:
        """Return the cost of a scalar step, for which an operation takes one unit."""
        return count_element_operations(node)

    def estimate_kernel_cost(self, kernel: KernelIR, arithmetic: SizeArithmetic, get_sizes: GetSizes) -> Size:
        """Return the cost of `kernel` without `kernel_overhead`."""
        if kernel.root.primitive is primitives.RESIZE:
            return 0
        if kernel.stages:
            stage_costs = [self.estimate_kernel_cost(stage, arithmetic, get_sizes) for stage in kernel.stages]
            return functools.reduce(arithmetic.add, stage_costs)
        point_operations = self._count_point_operations(kernel, arithmetic, get_sizes)
        operations = arithmetic.multiply(point_operations, *get_sizes(kernel.shape))
        return arithmetic.divide(operations, self.operations_per_unit)

    def _count_point_operations(self, kernel: KernelIR, arithmetic: SizeArithmetic, get_sizes: GetSizes) -> Size:
        root = kernel.root
        if kernel.row_update:
            return _ROW_UPDATE_OPERATIONS * sum(access.row.static_bytes or 0 for access in kernel.row_update.rows)
        if root.primitive is primitives.SOLVE:
            return arithmetic.multiply(_SOLVE_OPERATIONS, *get_sizes(root.inputs[0].shape[-2:]))
        if root.primitive in (primitives.SORT, primitives.ARGSORT):
            return _SORT_OPERATIONS
        operations = 1 + sum(map(count_element_operations, kernel.nodes))
        if estimate_element_count(kernel.shape, dynamic_size=1) > _MAX_CACHED_ELEMENTS:
            operations += _MEMORY_OPERATIONS
        elif kernel.reductions and any((load.array.static_bytes or 0) > _MAX_CACHED_BYTES for load in kernel.loads):
            operations += _STREAMING_OPERATIONS
        if root.primitive is primitives.MATMUL:
            (inner_size,) = get_sizes(root.inputs[0].shape[-1:])
            return arithmetic.add(operations, arithmetic.divide(inner_size, self.multiply_adds_per_operation))
        if root.primitive in (primitives.CONV, primitives.WINOGRAD_CONV):
            channel_count = estimate_element_count(root.inputs[0].shape[1:2], dynamic_size=1) // root.params.group
            filter_size: int = channel_count * math.prod(root.params.kernel)
            return operations + filter_size // self.multiply_adds_per_operation
        if root.primitive.fusion_class is FusionClass.WINDOW:
            return operations + _POOLING_TAP_OPERATIONS * math.prod(root.params.kernel)
        if not kernel.reductions:
            operations += self.map_access_operations * (len(kernel.loads) + len(kernel.stores))
        return operations
