"""An operator rejects invalid inputs and arguments with a message that names the parameter and its value."""

import re

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.errors import RunError

pytestmark = pytest.mark.usefixtures("backend")
VECTOR = np.ones(3)
MATRIX = np.ones((2, 3))
IMAGES = np.ones((1, 2, 4, 4))
INDICES = np.array([0, 1])

# The operator type, the inputs, the arguments, and a part of the message.
CASES = [
    ("ConstantFill", [VECTOR], {"shape": [2]}, "not both; got shape=[2]"),
    ("ConstantFill", [MATRIX], {"input_as_shape": 1}, "must have rank 1, got shape [2, 3]"),
    ("UniformFill", [], {"min": 2.0, "max": 1.0}, "min (2.0) must not exceed max (1.0)"),
    ("GaussianFill", [], {"std": -1.0}, "std must be positive, got -1.0"),
    ("UniqueUniformFill", [], {"shape": [5], "min": 1, "max": 3}, "cannot sample 5 of the 3 values"),
    ("Add", [MATRIX, VECTOR], {"axis": 1}, "axis=1 needs broadcast=1"),
    ("Add", [MATRIX, VECTOR], {"axis": 0, "broadcast": 1}, "shape [3] does not align with [2, 3] at axis=0"),
    ("Exp", [INDICES], {}, "expected floats, got dtype int64"),
    ("Pow", [VECTOR], {}, "got exponent=None"),
    ("WeightedSum", [VECTOR, VECTOR], {}, "got weights of shapes [[3]]"),
    ("TopK", [MATRIX], {"k": 0}, "k must be at least 1, got 0"),
    ("Bucketize", [VECTOR], {"boundaries": [2.0, 1.0]}, "boundaries must be sorted, got [2.0, 1.0]"),
    ("LpNorm", [VECTOR], {"p": 3}, "p must be 1 or 2, got 3"),
    ("ReduceFrontSum", [MATRIX], {"num_reduce_dim": 3}, "num_reduce_dim=3 is not in 0 to 2"),
    ("Reshape", [MATRIX], {}, "got shape=None"),
    ("Squeeze", [MATRIX], {"dims": [1]}, "axis 1 must have size 1, got shape [2, 3]"),
    ("Slice", [VECTOR], {"starts": [2], "ends": [1]}, "start 2 and end 1 are not a valid range on an axis of size 3"),
    ("Tile", [VECTOR], {"tiles": 0}, "tiles must be positive, got 0"),
    ("CopyRowsToTensor", [MATRIX, INDICES, np.ones(2)], {}, "[m, n] and [n], got [2, 3] and [2]"),
    ("LengthsSum", [VECTOR, np.array([4, -1])], {}, "lengths must not be negative, got -1"),
    ("IndexHash", [INDICES], {"modulo": 0}, "modulo must be positive and fit int64, got 0"),
    ("MergeIdLists", [np.array([2]), INDICES, INDICES], {}, "pairs of lengths and ids, got 3 inputs"),
    ("Dropout", [VECTOR], {"ratio": 1.5}, "ratio must be from 0 to 1, got 1.5"),
    ("LayerNorm", [MATRIX], {"elementwise_affine": 1}, "elementwise_affine=True needs 3 inputs, got 1"),
    ("Conv", [IMAGES, np.ones((3, 1, 2, 2))], {"group": 2}, "group=2 does not divide the 3 filters"),
    ("MaxPool", [IMAGES], {"kernel": 2, "stride": 0}, "strides must be positive, got [0, 0]"),
    ("MaxPool", [IMAGES], {"kernel": 5}, "dilated size 5, image size 4"),
    (
        "MaxPool",
        [IMAGES],
        {"kernel": 2, "pad": 1, "legacy_pad": 2},
        "[1, 1, 1, 1] cannot be combined with legacy_pad=2",
    ),
    ("PadImage", [IMAGES], {"mode": "reflect", "pad": 4}, "pads (4, 4) must be less than the size 4"),
    ("LearningRate", [np.array([1])], {"base_lr": 1.0, "policy": "exp"}, "needs a positive gamma, got 0.0"),
    ("Adagrad", [VECTOR] * 4, {}, "the learning rate must have one element, got shape [3]"),
    ("SparseAdagrad", [MATRIX, MATRIX, INDICES, VECTOR, np.ones(1)], {}, "must have the shape [2, 3], got [3]"),
    ("CountUp", [VECTOR], {}, "must be a counter from CreateCounter, got a tensor"),
    ("CheckDatasetConsistency", [VECTOR, INDICES], {"fields": ["a", "b"]}, "'b' has 2 entries, expected at least 3"),
]


@pytest.mark.parametrize(("op_type", "inputs", "arguments", "message"), CASES, ids=[case[0] for case in CASES])
def test_error_names_parameter_and_value(op_type, inputs, arguments, message):
    names = [f"in{index}" for index in range(len(inputs))]
    for name, value in zip(names, inputs, strict=True):
        workspace.FeedBlob(name, value)
    net = core.Net("net")
    getattr(net, op_type)(names, **arguments)
    with pytest.raises(RunError, match=re.escape(message)):
        workspace.RunNetOnce(net)


def test_unknown_optimizer_state_extent_is_rejected():
    workspace.FeedBlob("param", VECTOR)
    net = core.Net("net")
    net.Unset([], "state")
    net.OptimizerState(["param", "state"], "state", extent="columns")
    with pytest.raises(RunError, match="extent must be one of elements, pairs, rows, one, got 'columns'"):
        workspace.RunNetOnce(net)
