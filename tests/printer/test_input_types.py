"""The type of a model's input, as its weights imply it."""

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.printer import to_svg


def build_predictor(op_type, weight_shape, prefix=(), **arguments):
    init_net = core.Net("init")
    init_net.ConstantFill([], "w", shape=weight_shape)
    init_net.ConstantFill([], "b", shape=weight_shape[:1])
    init_net.ConstantFill([], "data", shape=[1])  # the placeholder that exporters write
    net, blob = core.Net("predict"), "data"
    for prefix_type in prefix:
        blob = getattr(net, prefix_type)(blob, prefix_type)
    getattr(net, op_type)([blob, "w", "b"] if op_type == "FC" else [blob, "w"], "y", **arguments)
    return workspace.Predictor(init_net, net, workspace.current())


@pytest.mark.parametrize(
    ("op_type", "weight_shape", "options", "expected"),
    [
        ("Conv", [8, 3, 5, 5], {"kernel": 5}, "float32[?, 3, ?, ?]"),
        ("Conv", [8, 3, 5, 5], {"kernel": 5, "group": 2, "prefix": ["StopGradient", "Relu"]}, "float32[?, 6, ?, ?]"),
        ("Conv", [8, 5, 5, 3], {"kernel": 5, "order": "NHWC"}, "float32[?, ?, ?, 3]"),
        ("ConvTranspose", [8, 3, 5, 5], {"kernel": 5}, "float32[?, 8, ?, ?]"),
        ("FC", [4, 7], {}, "float32[?, 7]"),
        ("MatMul", [4, 7], {}, "float32[?, 4]"),
        ("MatMul", [4, 7], {"trans_b": 1}, "float32[?, 7]"),
    ],
)
def test_the_inferred_type_is_one_that_the_model_accepts(op_type, weight_shape, options, expected):
    predictor = build_predictor(op_type, weight_shape, **options)
    assert f"'data' takes {expected}" in repr(predictor) and expected in to_svg(predictor)
    sizes = expected.removeprefix("float32[").removesuffix("]").replace("?", "9").split(",")
    assert predictor.run(np.ones(list(map(int, sizes)), np.float32))[0].shape[0] == 9


def test_no_type_is_inferred_through_a_transpose():
    assert "takes" not in repr(build_predictor("Conv", [8, 3, 5, 5], prefix=["NHWC2NCHW"], kernel=5))


def test_a_graph_has_the_shapes_of_its_own_weights():
    first = build_predictor("FC", [4, 7])
    build_predictor("FC", [4, 11])
    assert "float32[?, 7]" in to_svg(first.net)
