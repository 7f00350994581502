"""`to_proto` is the inverse of `build_net_ir`."""

import numpy as np
import pytest
from program_ir_helpers import NET_INPUTS, generate_net, make_call, run_net

from netbuilder import core, proto
from netbuilder.operators import find_operator
from netbuilder.program_ir.from_proto import build_net_ir
from netbuilder.program_ir.printer import format_nodes
from netbuilder.program_ir.structured import Block, Branch, Break, Call, Loop, Parallel, create_while_loop
from netbuilder.program_ir.to_proto import build_operator_protos
from netbuilder.program_ir.verifier import verify_nodes


def convert_back(nodes):
    return proto.NetDef(name="converted", op=build_operator_protos(nodes))


@pytest.mark.parametrize("seed", range(20))
def test_a_round_trip_preserves_the_ir_and_the_result(seed):
    original = generate_net(seed).Proto()
    nodes = build_net_ir(original)
    verify_nodes(nodes)
    converted = convert_back(nodes)

    assert format_nodes(build_net_ir(converted)) == format_nodes(nodes)
    assert convert_back(build_net_ir(converted)) == converted
    np.testing.assert_array_equal(run_net(converted, NET_INPUTS, "uvy"), run_net(original, NET_INPUTS, "uvy"))


def test_a_round_trip_preserves_metadata():
    device = core.DeviceOption(proto.CUDA, 1)
    relu = core.CreateOperator("Relu", "x", "y", name="activation", engine="CUDNN", device_option=device)
    relu.is_gradient_op = True
    then_net = proto.NetDef(name="then", op=[relu], device_option=device)
    branch = core.CreateOperator("If", ["condition", "x"], "y", name="branch", then_net=then_net, device_option=device)
    net = proto.NetDef(name="converted", op=[relu, branch])
    assert convert_back(build_net_ir(net)) == net


def test_a_new_loop_lists_its_exposed_reads_and_all_its_writes():
    test = (make_call("LT", "count bound", "condition"),)
    body = (make_call("Relu", "x", "t"), make_call("Add", "count t", "count"))
    (op,) = build_operator_protos([Block("inlined", (create_while_loop("loop", "condition", test, body),))])
    assert op.type == "While"
    assert op.input == ["condition", "count", "bound", "x"]
    assert op.output == ["condition", "t", "count"]


def test_a_branch_with_an_empty_first_arm_stays_valid():
    net = convert_back([Branch("condition", otherwise=(make_call("Negative", "x", "x"),))])
    assert run_net(net, {"condition": False, "x": 2.0}, "x") == [-2]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Parallel(()), "Parallel"),
        (Block("block", (Break(),)), "Break"),
        (Loop("counted", (), iteration_count=2), "loop 'counted'"),
        (Loop("negated", (Branch("stop", then=(Break(),)),)), "loop 'negated'"),
        (Branch("stop", unset_is_false=True), "unset_is_false"),
        (Call(find_operator("Relu"), ("x",), ("y",)), "create_call"),
    ],
)
def test_what_a_net_cannot_express_is_rejected(node, message):
    with pytest.raises(ValueError, match=message):
        build_operator_protos([node])
