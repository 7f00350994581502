"""A back end that is written against `netbuilder.extend` and the documented modules alone."""

import numpy as np
import pytest

from netbuilder import hooks, proto, workspace
from netbuilder.extend.compiler import Exit, ExitCause, format_region
from netbuilder.extend.program_ir import LoopHeader
from netbuilder.extend.tensor_ir import evaluate_nodes
from netbuilder.extend.values import ValueCategory, assemble_parts, get_parts, get_value_type, to_host

BLOCKS_PER_SLICE = 10


class EvaluatingExecutor:
    """Runs a region block by block, with the evaluator of the tensor IR."""

    def __init__(self, region, exit_causes):
        self.work = 0
        self._region = region
        self._exit_causes = exit_causes

    def load_blobs(self, entry, slots):
        self._block = entry
        self._values = {index: to_host(slots[index].value) for index in entry.entry_types}
        self._written_indices = set()

    def run_slice(self):
        block_count = 0
        while block_count < BLOCKS_PER_SLICE or not isinstance(
            self._region.cfg.instructions[self._block.pc], LoopHeader
        ):
            successor = self._run_block(self._block)
            if isinstance(successor, Exit):
                return successor
            self._block = successor
            block_count += 1
        return Exit(self._block.pc, ExitCause.PAUSE)

    def write_back_blobs(self, region_exit, slots):
        self._exit_causes.append(region_exit.cause)
        for index in self._written_indices:
            slots[index].value = self._values[index]

    def get_current_group(self):
        return self._region.blocks.index(self._block)

    def _run_block(self, block):
        inputs = {node: self._values.get(index) is not None for index, node in block.is_set_inputs.items()}
        for index, traced in block.loads.items():
            if self._values.get(index) is not None:
                parts = zip(get_parts(traced), get_parts(self._values[index]), strict=True)
                inputs.update({tracer.node: array for tracer, array in parts})
        if not all(evaluate_nodes([guard], inputs)[0] for guard in block.graph.guards):
            return Exit(block.pc, ExitCause.DEOPTIMIZE)

        self._values.update({index: evaluate_value(traced, inputs) for index, traced in block.stores.items()})
        self._written_indices.update(block.stores)
        self.work += len(block.covered_pcs)
        is_taken = block.condition is not None and bool(evaluate_nodes([block.condition], inputs)[0])
        return block.successors[is_taken]


def evaluate_value(traced, inputs):
    if traced is None:
        return None
    parts = []
    for tracer in get_parts(traced):
        array = np.array(evaluate_nodes([tracer.node], inputs)[0])
        if tracer.category is ValueCategory.NUMBER:
            parts.append(array.item())
        else:
            parts.append(array[()] if tracer.category is ValueCategory.SCALAR else array)
    return assemble_parts(get_value_type(traced).container, parts)


class EvaluatedRegion:
    def __init__(self, region, exit_causes):
        self.source = format_region(region)
        self.groups = [block.covered_pcs for block in region.blocks]
        self._region = region
        self._exit_causes = exit_causes

    def create_executor(self):
        return EvaluatingExecutor(self._region, self._exit_causes)


class EvaluatingBackend:
    """The back end, and the plugin that adds it."""

    name = "evaluator"
    device_type = proto.CPU

    def __init__(self):
        self.exit_causes = []

    def missing(self):
        return ""

    def compile(self, region):
        return EvaluatedRegion(region, self.exit_causes)

    @hooks.hookimpl
    def netbuilder_backends(self):
        return [self]


@pytest.fixture
def evaluator(monkeypatch):
    backend = EvaluatingBackend()
    monkeypatch.setenv("NETBUILDER_BACKEND", backend.name)
    hooks.manager().register(backend)
    yield backend
    hooks.manager().unregister(backend)


def test_backend_runs_a_loop_with_a_branch(evaluator, notebook):
    notebook["x"] = np.arange(4.0)
    notebook.run("""
        total = 0.0
        for i in range(50):
            if i % 2:
                x = x + 1
            total += x.sum()
    """)
    assert notebook["x"].tolist() == [25, 26, 27, 28]
    assert notebook["total"] == 50 * 6 + 4 * 25**2
    explanation = workspace.explain(notebook.program)
    assert "store total" in explanation.source
    assert explanation.interpreted == []
    assert evaluator.exit_causes[-1] is ExitCause.END


def test_failed_guard_returns_to_the_interpreter_which_raises(evaluator, notebook):
    notebook["x"] = np.arange(4.0)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        notebook.run("""
            total = 0.0
            for i in range(50):
                total += x[i]
        """)
    assert notebook["total"] == 6
    assert evaluator.exit_causes[-1] is ExitCause.DEOPTIMIZE
