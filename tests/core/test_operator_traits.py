"""The traits that operators declare, and the behavior that they imply."""

import re

import numpy as np
import pytest
from operator_cases import generate_calls
from operator_nets import build_nets, fetch_dense_gradient, run_net

from netbuilder import core, proto
from netbuilder.operators import QUEUE_TRAITS, Trait, find_operator, get_operators, has_trait, operator


def list_names_with_trait(traits):
    return {name for name, definition in get_operators().items() if definition.has_trait(traits)}


@pytest.mark.parametrize(
    ("traits", "name_pattern"),
    [
        (Trait.STAGED, "Py[A-Z].*"),
        (Trait.FILL, ".*Fill"),
        (Trait.GRADIENT, "(?!Stop|Zero).*Grad(ient)?"),
        (QUEUE_TRAITS, ".*[qQ]ueue.*"),
        (Trait.CONTROL_FLOW, "If|While|Do"),
    ],
)
def test_operators_declare_the_trait_of_their_naming_convention(traits, name_pattern):
    assert list_names_with_trait(traits) == {name for name in get_operators() if re.fullmatch(name_pattern, name)}


def test_asserting_operators_have_no_outputs():
    assert {find_operator(name).outputs for name in list_names_with_trait(Trait.ASSERTS)} == {(0, 0)}


@pytest.mark.parametrize("name", sorted(list_names_with_trait(Trait.IDENTITY)))
def test_identity_operator_returns_its_input(name):
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(find_operator(name)(x), x, strict=True)


@pytest.mark.parametrize(
    "call", [call for call in generate_calls(3) if call[0] in list_names_with_trait(Trait.IDENTITY)]
)
def test_identity_operator_passes_its_gradient_through(call):
    nets = build_nets(*call)
    results = run_net(nets.gradient_net, nets.inputs)
    gradient = fetch_dense_gradient(results, nets.gradients["in0"], nets.inputs["in0"])
    np.testing.assert_array_equal(gradient, nets.inputs["out0_seed"])


@pytest.mark.parametrize(
    ("op_type", "arguments", "expected_traits"),
    [
        ("PyOperator", {"op": "add"}, Trait.LINEAR),
        ("PyOperator", {"op": "mul"}, Trait.NONE),
        ("PyUpdate", {"op": "sub"}, Trait.LINEAR),
        ("PyFunction", {"function": "np.flip", "call": ""}, Trait.LINEAR | Trait.VIEW),
        ("PyFunction", {"function": "np.squeeze", "call": ""}, Trait.VIEW),
        ("PyFunction", {"function": "np.exp", "call": ""}, Trait.NONE),
    ],
)
def test_traits_can_depend_on_arguments(op_type, arguments, expected_traits):
    op = core.CreateOperator(op_type, ["x", "y"], "z", **arguments)
    for trait in (Trait.LINEAR, Trait.VIEW):
        assert has_trait(op, trait) == (trait in expected_traits)
        assert find_operator(op_type).has_trait(trait, arguments) == (trait in expected_traits)


def test_unregistered_operator_has_no_traits():
    assert not has_trait(proto.OperatorDef(type="PyUnknownQueueFill"), ~Trait.NONE)


def test_traits_come_from_the_declaration_and_not_from_the_name():
    @operator()
    def PyEnqueueBlobsFillGradient(x):
        return x

    @operator(traits=Trait.PRINTS)
    def Report(*, random, run):
        return 0

    assert PyEnqueueBlobsFillGradient.traits == Trait.NONE
    assert Report.traits == Trait.PRINTS | Trait.USES_RANDOM_STREAM | Trait.MAY_SKIP_OUTPUTS
