"""Renders one block plan into the function of its region."""

from netbuilder.extend.compiler import (
    BUFFER_WORDS,
    LOST,
    BlobStore,
    BlockPlan,
    CostModel,
    Exit,
    ExitCause,
    FrameValue,
    Guard,
    Hoisting,
    KernelCall,
    KernelIR,
    PlanStep,
    RegionPlan,
    ScalarAssignment,
    SideExit,
    Wavefront,
    find_wavefronts,
)
from netbuilder.extend.tensor_ir import BOOL, INT64, FusionClass, Node, primitives

from .allocation import Allocator
from .builder import Variable
from .expressions import emit_scalar_assignment
from .frame import FUEL, MUST_MATERIALIZE, PROFILE_GROUP, compute_word_address
from .function import RegionFunction
from .kernel_writer import Execution, KernelWriter, emit_base_copies
from .scope import Scope
from .values import Int, Value, make_constant, to_value
from .wavefront import emit_wavefront, is_worth_tiling

COST_MODEL = CostModel(
    block_overhead=1,
    operator_overhead=4,
    kernel_overhead=16,
    operations_per_unit=16,
    multiply_adds_per_operation=2,
    map_access_operations=2,
)

_ABORT_TEST_INTERVAL = 40_000_000  # in units of fuel
_NEGLIGIBLE_PRIMITIVES = {*primitives.COMPARISONS, *primitives.OVERFLOWS, primitives.CAST, primitives.INVERT}


def _is_negligible(plan: BlockPlan) -> bool:
    """Return whether a block only moves scalars and branches, so that a profile can count it with the one before."""
    scalar_steps = [step for step in plan.steps if isinstance(step, ScalarAssignment)]
    operations = [step for step in scalar_steps if step.node.primitive not in _NEGLIGIBLE_PRIMITIVES]
    is_back_edge = any(edge.pause for edge in plan.successors) and plan.condition is None
    return not (plan.kernel_calls or is_back_edge) and len(operations) <= 1


def _list_abort_points(plan: BlockPlan, region_plan: RegionPlan) -> set[KernelIR]:
    """Return the convolutions and matmuls before which a block outside loops, which has no pause, changes no blob."""
    kernels = []
    for call in plan.kernel_calls if region_plan.cfg.instructions[plan.block.pc].loop is None else ():
        if call.kernel.root.primitive.fusion_class in (FusionClass.WINDOW, FusionClass.MATMUL):
            kernels.append(call.kernel)
        if any(donor.primitive is primitives.INPUT for donor in call.kernel.aliases.values()):
            break
    return set(kernels[1:])


