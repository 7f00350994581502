"""Runs the kernels of a wavefront tile by tile: first each partition without its gaps, and then the gaps."""

from collections.abc import Mapping

from netbuilder.extend.compiler import Stage, Wavefront
from netbuilder.extend.tensor_ir import BOOL, Primitive

from .expressions import Evaluator, Point
from .kernel_writer import Execution, KernelWriter, Rule
from .loops import emit_loop
from .outlining import KernelOutliner, OutlinedKernel, emit_parallelism_test
from .scope import Scope
from .values import Int, Value, to_value

_MIN_BYTES = 1 << 21  # of all arrays; smaller ones stay in the L2 caches anyway
_TILE_BYTES = 1 << 14
_MIN_PARALLEL_GAP_COST = 1 << 14


class _RowsWriter(KernelWriter):
    """Emits the iterations from `start` to `stop` of the first axis. Its points are relative to `start`."""

    def __init__(self, whole: KernelWriter, start: Int, stop: Int) -> None:
        super().__init__(whole.scope, whole.rules, whole.kernel, whole.outputs)
        self.first_row = start
        self.sizes[0] = self.builder.assign(f"sub nsw i64 {stop}, {start}")

    def create_evaluator(self, point: Point, lanes: int = 1, is_flat: bool = False) -> Evaluator:
        row = point[0]._replace(base=self.builder.add(point[0].base, self.first_row or 0))
        return super().create_evaluator((row, *point[1:]), lanes, is_flat)


def is_worth_tiling(wavefront: Wavefront) -> bool:
    return len(wavefront.rows) * sum(wavefront.row_bytes.values()) >= _MIN_BYTES


def emit_wavefront(
    caller: Scope, outliner: KernelOutliner, rules: Mapping[Primitive, Rule], wavefront: Wavefront, cost: int
) -> None:
    """`caller` must have the pointers of all arrays that the stages store."""
    partition_count = outliner.compute_partition_count(caller.builder, Execution.PARALLEL, cost)
    assert isinstance(partition_count, int)
    thread_count = min(outliner.thread_count, partition_count)
    partition_count = min(partition_count, max(wavefront.max_partition_count // thread_count, 1) * thread_count)
    gap_row_count = (partition_count - 1) * max(stage.lag + stage.lead for stage in wavefront.stages)
    has_parallel_gaps = partition_count > 2 and cost * gap_row_count >= _MIN_PARALLEL_GAP_COST * len(wavefront.rows)

    for phase in emit_loop(caller.builder, 0, 2 if partition_count > 1 and gap_row_count else 1):
        function = OutlinedKernel(caller)
        for stage in wavefront.stages:
            function.capture_inputs(caller, stage.kernel)
        fills_gaps = caller.ops.equal(to_value(phase), 1)
        inner_fills_gaps = Value(function.add_parameter("i1", fills_gaps.name), BOOL)
        _emit_partition(function.scope, outliner, rules, wavefront, partition_count, inner_fills_gaps)
        if partition_count == 1:
            outliner.emit_serial_call(caller.builder, function)
            continue
        is_parallel = emit_parallelism_test(caller, cost)
        if not has_parallel_gaps:
            is_parallel = caller.ops.bitwise_and(is_parallel, caller.ops.invert(fills_gaps))
        outliner.emit_parallel_call(caller.builder, function, partition_count, is_parallel)


def _emit_partition(
    scope: Scope,
    outliner: KernelOutliner,
    rules: Mapping[Primitive, Rule],
    wavefront: Wavefront,
    partition_count: int,
    fills_gaps: Value,
) -> None:
    """Sweep from the cut at the start of the partition to the next, or else fill the gaps at the first of those."""
    builder = scope.builder
    ops = scope.ops
    rows = wavefront.rows
    number: Int = "%partition" if partition_count > 1 else 0
    cut, next_cut = (
        builder.add(rows.start, builder.divide(builder.multiply(len(rows), index), partition_count))
        for index in (number, builder.add(number, 1))
    )
    tile_size = max(_TILE_BYTES // sum(wavefront.row_bytes.values()), 1)
    stop = ops.select(fills_gaps, to_value(builder.add(cut, 1)), to_value(next_cut))
    for position in emit_loop(builder, cut, stop.name, tile_size):
        next_position = builder.minimum(builder.add(position, tile_size), next_cut)
        for stage in wavefront.stages:
            gap_stop = to_value(builder.add(cut, stage.lead))
            first_row = to_value(builder.add(position, -stage.lag))
            first_row = ops.select(fills_gaps, first_row, ops.maximum(first_row, gap_stop))
            stop_row = ops.select(fills_gaps, gap_stop, to_value(builder.add(next_position, -stage.lag)))
            start = ops.maximum(ops.subtract(first_row, stage.rows.start), 0)
            end = ops.minimum(ops.subtract(stop_row, stage.rows.start), len(stage.rows))
            with builder.emit_if(ops.less(start, end).name):
                _emit_stage_call(scope, outliner, rules, stage, start, end)


def _emit_stage_call(
    caller: Scope, outliner: KernelOutliner, rules: Mapping[Primitive, Rule], stage: Stage, start: Value, stop: Value
) -> None:
    kernel = stage.kernel
    function = OutlinedKernel(caller)
    function.capture_inputs(caller, kernel)
    outputs = {node: function.scope.pointers[node] for node in kernel.stored}
    writer = KernelWriter(function.scope, rules, kernel, outputs)
    if stage.is_split and len(stage.rows) > 1:
        writer = _RowsWriter(
            writer, function.add_parameter("i64", start.name), function.add_parameter("i64", stop.name)
        )
    writer.emit_kernel()
    outliner.emit_serial_call(caller.builder, function)
