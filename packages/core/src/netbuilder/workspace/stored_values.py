"""The blob values that a saved program includes, as a first step of fill operators."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.core import Plan
from netbuilder.core.object_fills import make_object_fill_operators
from netbuilder.core.operator import describe_fill_operator
from netbuilder.core.weights import get_weight_claims
from netbuilder.errors import BuildError
from netbuilder.operators import Trait, has_trait
from netbuilder.operators.caffe2.blob_serialization import can_be_saved, serialize_blob
from netbuilder.primitives import Composite, get_category
from netbuilder.proto import tensors
from netbuilder.proto.arguments import MakeArgument, walk_operators
from netbuilder.runtime.plan_snapshot import take_plan_snapshot

from .workspace import Workspace


def read_weights(plan: Plan, workspace: Workspace, captured_names: Collection[str]) -> dict[str, Any]:
    """Return the current values of the inputs of `plan`, except `captured_names` and the input records of its nets."""
    claims = get_weight_claims(plan.Nets())
    view = workspace.view_weights(claims)
    names = sorted(_find_input_blobs(plan).difference(captured_names))
    with view.paused():
        values = {name: view.peek(name, required=False) for name in names}

    for owner in (claim.owner for claim in claims if claim.owner):
        unset_names = [name for name in names if name in owner.parameter_names and values[name] is None]
        if unset_names and not any(name in claim.initialized for claim in claims for name in unset_names):
            raise BuildError(
                f"the model {owner.model_name!r} has no value for {unset_names[0]!r}. Train it before saving"
            )
    return {name: _to_dense(value) for name, value in values.items() if can_be_saved(value)}


def _find_input_blobs(plan: Plan) -> set[str]:
    """Return the blobs that a net of `plan` may read before it writes them, except those of input records."""
    input_blobs: set[str] = set()
    for net_proto in plan.Proto().network:
        written_blobs: set[str] = set()
        for op in net_proto.op:
            reads = {name for nested in walk_operators([op]) for name in nested.input}
            input_blobs |= reads - written_blobs
            if not has_trait(op, Trait.CONTROL_FLOW):
                written_blobs.update(op.output)
    for net in plan.Nets():
        record = net.input_record()
        if record is not None:
            input_blobs.difference_update(map(str, record.field_blobs()))
    return input_blobs & take_plan_snapshot(plan.Proto()).read_blobs


def _to_dense(value: Any) -> Any:
    return value.as_array() if isinstance(value, Composite) and hasattr(value, "shape") else value


def prepend_fill_step(plan: proto.PlanDef, values: Mapping[str, Any], captured_names: Collection[str]) -> proto.PlanDef:
    """Return a copy of `plan` whose first step sets the blobs in `values`."""
    net_name = f"{plan.name}/stored"
    while any(net.name == net_name for net in plan.network):
        net_name += "_"
    result = proto.PlanDef()
    result.CopyFrom(plan)
    result.network.insert(0, proto.NetDef(name=net_name))
    result.execution_step.insert(0, proto.ExecutionStep(name=net_name, network=[net_name]))
    for blob, value in values.items():
        _append_fill(result.network[0], blob, value, is_captured=blob in captured_names)
    return result


def _append_fill(net: proto.NetDef, blob: str, value: Any, is_captured: bool) -> None:
    if is_captured and (operators := make_object_fill_operators(blob, value)):
        net.op.extend(operators)
        return
    category_name = get_category(value).name.lower()
    arguments: dict[str, Any]
    if not isinstance(value, np.ndarray | np.generic | int | float):
        op_type = "Deserialize"
        arguments = {"serialized": serialize_blob(blob, value)}
    elif category_name == "array" and not is_captured:
        op_type, arguments = describe_fill_operator(np.asarray(value))  # Caffe2 can run these
    else:
        op_type = "Constant"
        arguments = {"value": tensors.encode_tensor(np.asarray(value)), "kind": category_name}
    op = net.op.add(type=op_type, output=[blob])  # `CreateOperator` would decode all the data to validate it
    for name, argument in arguments.items():
        op.arg.add().CopyFrom(MakeArgument(name, argument))
