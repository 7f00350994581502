"""The rule table of the back end `gpu` covers the tensor IR."""

from netbuilder.gpu.rules import RULES
from netbuilder.tensor_ir import FusionClass, primitives


def test_each_primitive_has_a_rule():
    compiled = [
        primitive
        for primitive in primitives.list_primitives()
        if not (primitive.is_export_only or primitive.is_host_only)
    ]
    assert RULES.keys() == {primitive for primitive in compiled if primitive.fusion_class is not FusionClass.LEAF}


def test_each_elementwise_primitive_has_an_element_rule():
    assert {primitive for primitive, rule in RULES.items() if rule.format_element} == primitives.ELEMENTWISE
