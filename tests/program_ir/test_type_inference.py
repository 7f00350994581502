import numpy as np
import pytest
from program_ir_helpers import make_call

from netbuilder.program_ir.analysis.type_inference import infer_call_types, infer_output_types
from netbuilder.values import get_value_type


def make_type(*shape):
    return get_value_type(np.zeros(shape, np.float32))


@pytest.mark.parametrize(
    ("call", "inputs", "expected"),
    [
        (make_call("MatMul", "a b", "c"), [make_type(2, 3), make_type(3, 4)], make_type(2, 4)),
        (make_call("GaussianFill", "", "c", shape=[5]), [], make_type(5)),
        (make_call("PyOperator", "a b", "c", op="add"), [2, 3], 5),
        (make_call("MatMul", "a b", "c"), [make_type(2, 3), None], None),
        (make_call("MatMul", "a b", "c"), [make_type(2, 3), make_type(2, 3)], None),
    ],
    ids=["shapes", "random", "known numbers", "unknown input", "invalid input"],
)
def test_inference_of_one_output(call, inputs, expected):
    assert infer_call_types(call, inputs) == [expected]
    assert infer_output_types(call.definition, inputs) == [expected]


def test_cache_distinguishes_numbers_that_compare_equal():
    call = make_call("PyOperator", "a b", "c", op="mul")
    results = [infer_call_types(call, [value, 2])[0] for value in (0, 0.0, -0.0)]
    assert list(map(repr, results)) == ["0", "0.0", "-0.0"]
