"""The outermost loop of a nest as a function, whose partitions the thread pool runs."""

from netbuilder.extend.loops import Carried, list_accesses
from netbuilder.extend.tensor_ir import INT64

from ..llvm.builder import Builder, Variable
from ..llvm.frame import PARALLEL_THRESHOLD, compute_word_address
from ..llvm.loops import emit_loop
from ..llvm.outlining import OutlinedFunction
from ..llvm.values import Int, Value, to_value
from .evaluation import NestScope
from .partial_results import combine_partitions, get_private_initial
from .statements import StatementWriter, evaluate_initials, list_invariant_values

_MIN_PARTITION_WORK = 4000
_MAX_PARTITIONS_PER_THREAD = 4  # more than one balances iterations and threads of different speeds
_STATUS_WORD = 0  # of a partition's record: its metered work, or -1 if it has aborted. Its variables follow.


class ParallelLoopWriter:
    """Emits the call. The partitions depend only on the strip, so the results do not depend on timing."""

    def __init__(self, scope: NestScope) -> None:
        self._scope = scope
        self._loop = scope.nest.loop
        self._max_partition_count = _MAX_PARTITIONS_PER_THREAD * scope.nest.target.thread_count
        self._record_words = 1 + len(self._loop.carried)

    def emit_loop(self, count: Value, abort_label: str, budget: Variable) -> dict[Carried, Value]:
        """Run `count` iterations and return the variables. Their metered work is subtracted from `budget`."""
        scope = self._scope
        builder = scope.builder
        assert scope.nest.expected_work is not None
        work = scope.ops.cast(scope.evaluate(scope.nest.expected_work), INT64)
        partition_size, partition_count = self._compute_partitions(count, work)
        records = builder.allocate_stack(f"[{self._max_partition_count * self._record_words} x i64]")
        initials = evaluate_initials(scope, self._loop)
        function = self._emit_function(count, partition_size, initials, records)

        threshold = builder.load(compute_word_address(builder, PARALLEL_THRESHOLD), INT64)
        is_parallel = scope.ops.bitwise_and(scope.ops.greater(partition_count, 1), scope.ops.greater(work, threshold))
        scope.function.outliner.emit_parallel_call(builder, function, partition_count.name, is_parallel)

        variables = {carried: builder.create_variable(initial) for carried, initial in initials.items()}
        for partition in emit_loop(builder, 0, partition_count.name):
            metered_work = builder.load(self._compute_address(builder, records, partition, _STATUS_WORD), INT64)
            builder.jump_unless(scope.ops.greater_equal(metered_work, 0).name, abort_label)
            budget.store(scope.ops.subtract(budget.load(), metered_work))
            copies = {
                carried: builder.load(self._compute_address(builder, records, partition, word), carried.value.dtype)
                for word, carried in enumerate(variables, _STATUS_WORD + 1)
            }
            currents = {carried: variable.load() for carried, variable in variables.items()}
            for carried, value in combine_partitions(scope, currents, copies).items():
                variables[carried].store(value)
        return {carried: variable.load() for carried, variable in variables.items()}

    def _compute_address(self, builder: Builder, records: str, partition: Int, word: int) -> str:
        return builder.compute_address(
            records, INT64, builder.add(builder.multiply(partition, self._record_words), word)
        )

    def _compute_partitions(self, count: Value, work: Value) -> tuple[Value, Value]:
        """Return the number of iterations in a partition, which is a multiple of the lanes, and the partition count."""
        builder = self._scope.builder
        ops = self._scope.ops
        thread_count = self._scope.nest.target.thread_count
        size_variable = builder.create_variable(count)
        count_variable = builder.create_variable(to_value(1))

        def divide_rounding_up(dividend: Value, divisor: Int) -> Value:
            return to_value(builder.divide(builder.add(dividend.name, builder.add(divisor, -1)), divisor))

        with builder.emit_if(ops.greater_equal(work, 2 * _MIN_PARTITION_WORK).name):
            limit = ops.minimum(to_value(builder.divide(work.name, _MIN_PARTITION_WORK)), self._max_partition_count)
            balanced_limit = to_value(builder.round_down(limit.name, thread_count))
            limit = ops.select(ops.greater(limit, thread_count), balanced_limit, limit)
            vector_count = divide_rounding_up(divide_rounding_up(count, self._loop.lanes), limit.name)
            size = ops.multiply(vector_count, self._loop.lanes)
            size_variable.store(size)
            count_variable.store(divide_rounding_up(count, size.name))
        return size_variable.load(), count_variable.load()

    def _emit_function(
        self, count: Value, partition_size: Value, initials: dict[Carried, Value], records: str
    ) -> OutlinedFunction:
        caller = self._scope
        function = OutlinedFunction(caller.builder)
        builder = function.builder
        scope = NestScope(caller.function, builder, caller.nest)
        for node in list_invariant_values(caller, self._loop):
            scope.define(node, function.pass_value(caller.evaluate(node)))
        for array in dict.fromkeys(access.array for access in list_accesses(self._loop.body)):
            scope.define_pointer(array, function.add_parameter("ptr", caller.get_pointer(array)))
        records = function.add_parameter("ptr", records)
        size = function.pass_value(partition_size)
        start = scope.ops.multiply(size, to_value("%partition"))
        stop = scope.ops.minimum(scope.ops.add(start, size), function.pass_value(count))
        private_initials = {
            carried: function.pass_value(get_private_initial(carried, initial)) for carried, initial in initials.items()
        }

        status_address = self._compute_address(builder, records, "%partition", _STATUS_WORD)
        builder.store(to_value(-1), status_address)
        initial_budget = to_value(caller.nest.max_work // caller.nest.target.thread_count)
        budget = builder.create_variable(initial_budget)
        end_label = builder.create_name("end.partition")
        finals = StatementWriter(scope, end_label, budget).emit_range(self._loop, start, stop, private_initials)
        for word, carried in enumerate(initials, _STATUS_WORD + 1):
            builder.store(finals[carried], self._compute_address(builder, records, "%partition", word))
        builder.store(scope.ops.subtract(initial_budget, budget.load()), status_address)
        builder.jump(end_label)
        builder.emit_label(end_label)
        return function
