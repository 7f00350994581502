"""Inputs for the tests of single compiler passes."""

import itertools
import textwrap

import numpy as np

from netbuilder import workspace
from netbuilder.compiler.observers import observe_passes
from netbuilder.compiler.passes.block_versioning import trace_block_versions
from netbuilder.compiler.pipeline import SCHEDULE_PASSES, TRACING_PASS_NAME
from netbuilder.compiler.schedule import MatmulLayout, Schedule, ScheduleOptions
from netbuilder.control import build_cell
from netbuilder.tensor_ir import FLOAT64, Graph
from netbuilder.tracing import Tracer

_cell_numbers = itertools.count()  # an equal program would reuse the compiled code, and trace nothing


def trace_program(program):
    """Return the first region that a run of `program` compiles, preferably one with a loop, before any pass."""
    regions = []
    with observe_passes(lambda pass_name, ir: regions.append(ir) if pass_name == TRACING_PASS_NAME else None):
        workspace.current().run(program, backend="jit")
    region = next((region for region in regions if region.has_loop), regions[0])
    entry = region.blocks[0]
    return trace_block_versions(region.cfg, region.span, entry.pc, entry.entry_types, region.placement)


def trace_cell(source, **variables):
    cell = build_cell(textwrap.dedent(source), {"np": np, **variables}, f"cell{next(_cell_numbers)}")
    return trace_program(cell.program)


def get_blob_names(region, slot_indices):
    return {region.cfg.blob_names[index] for index in slot_indices}


def create_schedule(function, *shapes, before, donatable=(), invariant=(), layout=MatmulLayout.ANY, **options):
    """Trace `function` on float64 inputs of `shapes`, and run the passes that precede the pass `before`.

    `donatable` and `invariant` are indices of inputs. With `before=None`, all passes run.
    """
    graph = Graph()
    with graph.record_nodes():
        inputs = [graph.add_input(FLOAT64, shape) for shape in shapes]
        results = function(*map(Tracer, inputs))
    options = ScheduleOptions(
        select_matmul_layout=lambda node: layout,
        donatable_inputs=[inputs[index] for index in donatable],
        loop_invariant_inputs=[inputs[index] for index in invariant],
        **options,
    )
    results = results if isinstance(results, tuple) else (results,)
    schedule = Schedule.from_graph(graph, [result.node for result in results], options)
    for run_pass in SCHEDULE_PASSES.values():
        if run_pass is before:
            break
        run_pass(schedule)
    return schedule


def list_primitive_names(nodes):
    """Return the names of the primitives of the array nodes among `nodes`, in order of creation."""
    return [node.primitive.name for node in sorted(nodes, key=lambda node: node.serial) if node.shape]
