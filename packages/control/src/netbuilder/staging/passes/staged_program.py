"""The nets of a staged program in the structured IR: the boundary between the emitter and the passes."""

from collections.abc import Collection, Iterator, Sequence

from netbuilder.core import MakeArgument
from netbuilder.extend.building import update_external_inputs
from netbuilder.extend.program_ir import (
    TEMPORARIES_ARGUMENT,
    Body,
    Call,
    build_net_ir,
    build_operator_protos,
    walk_calls,
)

from ..emitter import Emitter


def load_program(emitter: Emitter) -> list[Body]:
    """Apply the emitter's pending insertions to its nets, and return the IR of each net."""
    for (net, index), ops in sorted(emitter.insertions.items(), key=lambda item: item[0].index, reverse=True):
        net_ops = net.Proto().op
        for op in reversed(ops):
            net_ops.insert(index, op)
    return [build_net_ir(net.Proto()) for net in emitter.nets]


def store_program(emitter: Emitter, bodies: Sequence[Body], temporaries: Collection[str]) -> None:
    """Replace the operators of the emitter's nets with `bodies`, and declare `temporaries` to the executor."""
    for net, body in zip(emitter.nets, bodies, strict=True):
        ops = build_operator_protos(body)
        net_proto = net.Proto()
        del net_proto.op[:]
        net_proto.op.extend(ops)
        update_external_inputs(net_proto)
        net.captured = {
            blob: emitter.captured_arrays[blob] for blob in net_proto.external_input if blob in emitter.captured_arrays
        }

        del net_proto.arg[:]
        written_temporaries = dict.fromkeys(blob for op in ops for blob in op.output if blob in temporaries)
        if written_temporaries:
            net_proto.arg.append(MakeArgument(TEMPORARIES_ARGUMENT, list(written_temporaries)))


def iter_calls(bodies: Sequence[Body]) -> Iterator[Call]:
    for body in bodies:
        yield from walk_calls(*body)
