"""`IfNet` and `WhileNet`: blocks that become a single operator, and whose new blobs are local."""

from typing import Any

from google.protobuf.message import DecodeError

from netbuilder import proto
from netbuilder.core import BlobReference, CreateOperator, MakeArgument, Net
from netbuilder.extend.building import get_scoped_blob_name

from .blocks import Block
from .builder import NetBuilder, make_build_error, to_condition_blob


class _NetBlock(Block):
    """A block that becomes a net argument of a control-flow operator."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name, _use_control_ops=True)
        self.local_blobs: set[str] = set()

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            super().__exit__(error_type, *details)
        except DecodeError:
            message = "protobuf can nest IfNet and WhileNet blocks only about 16 deep; use ops.If and ops.loop"
            raise make_build_error(message, source_location=self.source_location) from None

    def build_body(self, outer_net: Net, exported_blobs: tuple[str, ...] = ()) -> proto.NetDef:
        """Return a net with one `Do` operator that runs this block, and create its scope blob in `outer_net`.

        A blob that the block writes is local, unless it is in the parent's scope or in `exported_blobs`.
        """
        inner_net = Net.from_proto(proto.NetDef(name=self.name))
        for child in self.get():
            inner_net.AppendNet(child)
        outer_net.copy_metadata_from(inner_net)
        self._check_inputs_in_scope(inner_net.Proto())

        inputs = list(inner_net.Proto().external_input)
        written = {blob for op in inner_net.Proto().op for blob in op.output}
        outputs = [blob for blob in sorted(written) if blob in exported_blobs or self.parent.is_blob_in_scope(blob)]
        self.local_blobs = written.difference(outputs)

        bound_blobs = sorted({*inputs, *outputs})
        scope_blob = outer_net.CreateScope([]).name
        do_op = CreateOperator(
            "Do",
            [BlobReference(blob) for blob in (*inputs, scope_blob)],
            [BlobReference(blob) for blob in (*outputs, scope_blob)],
            net=inner_net.Proto(),
            inner_blobs=bound_blobs,
            outer_blobs_idx=[(inputs + outputs).index(blob) for blob in bound_blobs],
        )
        return proto.NetDef(name=f"{outer_net.Name()}/{scope_blob}", op=[do_op])

    def _check_inputs_in_scope(self, net: proto.NetDef) -> None:
        external_inputs = set(net.external_input)
        for op in net.op:
            for blob in op.input:
                if blob in external_inputs and not self.parent.is_blob_in_scope(blob):
                    message = f"blob {blob!r} is not in scope. If it is external, list it in initial_scope"
                    raise make_build_error(message, NameError, op.debug_info)


def _add_net_argument(op: proto.OperatorDef, argument_name: str, body: proto.NetDef) -> None:
    """Add a result of `build_body` to `op`, with its inputs and outputs."""
    (do_op,) = body.op
    op.arg.append(MakeArgument(argument_name, body))
    op.input.extend(blob for blob in do_op.input if blob not in op.input)
    op.output.extend(blob for blob in do_op.output if blob not in op.output)


class IfNet(_NetBlock):
    """`if cond: body`, as one `If` operator."""

    def __init__(self, cond: Any, name: str | None = None) -> None:
        super().__init__(name)
        self._condition = cond

    def attach_to_parent(self) -> None:
        self.net = self.parent.create_net("if_net")
        condition = get_scoped_blob_name(to_condition_blob(self.net, self._condition))
        self.op = proto.OperatorDef(type="If", input=[condition], debug_info=self.source_location)
        _add_net_argument(self.op, "then_net", self.build_body(self.net))
        self.net.append([self.op])
        self.parent.pending_if_net = self
        self.parent.add(self.net)
        self.out_of_scope_blobs |= self.local_blobs


class Else(_NetBlock):
    """The else branch of the preceding `IfNet`."""

    def prepare_parent(self) -> None:
        if_net = self.parent.pending_if_net
        if not isinstance(if_net, IfNet) or self.parent.get_last_child() is not if_net.net:
            raise make_build_error("ops.Else must directly follow an ops.IfNet; after an ops.If, call its Else()")
        self._if_net = if_net

    def attach_to_parent(self) -> None:
        net = self._if_net.net
        del net.Proto().op[-1]  # the `If` is appended again, after the scope blob of this branch
        _add_net_argument(self._if_net.op, "else_net", self.build_body(net))
        net.append([self._if_net.op])
        self.parent.pending_if_net = None
        self.out_of_scope_blobs |= self.local_blobs


class WhileNet(_NetBlock):
    """`while condition: body`, as one `While` operator. Its first block is the `Condition`."""

    condition: "Condition | None" = None

    def attach_to_parent(self) -> None:
        if self.condition is None:
            raise make_build_error("a WhileNet must start with a `with ops.Condition():` block")
        net = self.parent.create_net("while_net")
        condition_blob = self.condition.output_blob
        if not self.parent.is_blob_in_scope(condition_blob):
            net.Const(False, BlobReference(condition_blob))
        op = proto.OperatorDef(type="While", input=[condition_blob], debug_info=self.source_location)
        _add_net_argument(op, "cond_net", self.condition.build_body(net, exported_blobs=(condition_blob,)))
        _add_net_argument(op, "loop_net", self.build_body(net))
        net.append([op])
        self.parent.add(net)
        self.out_of_scope_blobs |= self.local_blobs | self.condition.local_blobs


class Condition(_NetBlock):
    """The condition of a `WhileNet`: the only output of this block's last operator."""

    def prepare_parent(self) -> None:
        if not isinstance(self.parent, WhileNet) or self.parent.condition or self.parent.get_last_child() is not None:
            raise make_build_error("ops.Condition must occur once, as the first block of an ops.WhileNet")

    def attach_to_parent(self) -> None:
        assert isinstance(self.parent, WhileNet)
        self.output_blob = get_last_output(self)
        self.parent.condition = self


def get_last_output(condition: NetBuilder) -> str:
    """Return the only output of the last operator of the block `condition`."""
    net = condition.get_last_child()
    if not isinstance(net, Net) or not len(net) or len(net.Proto().op[-1].output) != 1:
        raise make_build_error("ops.Condition must end with an operator that has exactly one output")
    return net.Proto().op[-1].output[0]