class BlockWriter:
    def __init__(self, function: RegionFunction, plan: BlockPlan) -> None:
        self._function = function
        self._builder = function.builder
        self._plan = plan
        self._scope = Scope(function.builder, function.target, function.element_rules, self._get_out_of_memory_label)
        self._allocator = Allocator(self._scope, plan)
        self._cost: Int = COST_MODEL.estimate_block_overhead(plan)
        self._profile_group = function.register_profile_group(plan.block.covered_pcs)

    def emit_block(self, label: str) -> None:
        plan = self._plan
        self._builder.emit_label(label)
        for location in plan.source_locations:  # each is one line, so it cannot end its comment
            self._builder.emit(f"; {location}")
        if not _is_negligible(plan):
            self._set_profile_group(self._profile_group)
        self._load_inputs()
        if any(store.is_sunk for store in plan.stores):
            self._scope.must_materialize = self._emit_materialization_test()
        for node, offset in plan.constants:
            self._scope.pointers[node] = self._builder.load_pointer(self._compute_address(offset))
        self._emit_steps()
        self._store_blobs()
        self._emit_terminator()

    def _compute_address(self, offset: int) -> str:
        return compute_word_address(self._builder, offset)

    def _store_word(self, value: Value, offset: int) -> None:
        self._builder.store(value, self._compute_address(offset))

    def _get_out_of_memory_label(self) -> str:
        return self._function.get_exit_label(SideExit(Exit(self._plan.block.pc, ExitCause.OUT_OF_MEMORY)))

    def _set_profile_group(self, group: int) -> None:
        self._builder.emit(f"store volatile i64 {group}, ptr {self._compute_address(PROFILE_GROUP)}")

    def _load_inputs(self) -> None:
        builder = self._builder
        scalars = self._scope.scalars
        for node, tag_offset in self._plan.is_set_flags:
            scalars[node] = self._scope.ops.greater(self._function.read_word(tag_offset, INT64), 0)
        for frame_value in self._plan.inputs:
            node, offset = frame_value
            if not node.shape:
                scalars[node] = self._function.promote_word(offset, node.dtype).load()
                continue
            self._scope.pointers[node] = self._allocator.load_pointer(node)
            for dim, size_offset in zip(node.shape, frame_value.size_offsets, strict=True):
                if isinstance(dim, Node):
                    scalars[dim] = builder.load(self._compute_address(size_offset), INT64)

    def _emit_materialization_test(self) -> str:
        """Return an i1 that says whether to run the sunk stores, because the next iteration may not complete.

        That is so in the last iteration, before a pause, and if the next iteration has to allocate, which can fail.
        """
        must_materialize = self._function.promote_word(MUST_MATERIALIZE, BOOL).load()
        for (node, offset), _ in self._plan.stored_parts:
            if node.shape:
                has_capacity = self._allocator.emit_capacity_test(offset, self._scope.compute_byte_count(node))
                must_materialize = self._scope.ops.select(Value(has_capacity, BOOL), must_materialize, True)
        return must_materialize.name

    # Steps

    def _emit_steps(self) -> None:
        wavefronts = filter(is_worth_tiling, find_wavefronts(self._plan, self._function.outliner.thread_count))
        wavefronts_by_kernel = {stage.kernel: wavefront for wavefront in wavefronts for stage in wavefront.stages}
        abort_points = _list_abort_points(self._plan, self._function.plan)
        tested_cost = self._builder.create_variable(to_value(0)) if abort_points else None
        for step in self._plan.steps:
            if tested_cost and isinstance(step, KernelCall) and step.kernel in abort_points:
                self._emit_abort_test(tested_cost)
            if not (isinstance(step, KernelCall) and step.kernel in wavefronts_by_kernel):
                self._emit_step(step)
            elif step.kernel is wavefronts_by_kernel[step.kernel].stages[0].kernel:
                self._emit_wavefront(wavefronts_by_kernel[step.kernel])

    def _emit_abort_test(self, tested_cost: Variable) -> None:
        """Let an interrupt discard the work of the block, if it has done enough of it since the last test."""
        ops = self._scope.ops
        cost = to_value(self._cost)
        with self._builder.emit_if(ops.greater(ops.subtract(cost, tested_cost.load()), _ABORT_TEST_INTERVAL).name):
            tested_cost.store(cost)
            side_exit = SideExit(Exit(self._plan.block.pc, ExitCause.DEOPTIMIZE, "it was interrupted"))
            self._function.emit_abort_test(self._function.get_exit_label(side_exit))

    def _emit_wavefront(self, wavefront: Wavefront) -> None:
        kernels = [stage.kernel for stage in wavefront.stages]
        cost: Int = 0
        for kernel in kernels:
            self._scope.pointers.update(self._allocator.allocate_results(kernel))
            kernel_cost = COST_MODEL.estimate_kernel_cost(kernel, self._builder, self._scope.get_sizes)
            cost = self._builder.add(cost, self._builder.add(COST_MODEL.kernel_overhead, kernel_cost))
        pcs = [pc for kernel in kernels for pc in map(self._plan.find_pc, kernel.nodes) if pc is not None]
        self._set_profile_group(self._function.register_profile_group(pcs))
        emit_wavefront(self._scope, self._function.outliner, self._function.rules, wavefront, int(cost))
        self._set_profile_group(self._profile_group)
        self._cost = self._builder.add(self._cost, cost)

    def _emit_step(self, step: PlanStep) -> None:
        """Emit `step`. An allocation barrier needs no code, because it only orders the other steps."""
        if isinstance(step, Guard):
            exit_label = self._function.get_exit_label(step.side_exit)
            self._builder.jump_unless(self._scope.get_scalar(step.condition).name, exit_label)
        elif isinstance(step, ScalarAssignment):
            emit_scalar_assignment(self._scope, step)
            self._cost = self._builder.add(self._cost, COST_MODEL.estimate_scalar_cost(step.node))
        elif isinstance(step, KernelCall) and step.hoisting:
            self._emit_hoisted_kernel(step.kernel, step.hoisting)
        elif isinstance(step, KernelCall):
            kernel_cost = self._builder.add(COST_MODEL.kernel_overhead, self._emit_kernel(step.kernel))
            self._cost = self._builder.add(self._cost, kernel_cost)

    def _emit_hoisted_kernel(self, kernel: KernelIR, hoisting: Hoisting) -> None:
        builder = self._builder
        scope = self._scope
        compute_label = builder.create_name("hoisted")
        end_label = builder.create_name("end.hoisted")
        memoized_cost = builder.create_variable(to_value(0))
        has_run = builder.load(self._compute_address(hoisting.flag_offset), BOOL)
        for node, offset in hoisting.key_offsets.items():
            is_unchanged = scope.ops.equal(builder.load(self._compute_address(offset), node.dtype), scope.scalars[node])
            has_run = scope.ops.bitwise_and(has_run, is_unchanged)
        builder.branch(has_run.name, end_label, compute_label, is_likely=True)

        builder.emit_label(compute_label)
        cost = self._emit_kernel(kernel)
        if hoisting.key_offsets:
            memoized_cost.store(to_value(cost))
        for node, offset in (hoisting.scalar_offsets | hoisting.key_offsets).items():
            self._store_word(scope.scalars[node], offset)
        self._store_word(make_constant(True, BOOL), hoisting.flag_offset)
        builder.jump(end_label)

        builder.emit_label(end_label)
        if hoisting.key_offsets:
            self._cost = builder.add(self._cost, memoized_cost.load().name)
        for node, offset in hoisting.scalar_offsets.items():
            scope.scalars[node] = builder.load(self._compute_address(offset), node.dtype)
        for node in kernel.stored:
            scope.pointers[node] = self._allocator.load_pointer(node)

    def _emit_kernel(self, kernel: KernelIR) -> Int:
        """Allocate the results of `kernel` and compute them. Returns its cost in a typical iteration."""
        outputs = self._allocator.allocate_results(kernel)
        cost: Int = 0
        if kernel.is_sunk:
            with self._builder.emit_if(self._scope.must_materialize):
                self._emit_kernel_loops(kernel, outputs)
        else:
            cost = self._emit_kernel_loops(kernel, outputs)
        self._scope.pointers.update(outputs)
        return cost

    def _emit_kernel_loops(self, kernel: KernelIR, outputs: dict[Node, str]) -> Int:
        rules = self._function.rules
        execution = rules[kernel.root.primitive].select_execution(kernel)
        emit_base_copies(self._scope, kernel, outputs)
        if execution is not Execution.INLINE:
            pcs = [pc for pc in map(self._plan.find_pc, kernel.nodes) if pc is not None]
            self._set_profile_group(self._function.register_profile_group(pcs))
        cost = COST_MODEL.estimate_kernel_cost(kernel, self._builder, self._scope.get_sizes)
        if execution in (Execution.INLINE, Execution.PROFILED_INLINE):
            KernelWriter(self._scope, rules, kernel, outputs).emit_kernel()
        else:
            self._function.outliner.emit_call(self._scope, kernel, outputs, execution, cost)
        if execution is not Execution.INLINE:
            self._set_profile_group(self._profile_group)
        return cost

    # Stores and successors

    def _store_blobs(self) -> None:
        """Make the results of the block the values of their blobs. An array moves by a swap of two buffers."""
        moves: dict[int, int] = {}  # from the buffer that holds a result, to the buffer of its blob
        old_shapes = {offset: node.shape for node, offset in self._plan.inputs}
        for store in self._plan.stores:
            self._store_tag(store)
            for destination, source in store.parts:
                node, offset = destination
                if node.shape:
                    moves[self._plan.buffers[source]] = offset
                    if old_shapes.get(offset) != node.shape:
                        self._store_sizes(destination)
                else:
                    self._function.write_word(self._scope.get_scalar(source), offset)
        while moves:
            source_buffer, destination_buffer = moves.popitem()
            if source_buffer != destination_buffer:
                self._swap_buffers(source_buffer, destination_buffer)
                if destination_buffer in moves:
                    moves[source_buffer] = moves.pop(destination_buffer)

    def _store_sizes(self, array: FrameValue) -> None:
        for size, offset in zip(self._scope.get_sizes(array.node.shape), array.size_offsets, strict=True):
            self._store_word(to_value(size), offset)

    def _store_tag(self, store: BlobStore) -> None:
        tag = make_constant(store.tag, INT64)
        if store.is_sunk:
            must_materialize = Value(self._scope.must_materialize, BOOL)
            self._store_word(self._scope.ops.select(must_materialize, tag, LOST), store.tag_offset)
        elif store.changes_tag:
            self._function.write_word(tag, store.tag_offset)

    def _swap_buffers(self, first: int, second: int) -> None:
        first_address = self._compute_address(first)
        second_address = self._compute_address(second)
        first_words = self._builder.load(first_address, INT64, BUFFER_WORDS)
        second_words = self._builder.load(second_address, INT64, BUFFER_WORDS)
        self._builder.store(first_words, second_address)
        self._builder.store(second_words, first_address)

    def _emit_terminator(self) -> None:
        builder = self._builder
        function = self._function
        remaining_fuel = self._consume_fuel()
        labels = []
        for edge in self._plan.successors:
            if isinstance(edge.target, SideExit):
                labels.append(function.get_exit_label(edge.target))
            elif edge.pause:
                labels.append(builder.create_name("back.edge"))
            else:
                labels.append(function.loop_entry_labels.get(edge.target, function.block_labels[edge.target]))
        if self._plan.condition is None:
            builder.jump(labels[0])
        else:
            builder.branch(self._scope.get_scalar(self._plan.condition).name, labels[1], labels[0])
        for label, edge in zip(labels, self._plan.successors, strict=True):
            if edge.pause:
                builder.emit_label(label)
                self._emit_back_edge(edge.pause, remaining_fuel)

    def _consume_fuel(self) -> Value:
        """Subtract the cost of the block from the fuel, and return what remains."""
        ops = self._scope.ops
        fuel = self._function.promote_word(FUEL, INT64)
        remaining_fuel = ops.subtract(fuel.load(), to_value(self._cost))
        fuel.store(remaining_fuel)
        if self._plan.is_last_iteration:
            will_pause = ops.less_equal(remaining_fuel, 0)
            must_materialize = ops.bitwise_or(self._scope.get_scalar(self._plan.is_last_iteration), will_pause)
            self._function.promote_word(MUST_MATERIALIZE, BOOL).store(must_materialize)
        return remaining_fuel

    def _emit_back_edge(self, pause: SideExit, remaining_fuel: Value) -> None:
        ops = self._scope.ops
        header = pause.resume_block
        assert header is not None
        should_continue = ops.greater(remaining_fuel, 0)
        if header.is_last_iteration:  # a pause must follow an iteration that has run its sunk stores
            has_materialized = self._function.promote_word(MUST_MATERIALIZE, BOOL).load()
            should_continue = ops.bitwise_or(should_continue, ops.invert(has_materialized))
        self._builder.jump_unless(should_continue.name, self._function.get_exit_label(pause))
        self._builder.jump(self._function.block_labels[header])
