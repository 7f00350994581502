"""How a function's signature and decorator define an operator and its gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytest

from netbuilder import proto
from netbuilder.operators import Trait, derive_gradient, find_operator, gradient_of, operator


class AffineOptions(NamedTuple):
    scale: float = 1.0
    shift: float = 0.0


@operator()
def Affine(x, *, label: str | int = "", axes: Sequence[int] = (), options: AffineOptions):
    return options.scale * x + options.shift


def define_indexed_sum():
    @operator()
    def IndexedSum(*inputs):
        return sum(index * x for index, x in enumerate(inputs))

    return IndexedSum


def test_fields_of_an_argument_group_are_arguments():
    assert list(Affine.arguments) == ["label", "axes", "scale", "shift"]
    assert Affine(3.0, scale=2.0) == Affine(3.0, options=AffineOptions(scale=2.0)) == 6


def test_stored_arguments_are_converted_to_the_declared_types():
    arguments = Affine.convert_arguments({"label": b"a", "axes": (1, 0), "scale": 2, "undeclared": 1})
    assert arguments == {"label": "a", "axes": (1, 0), "scale": 2.0}
    assert type(arguments["scale"]) is float


@pytest.mark.parametrize(("name", "value"), [("label", 0.5), ("axes", 1), ("axes", (0.5,)), ("scale", b"2")])
def test_argument_of_a_wrong_type_is_rejected(name, value):
    with pytest.raises(TypeError, match=f"argument '{name}' of Affine must be") as error:
        Affine.convert_arguments({name: value})
    assert repr(value) in str(error.value)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "message"),
    [
        ("Relu", [], ["y"], "Relu has 1 input, not 0"),
        ("Add", ["a"], ["y"], "Add has 2 inputs, not 1"),
        ("Sum", [], ["y"], "Sum has at least 1 input, not 0"),
        ("TopK", ["x"], ["y"], "TopK has 2 to 3 outputs, not 1"),
        ("Copy", ["x"], ["x"], "Copy cannot write to its own input 'x'"),
    ],
)
def test_invalid_blob_lists_are_rejected(op_type, inputs, outputs, message):
    with pytest.raises(ValueError, match=message):
        find_operator(op_type).check_call(inputs, outputs)


def test_derived_gradient_keeps_the_order_of_more_than_ten_inputs():
    gradient = derive_gradient(define_indexed_sum(), "g0 i*", "i2 i11")
    inputs = [np.zeros(1)] * 11 + [np.zeros(3)]
    third, last = gradient(np.ones(3), *inputs, output_count=2)
    assert (third.tolist(), last.tolist()) == ([6], [11, 11, 11])


def test_variadic_gradient_rule_keeps_its_fields():
    forward = define_indexed_sum()

    @gradient_of(forward, "g0", "i*", flags=("is_backward",))
    def IndexedSumGradient(dy, *, is_backward: bool, output_count):
        return tuple(index * dy for index in range(output_count))

    rule = forward.gradient(proto.OperatorDef(input=["a", "b"]))
    assert (rule.type, rule.writes, rule.flags) == ("IndexedSumGradient", (0, 1), ("is_backward",))
    assert IndexedSumGradient.forward is forward
    assert IndexedSumGradient.has_trait(Trait.GRADIENT)
