"""Runs a scatter that accumulates in parallel: each partition but the first adds to a private array of zeros.

The number of partitions depends only on the sizes, and the arrays are added in order, so the result is reproducible.
"""

from netbuilder.extend.compiler import KernelIR
from netbuilder.extend.tensor_ir import BOOL

from .builder import Builder
from .loops import Partition, emit_chunked_loop, emit_loop
from .scope import Scope
from .values import Int, Value, to_value

_PARTITION_COUNTS = (2, 4, 8)
_MIN_UPDATES_PER_ELEMENT = 2  # in each partition, so that it repays its private array
_MIN_PARTITION_UPDATES = 4096
_PADDING = 32  # elements; it keeps two private arrays out of one cache line


class PrivateArrays:
    """The private copies of the result of `kernel`, which are allocated here if `partition_count` is not 1."""

    def __init__(self, scope: Scope, kernel: KernelIR) -> None:
        builder = scope.builder
        self._scope = scope
        self._node = kernel.root
        self._length = builder.multiply(*scope.get_sizes(kernel.root.shape))
        self.stride = builder.add(self._length, _PADDING)
        self.pointer = "null"
        update_count = builder.multiply(*scope.get_sizes(kernel.shape))
        min_updates = builder.add(builder.multiply(self._length, _MIN_UPDATES_PER_ELEMENT), _MIN_PARTITION_UPDATES)
        self.partition_count = self._select_partition_count(builder.divide(update_count, min_updates))
        if self.partition_count != 1:
            self._allocate_arrays()

    def select_output(self, builder: Builder, output: str, pointer: str, stride: str, partition: Partition) -> str:
        """In the kernel's function, return the array of `partition`. The arguments are that function's parameters."""
        offset = builder.multiply(builder.add(partition.number, -1), stride)
        private_array = builder.compute_address(pointer, self._node.dtype, offset)
        is_first = builder.assign(f"icmp eq i64 {partition.number}, 0")
        return builder.assign(f"select i1 {is_first}, ptr {output}, ptr {private_array}")

    def merge_into(self, output: str) -> None:
        """Add the private arrays to `output`, and free them."""
        builder = self._scope.builder
        ops = self._scope.ops
        dtype = self._node.dtype
        for number in emit_loop(builder, 0, builder.add(self.partition_count, -1)):
            private_array = builder.compute_address(self.pointer, dtype, builder.multiply(number, self.stride))
            for start, lanes in emit_chunked_loop(builder, self._length, [self._scope.get_lane_count([self._node])]):
                address = builder.compute_address(output, dtype, start)
                total = builder.load(address, dtype, lanes)
                term = builder.load(builder.compute_address(private_array, dtype, start), dtype, lanes)
                builder.store(ops.select(ops.equal(term, 0), total, ops.add(total, term)), address)  # keeps -0.0
        builder.call("void", "free", f"ptr {self.pointer}")

    def _select_partition_count(self, limit: Int) -> Int:
        if isinstance(limit, int):
            return max((count for count in _PARTITION_COUNTS if count <= limit), default=1)
        ops = self._scope.ops
        result = to_value(1)
        for count in _PARTITION_COUNTS:
            result = ops.select(ops.greater_equal(to_value(limit), count), to_value(count), result)
        return result.name

    def _allocate_arrays(self) -> None:
        """The block may have overwritten a blob already and cannot exit, so without memory there is one partition."""
        builder = self._scope.builder
        element_count = builder.multiply(builder.add(self.partition_count, -1), self.stride)
        variable = builder.allocate_stack("ptr")
        builder.emit(f"store ptr null, ptr {variable}")
        with builder.emit_if(builder.assign(f"icmp ne i64 {element_count}, 0")):
            memory = builder.call("ptr", "calloc", f"i64 {element_count}", f"i64 {self._node.dtype.itemsize}")
            builder.emit(f"store ptr {memory}, ptr {variable}")
        self.pointer = builder.load_pointer(variable)
        is_allocated = Value(builder.assign(f"icmp ne ptr {self.pointer}, null"), BOOL)
        self.partition_count = self._scope.ops.select(is_allocated, to_value(self.partition_count), 1).name
