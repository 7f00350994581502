"""The table that has one rule for each primitive, except `input` and `constant`, which the builder handles."""

from collections.abc import Callable

from netbuilder.extend.tensor_ir import Primitive

from ..builder import Rule

RULES: dict[Primitive, Rule] = {}


def register_rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            if primitive in RULES:
                raise ValueError(f"the primitive {primitive.name} already has an ONNX rule")
            RULES[primitive] = rule
        return rule

    return register
