"""Conversion of one operator to a `Call`."""

from collections.abc import Iterable
from typing import Any

from netbuilder import proto
from netbuilder.errors import RunError, append_source_location
from netbuilder.operators import Operator, find_operator
from netbuilder.operators.confinement import CONFINED
from netbuilder.operators.python.objects import HostSite
from netbuilder.proto.arguments import MakeArgument, get_argument_value

from ..structured import Call, Origin
from .conventions import INSERTED_OPERATOR_NAME


def build_call(op: proto.OperatorDef, origin: Origin | None = None, **resolved_fields: Any) -> Call:
    """Return the call that `op` describes, with `resolved_fields` set. Nested nets stay in its arguments."""
    operator = find_operator(op.type)
    operator.check_call(op.input, op.output)
    stored_arguments = {argument.name: get_argument_value(argument) for argument in op.arg}
    fields: dict[str, Any] = {"inputs": tuple(op.input), "outputs": tuple(op.output), "source_location": op.debug_info}
    return Call(
        operator,
        arguments=operator.convert_arguments(stored_arguments),
        origin=None if op.name == INSERTED_OPERATOR_NAME else origin,
        is_gradient=op.is_gradient_op,
        is_confined=CONFINED in stored_arguments,
        host_site=HostSite.decode(op.name),
        definition=op,
        **(fields | resolved_fields),
    )


def create_call(
    operator: Operator,
    inputs: Iterable[str],
    outputs: Iterable[str],
    /,
    *,
    source_location: str = "",
    is_gradient: bool = False,
    **arguments: Any,
) -> Call:
    """Return a new call that `to_proto` can convert. `arguments` have the types that `MakeArgument` accepts."""
    operator.check_argument_names(arguments)
    op = proto.OperatorDef(
        type=operator.name,
        input=inputs,
        output=outputs,
        arg=[MakeArgument(name, value) for name, value in arguments.items() if value is not None],
        debug_info=source_location,
    )
    if is_gradient:
        op.is_gradient_op = True
    return build_call(op)


def get_scope_bindings(call: Call) -> dict[str, str]:
    """Return the outer blob of each name in the `inner_blobs` of a call of Do."""
    outer_blobs = call.inputs[:-1] + call.outputs[:-1]  # the last of each is the scope blob
    names = call.arguments.get("inner_blobs", ())
    indices = call.arguments.get("outer_blobs_idx", ())
    if len(names) != len(indices) or not all(0 <= index < len(outer_blobs) for index in indices):
        message = (
            f"Do needs an index below {len(outer_blobs)} in outer_blobs_idx for each of the {len(names)} inner_blobs, "
            f"got {list(indices)}"
        )
        raise RunError(append_source_location(call.source_location, message))
    return {name: outer_blobs[index] for name, index in zip(names, indices, strict=True)}
