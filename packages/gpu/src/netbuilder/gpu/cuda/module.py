"""Renders a region as one module of CUDA source."""

from collections.abc import Mapping, Sequence

from netbuilder.extend.compiler import BlockPlan, BufferPool, RegionPlan
from netbuilder.extend.tensor_ir import Primitive

from .block import BlockWriter
from .kernel_writer import DeviceFunction, Rule, RuleSet
from .source import THREADS_PER_BLOCK
from .stages import CURRENT_STAGE, CudaProgram, LaunchGroup, Stage

BUFFER_REUSE_DELAY = 64  # see `BufferPool`

_KERNEL_PREFIX = f'extern "C" __global__ void __launch_bounds__({THREADS_PER_BLOCK})'
_MAX_SHARED_FRAME_WORDS = 4096


def render_program(plan: RegionPlan, rules: Mapping[Primitive, Rule]) -> CudaProgram:
    program = CudaProgram(plan)
    program.source = _ModuleWriter(program, RuleSet(rules)).render_source()
    return program


class _ModuleWriter:
    def __init__(self, program: CudaProgram, rule_set: RuleSet) -> None:
        self._program = program
        self._rule_set = rule_set
        self._scratch_pool = BufferPool(program.plan.layout, BUFFER_REUSE_DELAY)
        # The name of each device function and each kernel, by its text, so that equal ones are emitted once.
        self._function_names: dict[str, str] = {}
        self._kernel_names: dict[str, str] = {}

    def render_source(self) -> str:
        block_functions = []
        for plan in self._program.plan.blocks.values():
            block_functions += self._render_block(plan, is_peeled=False)
            if plan.hoisting_flag_offsets:
                block_functions += self._render_block(plan, is_peeled=True)
        for stage in self._program.stages:
            if stage.is_launched:
                for group in stage.groups:
                    self._define_kernel(group)
        control = self._render_control_kernel()
        functions = [f"DEVICE_FUNCTION {name}{text}\n" for text, name in self._function_names.items()]
        kernels = [f"{_KERNEL_PREFIX} {name}(i64* f, i64 stage) {text}\n" for text, name in self._kernel_names.items()]
        return "\n".join([*functions, *kernels, *block_functions, *self._render_dispatcher(), *control])

    def _get_block_function_name(self, plan: BlockPlan, is_peeled: bool) -> str:
        return f"{'peeled_' if is_peeled else ''}block{self._program.start_stages[plan.block]}"

    def _render_block(self, plan: BlockPlan, is_peeled: bool) -> list[str]:
        """Return a function that continues after `stage`, and returns the number of the next one.

        Each block has its own function, because NVRTC takes quadratic time in the length of a function.
        """
        stages = self._program.stages
        first_stage = len(stages)
        body = BlockWriter(self._program, plan, self._rule_set, self._scratch_pool, is_peeled).render_body()
        name = self._get_block_function_name(plan, is_peeled)
        return [
            f"static __device__ __noinline__ i64 {name}(i64* f, i64 stage) {{",
            *(f"  if (stage == {number}) goto after_stage{number};" for number in range(first_stage, len(stages))),
            *body,
            "}\n",
        ]

    def _format_block_call(self, stage: Stage) -> str:
        plan = self._program.plan.blocks[stage.block]
        call = f"{self._get_block_function_name(plan, stage.is_peeled)}(f, stage)"
        if stage.groups or not plan.hoisting_flag_offsets:
            return call
        peeled_call = f"{self._get_block_function_name(plan, is_peeled=True)}(f, stage)"
        return f"f[{plan.hoisting_flag_offsets[0]}] ? {call} : {peeled_call}"  # the flags are all set together

    def _render_dispatcher(self) -> list[str]:
        program = self._program
        return [
            "static __device__ i64 dispatch_next_stage(i64* f, i64 stage) {",
            "  do switch (stage) {",
            *(f"    case {stage.number}: stage = {self._format_block_call(stage)}; break;" for stage in program.stages),
            f"  }} while (0 <= stage && stage < {len(program.start_stages)});",
            "  return stage;",
            "}\n",
        ]

    def _format_calls(self, functions: Sequence[DeviceFunction], block: str = "0", block_count: int = 1) -> str:
        calls = []
        for function in functions:
            parameters = function.source.parameters
            declarations = ", ".join(["const u32 block", "const u32 blocks", *parameters.values()])
            text = "\n".join([f"({declarations}) {{", *function.source.lines, "}"])
            name = self._function_names.setdefault(text, f"function{len(self._function_names)}")
            calls.append(f"{name}({', '.join([block, str(block_count), *parameters])});")
        return " __syncthreads(); ".join(calls)

    def _define_kernel(self, group: LaunchGroup) -> None:
        """Give each chain of `group` its own thread blocks. The longest chain starts first."""
        if not group.chains:
            return
        lines = ["{", f"  if (f[{CURRENT_STAGE}] != stage) return;"]
        for chain in sorted(group.chains, key=lambda chain: (-len(chain), chain[0].block_count)):
            block = f"blockIdx.x - {group.block_count}"
            block_count = chain[0].block_count if len(chain) == 1 else 1
            lines.append(f"  if ({block} < {block_count}) {{ {self._format_calls(chain, block, block_count)} }}")
            group.block_count += block_count
        group.kernel_name = self._kernel_names.setdefault("\n".join([*lines, "}"]), f"kernel{len(self._kernel_names)}")

    def _render_control_kernel(self) -> list[str]:
        """Return the kernel that runs the dispatcher and the small stages, on a copy of the frame if that fits."""
        cases = []
        for stage in self._program.stages:
            if stage.groups and not stage.is_launched:
                functions = [function for group in stage.groups for chain in group.chains for function in chain]
                cases.append(f"      case {stage.number}: {self._format_calls(functions)} break;")
        frame_size = self._program.plan.layout.size
        shared_words = frame_size if frame_size <= _MAX_SHARED_FRAME_WORDS else 0
        for_each_word = f"for (u32 i = threadIdx.x; i < {shared_words}; i += {THREADS_PER_BLOCK})"
        return [
            f"{_KERNEL_PREFIX} control(i64* frame, i64 stage) {{",
            f"  if (frame[{CURRENT_STAGE}] != stage) return;",
            f"  __shared__ i64 f[{shared_words}];" if shared_words else "  i64* const f = frame;",
            f"  {for_each_word} f[i] = frame[i];",
            "  for (;;) {",
            "    __syncthreads();",
            f"    if (threadIdx.x == 0) f[{CURRENT_STAGE}] = dispatch_next_stage(f, f[{CURRENT_STAGE}]);",
            "    __syncthreads();",
            f"    switch (f[{CURRENT_STAGE}]) {{",
            *cases,
            f"      default: {for_each_word} frame[i] = f[i]; return;",
            "    }",
            "  }",
            "}\n",
        ]
