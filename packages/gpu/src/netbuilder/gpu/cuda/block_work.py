"""Turns the steps of a block plan into work for the launch scheduler, and records the buffers that it requires."""

from netbuilder.extend.compiler import (
    AllocationBarrier,
    BlockPlan,
    BufferPool,
    Guard,
    KernelCall,
    KernelIR,
    Load,
    ScalarAssignment,
)
from netbuilder.extend.program_ir import Apply, demangle_name
from netbuilder.extend.tensor_ir import DType, Node, Shape

from .buffers import Move, emit_moves
from .kernel_writer import DeviceFunction, KernelWriter, RuleSet
from .launch_scheduler import LaunchScheduler, find_unspeculated_nodes
from .source import Source
from .stages import BufferRequirement, CudaProgram, LibraryMatmul, compute_static_bytes


def _format_buffer_address(offset: int) -> str:
    return f"f[{offset}]"


def _format_word_address(offset: int) -> str:
    return f"f + {offset}"


class AddressTable(dict[Node, str]):
    """The address of each realized node. It records the nodes that are looked up by subscription."""

    def __init__(self) -> None:
        self.used_nodes: set[Node] = set()

    def __getitem__(self, node: Node) -> str:
        self.used_nodes.add(node)
        return super().__getitem__(node)


