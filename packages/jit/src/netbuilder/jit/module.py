"""Renders a region as a module. Its function `i64 run(ptr frame, i64 entry)` returns the number of a side exit."""

import importlib.resources
from collections.abc import Mapping
from typing import NamedTuple

from netbuilder.extend.compiler import RegionPlan
from netbuilder.extend.loops import LoopTarget, version_loops
from netbuilder.extend.tensor_ir import Primitive

from .llvm.block import BlockWriter
from .llvm.function import RegionFunction
from .llvm.kernel_writer import Rule
from .llvm.target import Target
from .nests.strips import StripWriter

_MAX_OPTIMIZED_LINES = 4000  # LLVM takes quadratic time on a longer function; its kernels are still optimized
_RESERVE_DEFINITION = importlib.resources.files(__package__).joinpath("llvm", "reserve.ll").read_text()


class LlvmModule(NamedTuple):
    source: str
    profile_groups: list[tuple[int, ...]]
    uses_thread_pool: bool
    abort_test_offset: int | None


def render_module(plan: RegionPlan, target: Target, rules: Mapping[Primitive, Rule], thread_count: int) -> LlvmModule:
    function = RegionFunction(plan, target, rules, thread_count)
    builder = function.builder
    nests = version_loops(plan, LoopTarget(target.vector_bytes, thread_count))
    labels = dict(function.block_labels)
    for header, nest in nests.items():
        labels[header] = StripWriter(function, header, nest).emit_strip()
    nest_line_count = len(builder.lines)
    for block, block_plan in plan.blocks.items():
        BlockWriter(function, block_plan).emit_block(labels[block])
    is_too_long = len(builder.lines) - nest_line_count > _MAX_OPTIMIZED_LINES
    for side_exit in plan.side_exits:
        function.emit_exit(side_exit)

    default_label, *entry_labels = (function.block_labels[block] for block in plan.entry_blocks)
    cases = " ".join(f"i64 {number}, label %{label}" for number, label in enumerate(entry_labels, 1))
    builder.declarations["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None  # for `reserve`
    attributes = "noinline optnone #0" if is_too_long else "#0"
    lines = [
        f"define i64 @run(ptr noalias %frame, i64 %entry) {attributes} {{",
        *builder.prologue,
        f"  switch i64 %entry, label %{default_label} [{cases}]",
        *builder.lines,
        "}",
        *function.outliner.list_definitions(),
        _RESERVE_DEFINITION if plan.layout.buffers else "",
        *builder.declarations,
        f'attributes #0 = {{ nounwind "prefer-vector-width"="{8 * target.vector_bytes}" }}',
        '!0 = !{!"branch_weights", i32 2000, i32 1}\n',
    ]
    return LlvmModule(
        "\n".join(lines), list(function.profile_groups), function.outliner.uses_thread_pool, function.abort_test_offset
    )
