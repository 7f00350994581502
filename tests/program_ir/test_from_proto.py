"""The structured IR of steps and of Do operators."""

import pytest
from program_ir_helpers import NET_INPUTS, assert_nodes_match, generate_net

from netbuilder import core, proto
from netbuilder.errors import RunError
from netbuilder.program_ir.from_proto import INSERTED_OPERATOR_NAME, build_net_ir, build_structured_ir, inline_scopes
from netbuilder.program_ir.lowering import lower_to_cfg
from netbuilder.program_ir.structured import walk_calls
from netbuilder.program_ir.verifier import verify_cfg, verify_structured_ir


def build_step_ir(step, existing_blobs=()):
    step_ir = build_structured_ir(step.Proto(), {net.Name(): net.Proto() for net in step.Nets()}, existing_blobs)
    verify_structured_ir(step_ir)
    return step_ir


def make_net(*ops):
    return core.Net.from_proto(proto.NetDef(name="net", op=ops))


def make_do(outer_blobs_idx=(0, 1)):
    inner_ops = [core.CreateOperator("Relu", "a", "t"), core.CreateOperator("Sqr", "t", "b")]
    bindings = {"inner_blobs": ["a", "b"], "outer_blobs_idx": outer_blobs_idx}
    inner_net = proto.NetDef(name="inner", op=inner_ops)
    return core.CreateOperator("Do", ["x", "scope"], ["y", "scope"], net=inner_net, **bindings)


def test_a_stop_blob_is_tested_after_each_net():
    net = make_net(core.CreateOperator("Not", "x", "stop"))
    step_ir = build_step_ir(core.execution_step("step", net, should_stop_blob=core.BlobReference("stop")), ["x"])
    expected = """
        loop 'step':
            block 'net':
                stop = Not(x)
            if stop:
                break
    """
    assert_nodes_match([step_ir.body], expected)
    assert step_ir.created_blobs == ("stop",)
    assert step_ir.assumed_existence == {"x": True}


def test_a_child_workspace_has_private_blobs_except_those_that_exist():
    net = make_net(core.CreateOperator("Relu", "x", "t"), core.CreateOperator("Sqr", "t", "x"))
    step_ir = build_step_ir(core.execution_step("step", net, create_workspace=True), ["x"])
    expected = """
        block 'step':
            t#1 = Unset()
            block 'step':
                block 'net':
                    t#1 = Relu(x)
                    x = Sqr(t#1)
    """
    assert_nodes_match([step_ir.body], expected)
    assert step_ir.assumed_existence == {"x": True, "t": False}


def test_a_do_operator_becomes_a_block_with_private_blobs():
    step_ir = build_step_ir(core.execution_step("step", make_net(make_do())), ["x", "scope"])
    expected = """
        t#1 = Unset()
        scope = CreateScope(is_used=True)
        t#1 = Relu(x)
        y = Sqr(t#1)
    """
    assert_nodes_match(walk_calls(step_ir.body), expected)


def test_inlining_a_do_operator_binds_its_inner_blobs():
    expected = """
        scope/local/t = Relu(x)
        y = Sqr(scope/local/t)
    """
    assert_nodes_match(inline_scopes(build_net_ir(make_net(make_do()).Proto())), expected)


def test_an_invalid_binding_is_reported_with_its_values():
    with pytest.raises(RunError, match=r"index below 2 in outer_blobs_idx .* got \[0, 2\]"):
        build_step_ir(core.execution_step("step", make_net(make_do([0, 2]))), ["x", "scope"])


def test_inserted_operators_do_not_change_origins():
    relu = core.CreateOperator("Relu", "x", "x")
    inserted = core.CreateOperator("Relu", "x", "x", name=INSERTED_OPERATOR_NAME)
    branch = core.CreateOperator("If", "condition", [], then_net=proto.NetDef(op=[inserted, relu]))
    nodes = build_net_ir(make_net(relu, inserted, branch).Proto())
    assert [call.origin for call in walk_calls(*nodes)] == [("net", 0), None, None, ("net", 1, "then_net", 0)]


@pytest.mark.parametrize("seed", range(10))
def test_generated_programs_satisfy_the_invariants(seed):
    noise = make_net(core.CreateOperator("UniformFill", [], "noise"))
    instance = core.execution_step("instance", [generate_net(seed), noise], num_iter=2, create_workspace=True)
    step = core.execution_step("threads", [instance], num_concurrent_instances=2)
    cfg = lower_to_cfg(build_step_ir(step, NET_INPUTS)).cfg
    verify_cfg(cfg)
    assert len(list(cfg.iter_thread_graphs())) == 3
