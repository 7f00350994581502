"""The operators through which a staged gradient cannot pass."""

from netbuilder import proto
from netbuilder.extend.building import get_argument_value
from netbuilder.operators import Trait, has_trait

from ..errors import StagingError


def reject_host_call(op: proto.OperatorDef) -> None:
    if has_trait(op, Trait.CALLS_HOST):
        arguments = {argument.name: get_argument_value(argument).decode() for argument in op.arg}
        raise StagingError(
            f"the gradient would pass through {arguments['function']} ({op.debug_info}), which runs as Python because "
            f"{arguments['reason']}. Use operations that are staged there, or wrap its result in ops.StopGradient"
        )


def reject_second_derivative(op: proto.OperatorDef) -> None:
    if op.is_gradient_op:
        raise StagingError(
            f"second derivatives are not supported, and the gradient would pass through the backward operator "
            f"{op.type}; wrap the inner gradient in ops.StopGradient"
        )
