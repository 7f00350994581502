"""Core's plugin entry point, which registers the built-in operators through the same hook as any other plugin."""

import importlib
from collections.abc import Iterator

from netbuilder.extend import hookspecs as hookspecs
from netbuilder.hooks import hookimpl
from netbuilder.operators import Operator, list_module_operators

# The modules of the operators that users add to nets, in the order of the operator reference.
DOCUMENTED_MODULES = [
    "operators.caffe2.fills",
    "operators.caffe2.random_fills",
    "operators.caffe2.arithmetic",
    "operators.caffe2.copies",
    "operators.caffe2.selection",
    "operators.caffe2.reductions",
    "operators.caffe2.shapes",
    "operators.caffe2.slicing",
    "operators.caffe2.gathering",
    "operators.caffe2.segments",
    "operators.caffe2.embeddings",
    "operators.caffe2.ids",
    "operators.caffe2.collectors",
    "operators.caffe2.linear",
    "operators.caffe2.activations",
    "operators.caffe2.dropout",
    "operators.caffe2.normalization",
    "operators.caffe2.convolution",
    "operators.caffe2.pooling",
    "operators.caffe2.images",
    "operators.caffe2.losses",
    "operators.caffe2.distances",
    "operators.caffe2.learning_rates",
    "operators.caffe2.optimizers",
    "operators.caffe2.sparse_optimizers",
    "operators.caffe2.sparse_gradients",
    "operators.gradient",
    "operators.caffe2.control_flow",
    "operators.caffe2.diagnostics",
    "operators.caffe2.counters",
    "operators.caffe2.mutexes",
    "operators.caffe2.queues",
    "operators.caffe2.timers",
    "operators.caffe2.datasets",
    "operators.caffe2.appending",
    "operators.caffe2.storage",
    "operators.caffe2.databases",
    "operators.state",
    "operators.caffe2.python_functions",
]
# The modules of the operators that only staging emits.
STAGING_MODULES = [
    "operators.python.statements",
    "operators.python.arithmetic",
    "operators.python.iteration",
    "operators.python.guards",
    "operators.python.indexing",
    "operators.python.arrays",
    "operators.python.calls",
    "operators.python.optimizer_steps",
    "operators.python.lists",
    "operators.python.objects",
    "operators.python.random",
    "autodiff.tapes",
]


@hookimpl
def netbuilder_operators() -> Iterator[Operator]:
    operators: list[Operator] = []
    for name in DOCUMENTED_MODULES + STAGING_MODULES:
        operators.extend(list_module_operators(importlib.import_module(f"netbuilder.{name}")))
    return iter(dict.fromkeys(operators))  # a module may import the operators of another
