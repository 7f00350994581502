"""The residuals that a forward `Do` must save for its gradient, in a backward pass that Caffe2 generated."""

from collections.abc import Iterable
from typing import NamedTuple

from netbuilder import proto
from netbuilder.operators.caffe2.control_flow import Do
from netbuilder.proto.arguments import get_argument_value, walk_operators


class SavedResiduals(NamedTuple):
    inputs: list[str]  # inner names of bound blobs, which are saved at entry
    local_blobs: list[str]  # saved at exit


def find_saved_residuals(nets: Iterable[proto.NetDef]) -> dict[str, SavedResiduals]:
    """Return the residuals by scope blob, for the scopes that have both a forward and a gradient `Do`."""
    all_ops = (op for net in nets for op in walk_operators(net.op, enters_do=True))
    do_ops = [op for op in all_ops if op.type == Do.name and op.output]
    forward_ops = {op.output[-1]: op for op in do_ops if not op.is_gradient_op}
    return {
        op.output[-1]: _find_residuals(forward_ops[op.output[-1]], op)
        for op in do_ops
        if op.is_gradient_op and op.output[-1] in forward_ops
    }


def _find_residuals(forward: proto.OperatorDef, backward: proto.OperatorDef) -> SavedResiduals:
    arguments = {argument.name: get_argument_value(argument) for argument in forward.arg}
    bound_names = {name.decode() for name in arguments.get("inner_blobs", ())}
    forward_writes = {name for op in _list_nested_operators(forward) for name in op.output}

    backward_ops = _list_nested_operators(backward)
    backward_reads = {name for op in backward_ops for name in op.input}
    backward_writes = {name for op in backward_ops for name in op.output}

    inputs = (backward_reads - backward_writes) & bound_names if arguments.get("copy_external_blobs") else set()
    return SavedResiduals(sorted(inputs), sorted((backward_reads & forward_writes) - bound_names))


def _list_nested_operators(op: proto.OperatorDef) -> list[proto.OperatorDef]:
    return [nested for argument in op.arg for nested in walk_operators(argument.n.op)]
