"""Nets with one operator and its backward pass."""

from typing import NamedTuple

import numpy as np

from netbuilder import core, operators
from netbuilder.workspace import Workspace

# The outputs that get a gradient seed, for the operators where that is not just output 0.
SEEDED_INDICES = {"SoftmaxWithLoss": [1], "Moments": [0, 1], "Split": [0, 1]}
# Their other float inputs are statistics, targets or defaults, for which a net's backward pass computes no gradient.
WRT_INDICES = {"SigmoidCrossEntropyWithLogits": [0], "SpatialBN": [0, 1, 2], "SparseToDenseMask": [1]}


class OperatorNets(NamedTuple):
    forward_net: core.Net
    gradient_net: core.Net  # the operator, followed by its backward pass
    inputs: dict  # the values of `in<index>`, and of the seeds `out<index>_seed`
    seeded_outputs: list
    gradients: dict


def run_net(net, inputs, backend="numpy"):
    ws = Workspace(backend)
    for name, value in inputs.items():
        ws.feed(name, value)
    ws.run(net)
    return ws


def build_nets(op_type, values, output_count, arguments):
    """Return nets that compute the operator, and the gradients of a randomly weighted sum of its outputs."""
    inputs = {f"in{index}": value for index, value in enumerate(values)}
    outputs = [f"out{index}" for index in range(output_count)]
    forward_net = core.Net("forward")
    getattr(forward_net, op_type)(list(inputs), outputs, **arguments)
    ws = run_net(forward_net, inputs)

    seeded_outputs = []
    if operators.find_operator(op_type).gradient != "none":
        candidates = (outputs[index] for index in SEEDED_INDICES.get(op_type, [0]))
        seeded_outputs = [name for name in candidates if ws.fetch(name).dtype == np.float64]
    rng = np.random.default_rng(1)
    seeds = {f"{name}_seed": rng.normal(size=ws.fetch(name).shape) for name in seeded_outputs}
    gradient_net = forward_net.Clone("gradient")
    gradients = gradient_net.AddGradientOperators({name: f"{name}_seed" for name in seeded_outputs})
    return OperatorNets(forward_net, gradient_net, {**inputs, **seeds}, seeded_outputs, gradients)


def compute_loss(nets, input_name, offset):
    """Return the weighted sum of the outputs, with `offset` added to the input `input_name`."""
    ws = run_net(nets.forward_net, {**nets.inputs, input_name: nets.inputs[input_name] + offset})
    return sum((ws.fetch(output) * nets.inputs[f"{output}_seed"]).sum() for output in nets.seeded_outputs)


def list_wrt_names(op_type, values):
    """Return the names of the float inputs for which the backward pass computes a gradient."""
    indices = WRT_INDICES.get(op_type, range(len(values)))
    return [f"in{index}" for index in indices if values[index].dtype.kind == "f"]


def fetch_dense_gradient(ws, gradient, like):
    if not isinstance(gradient, core.GradientSlice):
        return ws.fetch(gradient)
    dense = np.zeros_like(like)
    np.add.at(dense, ws.fetch(gradient.indices), ws.fetch(gradient.values))
    return dense