class BlockWork:
    """The work of one version of a block. Only the version that `is_peeled` runs the hoisted kernels."""

    def __init__(
        self, program: CudaProgram, plan: BlockPlan, rule_set: RuleSet, scratch_pool: BufferPool, is_peeled: bool
    ) -> None:
        self.addresses = AddressTable()
        self.scheduler = LaunchScheduler()
        self.requirements: list[BufferRequirement] = []
        self._program = program
        self._layout = program.plan.layout
        self._plan = plan
        self._rule_set = rule_set
        self._scratch_pool = scratch_pool
        self._is_peeled = is_peeled
        self._unspeculated_nodes = find_unspeculated_nodes(plan.block.graph)
        blob_values = [*plan.inputs, *(part.destination for part in plan.stored_parts)]
        self._blob_addresses = {_format_buffer_address(offset) for node, offset in blob_values if node.shape}

        scratch_pool.release_all()
        self._bind_inputs()
        for step in plan.steps:
            if isinstance(step, KernelCall):
                self._add_kernel_call(step)
            else:
                self._add_scalar_work(step)
        self._add_moves()

    def _bind_inputs(self) -> None:
        for node, _ in self._plan.is_set_flags:
            self.addresses[node] = self._allocate_word()
        for frame_value in self._plan.inputs:
            node, offset = frame_value
            self.addresses[node] = _format_buffer_address(offset) if node.shape else _format_word_address(offset)
            for dim, size_offset in zip(node.shape, frame_value.size_offsets, strict=True):
                if isinstance(dim, Node):
                    self.addresses[dim] = _format_word_address(size_offset)
        for node, offset in self._plan.constants:
            self.addresses[node] = _format_buffer_address(offset)

    def _allocate_word(self) -> str:
        return _format_word_address(self._layout.allocate_words())

    def _list_addresses(self, nodes: tuple[Node, ...]) -> list[str]:
        """Return the addresses of `nodes`, apart from scalar constants, which have none."""
        return [address for address in map(self.addresses.get, nodes) if address]

    def _add_scalar_work(self, step: ScalarAssignment | Guard | AllocationBarrier) -> None:
        if isinstance(step, ScalarAssignment):
            self.addresses[step.node] = address = self._allocate_word()
            follows_guards = step.node in self._unspeculated_nodes
            self.scheduler.add_work(step, self._list_addresses(step.reads), [address], follows_guards)
        elif isinstance(step, Guard):
            follows_guards = step.condition in self._unspeculated_nodes
            self.scheduler.add_work(step, self._list_addresses((step.condition,)), [], follows_guards)
        else:
            self.scheduler.add_work(step, self._list_addresses((step.node,)), [], follows_guards=True)

    def _add_kernel_call(self, call: KernelCall) -> None:
        outputs = {node: _format_buffer_address(self._plan.buffers[node]) for node in call.kernel.stored}
        for node in call.kernel.scalar_members:
            offset = call.hoisting.scalar_offsets[node] if call.hoisting else self._layout.allocate_words()
            outputs[node] = _format_word_address(offset)
        if self._is_peeled or not call.hoisting:
            self._add_kernel(call, outputs)
        self.addresses.update(outputs)

    def _add_kernel(self, call: KernelCall, outputs: dict[Node, str]) -> None:
        kernel = call.kernel
        for node in kernel.stored:
            self._require_buffer(self._plan.buffers[node], node.shape, node.dtype, node)
        scratch_buffers = []

        def allocate_scratch(shape: Shape, dtype: DType) -> str:
            buffer = self._scratch_pool.acquire(compute_static_bytes(shape, dtype))
            scratch_buffers.append(buffer)
            self._require_buffer(buffer, shape, dtype, kernel.root)
            return _format_buffer_address(buffer)

        writer = KernelWriter(
            kernel, self._rule_set, addresses=self.addresses, outputs=outputs, allocate_scratch=allocate_scratch
        )
        writer.emit_kernel()
        written = {*outputs.values(), *map(_format_buffer_address, scratch_buffers)}
        follows_guards = not self._unspeculated_nodes.isdisjoint(kernel.members)
        if writer.calls_library:
            self.scheduler.add_work(
                self._describe_matmul(kernel), self._list_addresses(call.reads), written, follows_guards
            )
        for function in writer.functions:
            self._add_function(function, written, follows_guards)
        for buffer in scratch_buffers:
            self._scratch_pool.release(buffer)

    def _add_function(self, function: DeviceFunction, written: set[str], follows_guards: bool) -> None:
        accessed = function.source.accessed_addresses
        writes = accessed & written
        overwrites_blob = not self._blob_addresses.isdisjoint(writes)
        self.scheduler.add_work(function, sorted(accessed - writes), sorted(writes), follows_guards or overwrites_blob)

    def _describe_matmul(self, kernel: KernelIR) -> LibraryMatmul:
        root = kernel.root
        batch = root.shape[:-2]
        rows, inner = root.inputs[0].shape[-2:]
        columns = root.shape[-1]
        size_factors: list[Shape] = [batch, (rows,), (inner,), (columns,)]
        is_static = all(isinstance(dim, int) for factors in size_factors for dim in factors)
        arrays = [*(operand.value.array for operand in kernel.operands if isinstance(operand.value, Load)), root]

        # A mispredicted call accesses this much too, when an operand of dynamic size may have no buffer yet.
        shapes = [(*batch, rows, inner), (*batch, inner, columns), (*batch, rows, columns)]
        for array, shape in zip(arrays, shapes, strict=True):
            byte_count = compute_static_bytes(shape, array.dtype)
            if byte_count and array in self._plan.buffers and not self._is_peeled:
                self._program.matmul_footprints[self._plan.block].append((self._plan.buffers[array], byte_count))

        address_offsets = {**self._plan.buffers, **dict(self._plan.constants)}
        return LibraryMatmul(
            root.dtype,
            size_factors,
            sizes_offset=None if is_static else self._layout.allocate_words(len(size_factors)),
            address_offsets=[address_offsets[array] for array in arrays],
            is_transposed=[kernel.is_inlined_transpose(operand) for operand in root.inputs],
        )

    def _add_moves(self) -> None:
        """Copy results to the buffers of their blobs. Copies between blobs share a function, because they may swap."""
        moves = []
        for (node, buffer), array in self._plan.stored_parts:
            if node.shape and self._plan.buffers[array] != buffer:
                self._require_buffer(buffer, array.shape, array.dtype, array)
                moves.append(
                    Move(array, _format_buffer_address(self._plan.buffers[array]), _format_buffer_address(buffer))
                )
        batches = [[move] for move in moves if move.origin not in self._blob_addresses]
        if swaps := [move for move in moves if move.origin in self._blob_addresses]:
            batches.insert(0, swaps)
        for batch in batches:
            function = emit_moves(Source(self.addresses, self._rule_set.element_rules), batch)
            self._add_function(function, {move.destination for move in batch}, follows_guards=True)

    def _require_buffer(self, buffer: int, shape: Shape, dtype: DType, node: Node) -> None:
        self.requirements.append(BufferRequirement(buffer, shape, dtype, self._describe_node(node)))

    def _describe_node(self, node: Node) -> str:
        pc = self._plan.find_pc(node)
        instruction = self._program.plan.cfg.instructions[self._plan.block.covered_pcs[-1] if pc is None else pc]
        if isinstance(instruction, Apply) and instruction.call.outputs:
            return f"blob {demangle_name(instruction.call.outputs[0])!r}\n  at {instruction.call.source_location}"
        return "an intermediate value"
