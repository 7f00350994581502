"""The context in which a rule emits one kernel, as a sequence of device functions."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from netbuilder.extend.compiler import KernelIR, Store, cost_model, get_storage_node
from netbuilder.extend.tensor_ir import DType, Node, Primitive, Shape, primitives

from .expressions import Evaluator
from .source import THREADS_PER_BLOCK, ElementRule, Point, Source
from .syntax import divide_rounding_up, format_type

_MAX_BLOCK_COUNT = 1024
_ASSUMED_DYNAMIC_SIZE = 1 << 16
_MAX_SMALL_WORK = 4096  # one block computes so many elements in about the time of a kernel launch
_MAX_TINY_THREADS = 1024  # and does the work of so many threads in about the time of a launch within a graph

ScratchAllocator: TypeAlias = Callable[[Shape, DType], str]  # returns an address


class DeviceFunction(NamedTuple):
    """A function for up to `block_count` thread blocks. Its parameter `block` is the number of the current one."""

    source: Source
    block_count: int
    is_small: bool
    is_tiny: bool

    @classmethod
    def from_source(cls, source: Source, thread_count: int, steps_per_thread: int = 1) -> "DeviceFunction":
        work = thread_count * steps_per_thread
        is_small = work <= _MAX_SMALL_WORK or max(thread_count, steps_per_thread) <= THREADS_PER_BLOCK
        return cls(source, count_blocks(thread_count), is_small, is_tiny=is_small and thread_count <= _MAX_TINY_THREADS)


def count_blocks(thread_count: int) -> int:
    return min(max(divide_rounding_up(thread_count, THREADS_PER_BLOCK), 1), _MAX_BLOCK_COUNT)


def estimate_element_count(shape: Shape) -> int:
    """Return the number of elements of `shape` if its dynamic sizes are large."""
    return cost_model.estimate_element_count(shape, _ASSUMED_DYNAMIC_SIZE)


class Rule(NamedTuple):
    """How to compile a primitive: as the root of a kernel and, if it is elementwise, as an operation in any kernel."""

    emit_kernel: Callable[["KernelWriter"], None]
    format_element: ElementRule | None = None


class RuleSet:
    def __init__(self, rules: Mapping[Primitive, Rule]) -> None:
        self.rules = rules
        self.element_rules = {
            primitive: rule.format_element for primitive, rule in rules.items() if rule.format_element
        }


class KernelWriter:
    """`addresses` has the address of each input of `kernel`, and `outputs` that of each result.

    If the kernel has an `enclosing` source, each thread block runs all of it, at the current point of that source.
    """

    def __init__(
        self,
        kernel: KernelIR,
        rule_set: RuleSet,
        *,
        addresses: Mapping[Node, str],
        outputs: Mapping[Node, str],
        allocate_scratch: ScratchAllocator,
        enclosing: Source | None = None,
    ) -> None:
        self.kernel = kernel
        self.rule_set = rule_set
        self.addresses = addresses
        self.outputs = outputs
        self.allocate_scratch = allocate_scratch
        self.enclosing = enclosing
        self.calls_library = False  # cuBLAS computes the root, before the first of `functions`
        self.functions: list[DeviceFunction] = []  # each runs after the one before it

    def emit_kernel(self) -> None:
        for node in self.kernel.base_copies:
            self._emit_base_copy(node)
        self.rule_set.rules[self.kernel.root.primitive].emit_kernel(self)

    @contextlib.contextmanager
    def emit_function(self, thread_count: int, steps_per_thread: int = 1) -> Iterator[Source]:
        """Emit a device function. The arguments are estimates of its work."""
        source = Source(self.addresses, self.rule_set.element_rules, self.enclosing)
        yield source
        if self.enclosing:
            body = source.format_compound_statement()
            self.enclosing.emit("{ const u32 block = 0, blocks = 1;", *body, "}", "__syncthreads();")
        else:
            self.functions.append(DeviceFunction.from_source(source, thread_count, steps_per_thread))

    @contextlib.contextmanager
    def emit_parallel_loop(self, shape: Shape, steps_per_thread: int = 1) -> Iterator[tuple[Source, Point]]:
        """Emit a device function that runs the same code at each point of `shape`."""
        with (
            self.emit_function(estimate_element_count(shape), steps_per_thread) as source,
            source.emit_grid_stride_loop(source.count_elements(shape)) as offset,
        ):
            yield source, source.unravel_offset(offset, shape)

    def create_evaluator(self, source: Source, point: Point) -> Evaluator:
        return Evaluator(source, self.kernel.domain, point)

    def load_operand(self, source: Source, operand_index: int, point: Point) -> str:
        """Return an element of an operand. `point` has an index for each axis of that operand."""
        operand = self.kernel.operands[operand_index]
        return Evaluator(source, operand.variables, point).evaluate(operand.value)

    def emit_body(self, evaluator: Evaluator) -> None:
        """Evaluate the values of the kernel at the point of `evaluator`, and then run its stores."""
        for value in self.kernel.values:
            evaluator.evaluate(value)
        for store in self.kernel.stores:
            self._emit_store(evaluator, store)

    def emit_result(self, source: Source, point: Point, result: str) -> None:
        """Run the body at `point`, for the `result` of the kernel's algorithm."""
        evaluator = self.create_evaluator(source, point)
        evaluator.define(self.kernel.result, source.declare(result, f"const {format_type(self.kernel.root.dtype)}"))
        self.emit_body(evaluator)

    def format_output(self, source: Source, node: Node, point: Point) -> str:
        return source.format_element(self.outputs[node], node.dtype, node.shape, point)

    def _emit_store(self, evaluator: Evaluator, store: Store) -> None:
        element = self.format_output(evaluator.source, store.array, evaluator.evaluate_indices(store.indices))
        evaluator.source.emit_store(element, evaluator.evaluate(store.value))

    def _emit_base_copy(self, node: Node) -> None:
        assert node.base is not None
        with self.emit_function(estimate_element_count(node.shape)) as source:
            count = source.count_elements(node.shape)
            if node.primitive is primitives.RESIZE:
                count = source.declare(f"minimum<i64>({count}, {source.count_elements(node.base.shape)})")
            destination = source.get_pointer(self.outputs[node], node.dtype)
            base = source.get_pointer(self.addresses[get_storage_node(node.base)], node.dtype)
            with source.emit_grid_stride_loop(count) as offset:
                source.emit(f"{destination}[{offset}] = {base}[{offset}];")
