"""Conversion of the structured IR of a net to operators: the inverse of `from_proto.build_net_ir`."""

from collections.abc import Iterable, Mapping

from netbuilder import proto
from netbuilder.operators import Operator
from netbuilder.operators.caffe2.control_flow import If, While

from .analysis.use_def import compute_use_defs
from .structured import Block, Body, Branch, Break, Call, Loop, Node, may_break, walk_calls


def build_operator_protos(nodes: Iterable[Node]) -> list[proto.OperatorDef]:
    """Return new protos for `nodes`. A `Block` is inlined.

    Raises:
        ValueError: for what only steps can express, such as threads or a loop with several exits.
    """
    ops = []
    for node in nodes:
        if isinstance(node, Call):
            ops.append(_convert_call(node))
        elif isinstance(node, Block):
            ops += build_operator_protos(node.body)
        elif isinstance(node, Branch):
            ops.append(_convert_branch(node))
        elif isinstance(node, Loop):
            ops.append(_convert_loop(node))
        else:
            raise ValueError(f"a net cannot express this {type(node).__name__} node")
    return ops


def _convert_call(call: Call) -> proto.OperatorDef:
    if call.definition is None:
        raise ValueError(f"the call of {call.operator.name} has no definition; make it with create_call")
    op = proto.OperatorDef()
    op.CopyFrom(call.definition)
    op.input[:] = call.inputs
    op.output[:] = call.outputs
    return op


def _convert_branch(branch: Branch) -> proto.OperatorDef:
    if branch.unset_is_false:
        raise ValueError(f"a net cannot express unset_is_false=True, in the branch on {branch.condition!r}")
    bodies = {"then_net": branch.then, "else_net": branch.otherwise}
    return _create_control_flow_operator(If, branch, branch, bodies)


def _convert_loop(loop: Loop) -> proto.OperatorDef:
    exit_indices = [index for index, node in enumerate(loop.body) if may_break(node)]
    if loop.iteration_count is None and len(exit_indices) == 1:
        (index,) = exit_indices
        match loop.body[index]:
            case Branch(then=(), otherwise=(Break(),), unset_is_false=False) as exit_branch:
                bodies = {"cond_net": loop.body[:index], "loop_net": loop.body[index + 1 :]}
                return _create_control_flow_operator(While, loop, exit_branch, bodies)
    raise ValueError(f"a net cannot express loop {loop.name!r}, which does not have the form of create_while_loop")


def _create_control_flow_operator(
    operator: Operator, node: Branch | Loop, test: Branch, bodies: Mapping[str, Body]
) -> proto.OperatorDef:
    """Return the If or While of `node`. It lists the upward-exposed reads and all the writes of its nets."""
    op = proto.OperatorDef(type=operator.name, debug_info=test.source_location or None)
    calls = list(walk_calls(node))
    if node.definition is not None:
        op.CopyFrom(node.definition)
    elif calls and all(call.is_gradient for call in calls):
        op.is_gradient_op = True

    use_defs = compute_use_defs([node])
    op.input[:] = dict.fromkeys([test.condition, *use_defs.exposed_reads])
    op.output[:] = use_defs.writes

    arguments = {argument.name: argument for argument in op.arg}
    for name, body in bodies.items():
        is_required = operator.arguments[name].default is not None
        if name not in arguments and not (body or is_required):
            continue
        net = arguments[name].n if name in arguments else op.arg.add(name=name).n
        net.SetInParent()
        # A pass may have renamed or removed the blobs that the external lists name.
        for field in ("op", "external_input", "external_output"):
            net.ClearField(field)
        net.op.extend(build_operator_protos(body))
    return op
