"""Outlines kernels as functions.

LLVM compiles several small functions faster than a large one, equal kernels share one function, and the thread pool can
run the partitions of a function.
"""

from collections.abc import Mapping

from netbuilder.extend.compiler import KernelIR, get_storage_node
from netbuilder.extend.tensor_ir import INT64, Node, Primitive

from .builder import Builder
from .frame import PARALLEL_THRESHOLD, compute_word_address
from .kernel_writer import Execution, KernelWriter, Rule
from .loops import Partition, emit_loop
from .privatization import PrivateArrays
from .scope import Scope
from .values import Int, Value, to_value

_MIN_PARTITION_COST = 4000  # in units of fuel; sending a partition to another core costs some hundred
_MIN_PARALLEL_COST = 2 * _MIN_PARTITION_COST
_MAX_PARTITIONS_PER_THREAD = 4  # more than one balances threads of different speeds
_BALANCED_PARTITION_COST = 8 * _MIN_PARTITION_COST  # the minimum, if a thread has more than one


class OutlinedFunction:
    """A function that is being emitted, and the arguments of its call."""

    def __init__(self, caller: Builder) -> None:
        self.builder = Builder()
        self.builder.declarations = caller.declarations
        self.arguments: dict[str, str] = {}  # for each parameter, both with their types

    def add_parameter(self, type_text: str, argument: str) -> str:
        name = self.builder.create_name("%p")
        self.arguments[f"{type_text} {name}"] = f"{type_text} {argument}"
        return name

    def pass_value(self, value: Value) -> Value:
        """Return the scalar `value` of the caller as a value of this function."""
        return value._replace(name=self.add_parameter(value.type, value.name)) if value.is_register else value


class OutlinedKernel(OutlinedFunction):
    def __init__(self, caller: Scope) -> None:
        super().__init__(caller.builder)
        self.scope = caller.create_empty(self.builder)

    def capture_inputs(self, caller: Scope, kernel: KernelIR) -> None:
        """Add a parameter for each value of `caller` that `kernel` uses."""
        used: dict[Node, None] = {}
        for node in kernel.nodes:
            for source in (node, *node.inputs):
                used.update(dict.fromkeys([source, get_storage_node(source)]))
        used.update(dict.fromkeys([dim for node in used for dim in node.shape if isinstance(dim, Node)]))
        for node in used:
            if node in self.scope.pointers or node in self.scope.scalars:
                continue
            if node in caller.pointers:
                self.scope.pointers[node] = self.add_parameter("ptr", caller.pointers[node])
            elif value := caller.scalars.get(node):
                self.scope.scalars[node] = Value(self.add_parameter(value.type, value.name), value.dtype)
        if any(store.is_sunk for store in kernel.stores):
            self.scope.must_materialize = self.add_parameter("i1", caller.must_materialize)


