"""The code at the header of a loop that has a nest. It runs a strip of iterations, or else lets the blocks run one.

The size of a strip depends only on counted work, and a pause falls between strips, so timing changes no result.
"""

from netbuilder.extend.compiler import CAPACITY, DATA, Block, Exit, ExitCause, SideExit
from netbuilder.extend.loops import MAX_SIZE_BITS, LoopNest
from netbuilder.extend.tensor_ir import FLOAT64, INT64, topological_sort

from ..llvm.builder import Variable
from ..llvm.frame import FUEL, PROFILE_GROUP, compute_word_address
from ..llvm.function import RegionFunction
from ..llvm.values import Value, to_value
from .evaluation import NestScope, find_boundary
from .partitions import ParallelLoopWriter
from .statements import StatementWriter, evaluate_initials, prepare_loop

_BACKOFF_FACTOR = 8  # by which each failure multiplies the number of iterations that the blocks then run
_MAX_SIZE = 1 << MAX_SIZE_BITS
_WARMUP_ITERATIONS = 6
_FIRST_METERED_VECTORS = 8  # for each thread
_METERED_GROWTH_FACTOR = 8


class StripWriter:
    def __init__(self, function: RegionFunction, header: Block, nest: LoopNest) -> None:
        self._blocks_label = function.builder.create_name("guarded")
        self._function = function
        self._builder = function.builder
        self._header = header
        self._nest = nest
        self._scope = NestScope(function, function.builder, nest)
        self._ops = self._scope.ops
        self._min_size = nest.min_size + nest.trailing_count
        layout = function.plan.layout
        # These words are reset when the loop starts and ends, and are kept during a pause.
        self._skip_word = layout.allocate_words()  # how many iterations the blocks run before the next attempt
        self._backoff_word = layout.allocate_words()
        self._size_limit_word = layout.allocate_words()  # for a metered nest
        self._saved_buffers = [layout.allocate_buffer() for _ in nest.footprints]

    def emit_strip(self) -> str:
        """Emit the code at the label of the header, and return the label for the header's own code."""
        builder = self._builder
        scope = self._scope
        backoff_label = builder.create_name("backoff")
        abort_label = builder.create_name("abort")
        self._emit_loop_entry()
        builder.emit_label(self._function.block_labels[self._header])
        remaining_count = scope.evaluate(self._nest.remaining_count)
        self._emit_attempt_test(remaining_count)
        size = self._emit_size_search(remaining_count, backoff_label)
        saved_ranges = self._save_footprints(backoff_label)

        group = self._function.register_profile_group(self._nest.covered_pcs)
        builder.emit(f"store volatile i64 {group}, ptr {compute_word_address(builder, PROFILE_GROUP)}")
        budget = builder.create_variable(to_value(self._nest.max_work))
        self._emit_body(size, abort_label, budget)
        self._commit_results()
        self._finish_strip(size, self._ops.subtract(to_value(self._nest.max_work), budget.load()), backoff_label)

        builder.emit_label(abort_label)
        for address, saved_address, byte_count in saved_ranges:
            builder.copy_bytes(address, saved_address, byte_count)
        self._emit_abort(size, backoff_label)
        builder.emit_label(backoff_label)
        self._emit_backoff()
        return self._blocks_label

    def _load_word(self, offset: int) -> Value:
        return self._builder.load(compute_word_address(self._builder, offset), INT64)

    def _store_word(self, value: Value, offset: int) -> None:
        self._builder.store(value, compute_word_address(self._builder, offset))

    def _leave_if(self, condition: Value, words: dict[int, Value]) -> None:
        """If `condition` is true, store `words` by their offsets and go to the blocks."""
        with self._builder.emit_if(condition.name):
            for offset, value in words.items():
                self._store_word(value, offset)
            self._builder.jump(self._blocks_label)
            self._builder.emit_label(self._builder.create_name("unreachable"))

    # Before the strip

    def _emit_loop_entry(self) -> None:
        """Reset the state. A loop with a `break` often ends at once, so the blocks run its first iterations."""
        label = self._function.loop_entry_labels[self._header] = self._builder.create_name("enter")
        self._builder.emit_label(label)
        self._store_word(to_value(_WARMUP_ITERATIONS if self._nest.has_break else 0), self._skip_word)
        self._store_word(to_value(0), self._backoff_word)
        self._store_word(to_value(0), self._size_limit_word)
        self._builder.jump(self._function.block_labels[self._header])

    def _emit_attempt_test(self, remaining_count: Value) -> None:
        ops = self._ops
        state_words = [self._skip_word, self._backoff_word, self._size_limit_word]
        self._leave_if(ops.less(remaining_count, self._min_size), dict.fromkeys(state_words, to_value(0)))
        skip_count = self._load_word(self._skip_word)
        self._leave_if(ops.greater(skip_count, 0), {self._skip_word: ops.subtract(skip_count, 1)})

    def _emit_size_search(self, remaining_count: Value, backoff_label: str) -> Value:
        """Halve the strip until its preconditions hold, and return its size."""
        builder = self._builder
        scope = self._scope
        ops = self._ops
        nest = self._nest
        size_dependents = {nest.size}
        for node in topological_sort(nest.preconditions):
            if not size_dependents.isdisjoint(node.inputs):
                size_dependents.add(node)
        for node in find_boundary(nest.preconditions, lambda node: node not in size_dependents):
            scope.evaluate(node)
        fixed_conditions = [condition for condition in nest.preconditions if condition not in size_dependents]
        is_possible = scope.evaluate(nest.values.conjoin(fixed_conditions))
        for array in nest.written_arrays:  # the blocks copy an array that is only borrowed, when they first write it
            is_possible = ops.bitwise_and(is_possible, ops.greater(self._load_word(array.offset + CAPACITY), 0))
        builder.jump_unless(is_possible.name, backoff_label)

        size_variable = builder.create_variable(ops.minimum(remaining_count, self._load_size_limit()))
        search_label = builder.create_name("search")
        found_label = builder.create_name("found")
        halve_label = builder.create_name("halve")
        builder.jump(search_label)
        builder.emit_label(search_label)
        size = size_variable.load()
        scope.define(nest.size, size)
        conditions = [condition for condition in nest.preconditions if condition in size_dependents]
        builder.branch(scope.evaluate(nest.values.conjoin(conditions)).name, found_label, halve_label, is_likely=True)

        builder.emit_label(halve_label)
        half_size = ops.right_shift(size, to_value(1))
        size_variable.store(half_size)
        builder.branch(ops.less(half_size, self._min_size).name, backoff_label, search_label)
        builder.emit_label(found_label)
        return size

    def _load_size_limit(self) -> Value:
        nest = self._nest
        if not nest.is_metered:
            return to_value(_MAX_SIZE)
        first_size = max(_FIRST_METERED_VECTORS * nest.loop.lanes * nest.target.thread_count, self._min_size)
        limit = self._load_word(self._size_limit_word)
        return self._ops.select(self._ops.greater(limit, 0), limit, first_size)

    def _save_footprints(self, backoff_label: str) -> list[tuple[str, str, str]]:
        """Copy what the strip may write. Return the address of each range, that of its copy, and its size in bytes."""
        builder = self._builder
        scope = self._scope
        saved_ranges = []
        for (array, start, length), buffer in zip(self._nest.footprints, self._saved_buffers, strict=True):
            byte_count = self._ops.multiply(scope.evaluate(length), array.dtype.itemsize).name
            buffer_address = compute_word_address(builder, buffer + DATA)
            saved_address = builder.assign(f"call ptr @reserve(ptr {buffer_address}, i64 {byte_count}, i64 0, i64 0)")
            builder.jump_unless(builder.assign(f"icmp ne ptr {saved_address}, null"), backoff_label)
            address = builder.compute_address(scope.get_pointer(array), array.dtype, scope.evaluate(start).name)
            builder.copy_bytes(saved_address, address, byte_count)
            saved_ranges.append((address, saved_address, byte_count))
        return saved_ranges

    # The strip

    def _emit_body(self, size: Value, abort_label: str, budget: Variable) -> None:
        scope = self._scope
        nest = self._nest
        writer = StatementWriter(scope, abort_label, budget)
        loop_index = nest.body.index(nest.loop)
        writer.emit_statements(nest.body[:loop_index])
        prepare_loop(scope, nest.loop)
        count = self._ops.subtract(size, nest.trailing_count)
        if nest.is_parallel:
            finals = ParallelLoopWriter(scope).emit_loop(count, abort_label, budget)
        elif nest.can_stop:
            finals, count = writer.emit_until_failure(nest.loop, count, evaluate_initials(scope, nest.loop))
        else:
            finals = writer.emit_range(nest.loop, to_value(0), count, evaluate_initials(scope, nest.loop))
        scope.define(nest.completed_count, count)
        for carried, value in finals.items():
            scope.define(carried.final, value)
        writer.emit_statements(nest.body[loop_index + 1 :])

    def _commit_results(self) -> None:
        """Evaluate all results before the first is stored, because some read the frame."""
        scope = self._scope
        results = [(item, scope.evaluate(item.value), scope.evaluate(item.predicate)) for item in self._nest.results]
        for result, value, predicate in results:
            if result.predicate is not self._nest.values.true:
                value = self._ops.select(predicate, value, self._function.read_word(result.offset, value.dtype))
            self._function.write_word(value, result.offset)

    def _finish_strip(self, size: Value, metered_work: Value, backoff_label: str) -> None:
        builder = self._builder
        ops = self._ops
        nest = self._nest
        assert nest.work is not None
        completed_count = self._scope.evaluate(nest.completed_count)
        work = self._scope.evaluate(nest.work)
        if nest.can_stop:
            builder.jump_unless(ops.greater(completed_count, 0).name, backoff_label)
            work = ops.multiply(work, ops.divide(ops.cast(completed_count, FLOAT64), ops.cast(size, FLOAT64)))
        work = ops.add(ops.add(ops.cast(work, INT64), metered_work), 1)
        if nest.is_metered:  # aim at half of the budget
            ideal_size = to_value(builder.divide(ops.multiply(size, nest.max_work // 2).name, work.name))
            limit = ops.minimum(ops.minimum(ideal_size, _MAX_SIZE), ops.multiply(size, _METERED_GROWTH_FACTOR))
            self._store_word(ops.maximum(limit, self._min_size), self._size_limit_word)
        self._store_word(to_value(0), self._backoff_word)
        fuel = self._function.promote_word(FUEL, INT64)
        remaining_fuel = ops.subtract(fuel.load(), work)
        fuel.store(remaining_fuel)
        if nest.trailing_count:
            builder.jump(self._blocks_label)
            return
        if nest.can_stop:  # the blocks find the lane that has failed
            self._leave_if(ops.less(completed_count, size), {self._skip_word: to_value(nest.loop.lanes - 1)})
        pause = SideExit(Exit(self._header.pc, ExitCause.PAUSE), resume_block=self._header)
        builder.jump_unless(ops.greater(remaining_fuel, 0).name, self._function.get_exit_label(pause))
        builder.jump(self._function.block_labels[self._header])

    # Failures

    def _emit_abort(self, size: Value, backoff_label: str) -> None:
        """Try a smaller strip if the budget may be the cause. Otherwise the blocks run the iterations of this one."""
        ops = self._ops
        fuel = self._function.promote_word(FUEL, INT64)
        assert self._nest.work is not None
        fuel.store(ops.subtract(fuel.load(), self._nest.max_work if self._nest.is_metered else size))
        if self._nest.is_metered:
            limit = to_value(self._builder.divide(size.name, _METERED_GROWTH_FACTOR))
            self._store_word(ops.maximum(limit, self._min_size), self._size_limit_word)
            self._builder.branch(ops.greater(size, self._min_size).name, self._blocks_label, backoff_label)
            return
        self._store_word(size, self._skip_word)
        self._builder.jump(self._blocks_label)

    def _emit_backoff(self) -> None:
        ops = self._ops
        skip_count = self._load_word(self._backoff_word)
        self._store_word(skip_count, self._skip_word)
        next_count = ops.multiply(ops.add(ops.minimum(skip_count, _MAX_SIZE), 1), _BACKOFF_FACTOR)
        self._store_word(next_count, self._backoff_word)
        self._builder.jump(self._blocks_label)
