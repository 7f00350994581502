"""Emits the code that makes the buffers of a block writable and large enough.

All allocation precedes the first kernel that overwrites a blob, so running out of memory leaves the blobs unchanged.
"""

from netbuilder.extend.compiler import CAPACITY, DATA, BlockPlan, KernelIR
from netbuilder.extend.tensor_ir import INT64, Node, primitives

from .frame import compute_word_address
from .scope import Scope
from .values import Int


class Allocator:
    def __init__(self, scope: Scope, plan: BlockPlan) -> None:
        self._scope = scope
        self._builder = scope.builder
        self._buffers = plan.buffers
        # The arrays that have yet to be allocated, in order, each with the array whose buffer it takes over.
        self._pending: dict[Node, Node | None] = {}
        for call in plan.kernel_calls:
            for node in call.kernel.stored:
                donor = call.kernel.aliases.get(node)
                if donor is None or donor.primitive is primitives.INPUT or node.primitive is primitives.RESIZE:
                    self._pending[node] = donor
        self._occupants = {buffer: node for node, buffer in plan.inputs if node.shape}

    def allocate_results(self, kernel: KernelIR) -> dict[Node, str]:
        """Return a pointer to the data of each array that `kernel` stores."""
        overwrites_blob = any(donor.primitive is primitives.INPUT for donor in kernel.aliases.values())
        if overwrites_blob and len(self._pending) > 1:
            self._allocate_pending()
        pointers = {node: self._allocate_buffer(node) for node in kernel.stored}
        self._occupants.update({self._buffers[node]: node for node in kernel.stored})
        return pointers

    def emit_capacity_test(self, buffer: int, byte_count: Int) -> str:
        """Return an i1 that is true if `buffer` can be written with `byte_count` bytes, and that is not 0."""
        capacity = self._builder.load(compute_word_address(self._builder, buffer + CAPACITY), INT64)
        return self._builder.assign(f"icmp ugt {capacity}, {self._builder.add(byte_count, -1)}")

    def load_pointer(self, node: Node) -> str:
        return self._builder.load_pointer(compute_word_address(self._builder, self._buffers[node] + DATA))

    def _allocate_buffer(self, node: Node) -> str:
        if node in self._pending:
            is_donated = self._pending.pop(node) is not None
            preserved_bytes = self._scope.compute_preserved_bytes(node) if is_donated and node.base else 0
            self._reserve_capacity(node, self._scope.compute_byte_count(node), preserved_bytes)
        return self.load_pointer(node)

    def _allocate_pending(self) -> None:
        """Allocate for all the remaining kernels now. A buffer that is reallocated preserves the array in it."""
        for node in self._pending:
            byte_count = self._scope.compute_byte_count(node)
            occupant = self._occupants.get(self._buffers[node])
            if occupant is None:
                self._reserve_capacity(node, byte_count, preserved_bytes=0)
                continue
            preserved_bytes = self._scope.compute_byte_count(occupant)
            if byte_count != preserved_bytes:
                byte_count = self._builder.call_integer_intrinsic("umax", byte_count, preserved_bytes)
            self._reserve_capacity(node, byte_count, preserved_bytes)
            self._scope.pointers[occupant] = self.load_pointer(occupant)
        self._pending.clear()

    def _reserve_capacity(self, node: Node, byte_count: Int, preserved_bytes: Int) -> None:
        builder = self._builder
        buffer = self._buffers[node]
        grow_label = builder.create_name("grow")
        ready_label = builder.create_name("ready")
        builder.branch(self.emit_capacity_test(buffer, byte_count), ready_label, grow_label, is_likely=True)
        builder.emit_label(grow_label)
        extra_bytes = byte_count if node.primitive is primitives.RESIZE else 0  # so that appending is amortized
        sizes = f"i64 {byte_count}, i64 {preserved_bytes}, i64 {extra_bytes}"
        pointer = builder.assign(f"call ptr @reserve(ptr {compute_word_address(builder, buffer)}, {sizes})")
        builder.jump_unless(builder.assign(f"icmp ne ptr {pointer}, null"), self._scope.get_out_of_memory_label())
        builder.jump(ready_label)
        builder.emit_label(ready_label)
