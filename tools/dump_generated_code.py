"""Write the LLVM IR and the CUDA source of the generated test programs, to compare two commits with `diff -r`.

    python tools/dump_generated_code.py OUTPUT_DIRECTORY

It needs no GPU.
"""

import contextlib
import itertools
import os
import pathlib
import sys

import numpy as np

from netbuilder import hooks, proto, workspace
from netbuilder.compiler.codegen.region_plan import plan_region
from netbuilder.control import build_cell
from netbuilder.gpu import rules as gpu_rules
from netbuilder.gpu.cuda.module import render_program
from netbuilder.jit.backend import NativeBackend

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent / "tests"))

import generated
import operator_cases
import operator_nets

PROGRAM_COUNT = 12


class DumpingBackend(NativeBackend):
    """The `jit` back end, which also writes the code that each back end generates for a region."""

    name = "dump"
    device_type = proto.CPU

    def __init__(self, output_directory):
        self._output_directory = output_directory
        self._paths = iter(())

    def start_program(self, name):
        workspace.ResetWorkspace()
        self._paths = (self._output_directory / f"{name}-{index}" for index in itertools.count())

    def compile(self, region):
        compiled = super().compile(region)
        cuda_program = render_program(plan_region(region, gpu_rules.PLAN_OPTIONS), gpu_rules.RULES)
        path = next(self._paths)
        path.with_suffix(".ll").write_text(compiled.source)
        path.with_suffix(".cu").write_text(cuda_program.source)
        return compiled

    @hooks.hookimpl
    def netbuilder_backends(self):
        return [self]


def run_cell(source, inputs):
    namespace = {"np": np, **{name: array.copy() for name, array in inputs.items()}}
    with contextlib.suppress(ArithmeticError, IndexError, ValueError):  # a generated program may raise
        workspace.RunPlan(build_cell(source, namespace).program)


def dump_programs(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    backend = DumpingBackend(output_directory)
    hooks.manager().register(backend)
    os.environ["NETBUILDER_BACKEND"] = backend.name
    for seed in range(PROGRAM_COUNT):
        backend.start_program(f"scalars{seed}")
        run_cell(generated.generate_program(seed, 3), generated.INPUTS)
        backend.start_program(f"arrays{seed}")
        generator = generated.ArrayLoopGenerator(seed)
        run_cell(generator.generate_program(), generator.inputs)
    for index, case in enumerate(operator_cases.generate_calls(3)):
        backend.start_program(f"operator{index}-{case[0]}")
        _, net_with_gradients, inputs, _, _ = operator_nets.build_nets(*case)
        operator_nets.run_net(net_with_gradients, inputs, backend.name)


if __name__ == "__main__":
    dump_programs(pathlib.Path(sys.argv[1]))