class KernelOutliner:
    def __init__(self, rules: Mapping[Primitive, Rule], thread_count: int) -> None:
        self.uses_thread_pool = False
        self._rules = rules
        self.thread_count = thread_count
        self._max_partition_count = _MAX_PARTITIONS_PER_THREAD * thread_count if thread_count > 1 else 1
        self._function_names: dict[str, str] = {}  # by the text of the parameters and the body

    def list_definitions(self) -> list[str]:
        return [f"define internal void @{name}{text}" for text, name in self._function_names.items()]

    def emit_call(
        self, caller: Scope, kernel: KernelIR, outputs: Mapping[Node, str], execution: Execution, cost: Int
    ) -> None:
        """Emit `kernel` as a function, and call it. It runs in parallel if `cost` reaches the frame's threshold."""
        private_arrays = PrivateArrays(caller, kernel) if execution is Execution.PRIVATIZED else None
        if private_arrays:
            partition_count = private_arrays.partition_count
        else:
            partition_count = self.compute_partition_count(caller.builder, execution, cost)
        partition = None
        if partition_count != 1:
            partition = Partition("%partition", partition_count if isinstance(partition_count, int) else "%partitions")

        function = OutlinedKernel(caller)
        function.capture_inputs(caller, kernel)
        # A reduction to a scalar returns one partial result for each partition.
        array_type = f"[{self._max_partition_count} x i64]"
        partial_results = {node: caller.builder.allocate_stack(array_type) for node in kernel.scalar_members}
        inner_outputs = {node: function.add_parameter("ptr", pointer) for node, pointer in outputs.items()}
        inner_partials = {node: function.add_parameter("ptr", pointer) for node, pointer in partial_results.items()}
        if private_arrays and partition:
            pointer = function.add_parameter("ptr", private_arrays.pointer)
            stride = function.add_parameter("i64", str(private_arrays.stride))
            output = inner_outputs[kernel.root]
            inner_outputs[kernel.root] = private_arrays.select_output(
                function.builder, output, pointer, stride, partition
            )
        KernelWriter(function.scope, self._rules, kernel, inner_outputs, partition).emit_kernel()
        for node, pointer in inner_partials.items():
            address = function.builder.compute_address(pointer, INT64, partition.number if partition else 0)
            function.builder.store(function.scope.scalars[node], address)

        if partition:
            self.emit_parallel_call(caller.builder, function, partition_count, emit_parallelism_test(caller, cost))
            if private_arrays:
                private_arrays.merge_into(outputs[kernel.root])
        else:
            self.emit_serial_call(caller.builder, function)
        for node, pointer in partial_results.items():
            caller.scalars[node] = _combine_partial_results(caller, node, pointer, partition_count)

    def compute_partition_count(self, builder: Builder, execution: Execution, cost: Int) -> Int:
        thread_count = self.thread_count
        if execution is Execution.SERIAL or thread_count == 1:
            return 1
        if execution is Execution.PARALLEL_BY_ROW:
            return 1 if isinstance(cost, int) and cost < _MIN_PARALLEL_COST else thread_count
        busy_thread_count = builder.minimum(builder.divide(cost, _MIN_PARTITION_COST), thread_count)
        partitions_per_thread = builder.divide(cost, _BALANCED_PARTITION_COST * thread_count)
        balanced_count = builder.minimum(
            builder.multiply(partitions_per_thread, thread_count), self._max_partition_count
        )
        if isinstance(busy_thread_count, int) and isinstance(balanced_count, int):
            return max(busy_thread_count, balanced_count, 1)
        count = builder.call_integer_intrinsic("smax", busy_thread_count, balanced_count)
        return builder.call_integer_intrinsic("smax", count, 1)

    def _define_function(self, parameters: str, builder: Builder) -> str:
        text = "\n".join([f"({parameters}) #0 {{", *builder.prologue, *builder.lines, "  ret void", "}"])
        return self._function_names.setdefault(text, f"kernel{len(self._function_names)}")

    def emit_serial_call(self, caller: Builder, function: OutlinedFunction) -> None:
        name = self._define_function(", ".join(function.arguments), function.builder)
        caller.emit(f"call void @{name}({', '.join(function.arguments.values())})")

    def emit_parallel_call(
        self, caller: Builder, function: OutlinedFunction, partition_count: Int, is_parallel: Value
    ) -> None:
        """Call through the thread pool, which passes the arguments in one array."""
        argument_array = caller.allocate_stack(f"[{len(function.arguments)} x i64]")
        for index, (parameter, argument) in enumerate(function.arguments.items()):
            caller.emit(f"store {argument}, ptr {caller.compute_address(argument_array, INT64, index)}")
            type_text, name = parameter.split()
            function.builder.prologue += [
                f"  {name}.address = getelementptr i64, ptr %arguments, i64 {index}",
                f"  {name} = load {type_text}, ptr {name}.address",
            ]
        name = self._define_function("ptr %arguments, i64 %partition, i64 %partitions", function.builder)
        operands = [f"ptr @{name}", f"ptr {argument_array}", f"i64 {partition_count}", is_parallel]
        if isinstance(partition_count, int):
            caller.call("void", "parallel_for", *operands)
        else:
            with caller.emit_if(caller.assign(f"icmp eq i64 {partition_count}, 1")):
                caller.emit(f"call void @{name}(ptr {argument_array}, i64 0, i64 1)")
            with caller.emit_if(caller.assign(f"icmp ne i64 {partition_count}, 1")):
                caller.call("void", "parallel_for", *operands)
        self.uses_thread_pool = True


def emit_parallelism_test(scope: Scope, cost: Int) -> Value:
    """Return whether work of `cost` reaches the frame's threshold for running on several threads."""
    threshold = scope.builder.load(compute_word_address(scope.builder, PARALLEL_THRESHOLD), INT64)
    return scope.ops.greater_equal(to_value(cost), scope.ops.maximum(threshold, _MIN_PARALLEL_COST))


def _combine_partial_results(scope: Scope, node: Node, pointer: str, partition_count: Int) -> Value:
    builder = scope.builder
    accumulator = builder.create_variable(builder.load(pointer, node.dtype))
    for number in emit_loop(builder, 1, partition_count):
        current = accumulator.load()
        partial_result = builder.load(builder.compute_address(pointer, INT64, number), node.dtype)
        accumulator.store(scope.combine(node.params.combiner, current, partial_result))
    return accumulator.load()
