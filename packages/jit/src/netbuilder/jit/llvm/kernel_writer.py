"""The context in which a rule emits the loops of one kernel."""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from netbuilder.extend.compiler import KernelIR, get_storage_node
from netbuilder.extend.tensor_ir import BOOL, Node, Primitive

from .expressions import Evaluator, Point
from .loops import Partition
from .masks import MIN_MASKED_VECTOR_BYTES
from .scope import ElementRule, Scope
from .values import Int, Value


class Execution(enum.Enum):
    """Where the code of a kernel goes, and which threads run it. Only inline code can exit the region."""

    INLINE = enum.auto()
    PROFILED_INLINE = enum.auto()  # it is long enough for a profiler to attribute time to it
    SERIAL = enum.auto()  # in a function of its own, like those below
    PARALLEL = enum.auto()  # each partition runs a range of the iterations
    PARALLEL_BY_ROW = enum.auto()  # each partition scans all iterations, and runs those that write its rows
    PRIVATIZED = enum.auto()  # each partition runs a range of the iterations, and accumulates in an array of its own


class Rule(NamedTuple):
    """How to compile a primitive: as the root of a kernel and, if it is elementwise, as an operation in any kernel."""

    emit_kernel: Callable[["KernelWriter"], None]
    select_execution: Callable[[KernelIR], Execution]
    emit_element: ElementRule | None = None


class KernelWriter:
    """`outputs` has the pointer for each stored member. With a `partition`, the code runs only that partition."""

    def __init__(
        self,
        scope: Scope,
        rules: Mapping[Primitive, Rule],
        kernel: KernelIR,
        outputs: Mapping[Node, str],
        partition: Partition | None = None,
    ) -> None:
        self.scope = scope
        self.builder = scope.builder
        self.rules = rules
        self.kernel = kernel
        self.outputs = outputs
        self.partition = partition
        self.sizes = scope.get_sizes(kernel.shape)
        self.first_row: Int | None = None  # set if it emits only `sizes[0]` iterations of the first axis, from this one
        float_nodes = [node for node in kernel.nodes if node.dtype.kind == "f"]
        self.lanes = scope.get_lane_count(float_nodes or kernel.nodes)

    def emit_kernel(self) -> None:
        with self.scope.ops.use_vector_math():
            self.rules[self.kernel.root.primitive].emit_kernel(self)

    def create_evaluator(self, point: Point, lanes: int = 1, is_flat: bool = False) -> Evaluator:
        return Evaluator(self.scope, self.kernel.domain, point, lanes, is_flat)

    def load_operand(self, operand_index: int, point: Point, lanes: int = 1) -> Value:
        """Return `lanes` elements of an operand. `point` has an index for each axis of that operand."""
        operand = self.kernel.operands[operand_index]
        return Evaluator(self.scope, operand.variables, point, lanes).evaluate_vector(operand.value)

    def emit_body(self, evaluator: Evaluator) -> None:
        """Evaluate the values of the kernel at the point of `evaluator`, and then run its stores."""
        for value in self.kernel.values:
            evaluator.evaluate(value)
        for store in self.kernel.stores:
            if not store.is_sunk:
                evaluator.emit_store(store, self.outputs[store.array])
        if sunk_stores := [store for store in self.kernel.stores if store.is_sunk]:
            with self.builder.emit_if(self.scope.must_materialize):
                for store in sunk_stores:
                    evaluator.emit_store(store, self.outputs[store.array])

    def emit_result(self, point: Point, result: Value) -> None:
        """Run the body at `point`, for the `result` of the kernel's algorithm."""
        evaluator = self.create_evaluator(point, result.lanes)
        evaluator.define(self.kernel.result, result)
        self.emit_body(evaluator)

    def compute_output_address(self, node: Node, point: Point) -> str:
        offset = Evaluator(self.scope).compute_offset(node.shape, point)
        return self.builder.compute_address(self.outputs[node], node.dtype, offset.base)

    def get_chunk_widths(self, size: Int, widths: Sequence[int]) -> list[int]:
        """Return `widths`, and smaller ones if the remainder of `size` must not be a vector of an odd width.

        LLVM pads such a vector of 8-bit or 16-bit lanes with `vpblendw`, and version 22.1 aborts on some of its masks.
        """
        if not (widths and isinstance(size, int) and self._has_narrow_lanes):
            return list(widths)
        return [*widths, *(width for width in (8, 4, 2, 1) if width < widths[-1])]

    @property
    def supports_masks(self) -> bool:
        return self.scope.target.vector_bytes >= MIN_MASKED_VECTOR_BYTES and not self._has_narrow_lanes

    @functools.cached_property
    def _has_narrow_lanes(self) -> bool:
        """A bool is narrow only in memory. In a register it is a mask as wide as the operands of its comparison."""
        for node in self.kernel.nodes:
            for array in (node, *node.inputs):
                is_in_memory = array in self.outputs or get_storage_node(array) in self.scope.pointers
                if array.shape and array.dtype.itemsize < 4 and (array.dtype != BOOL or is_in_memory):
                    return True
        return False


def emit_base_copies(scope: Scope, kernel: KernelIR, outputs: Mapping[Node, str]) -> None:
    for node in kernel.base_copies:
        assert node.base is not None
        base_pointer = scope.pointers[get_storage_node(node.base)]
        scope.builder.copy_bytes(outputs[node], base_pointer, scope.compute_preserved_bytes(node))
