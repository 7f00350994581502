"""The function of a Python operator lives exactly as long as a program that refers to it."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

from netbuilder import core, proto, workspace
from netbuilder.control import NetBuilder, ops
from netbuilder.errors import RunError


def make_writer(value):
    def write_value(inputs, outputs):
        outputs[0].feed(value)

    return write_value


def build_net(value, output="y", has_cycle=False):
    with core.NamingContext():
        net = core.Net(f"writes_{output}")
        function = make_writer(value)
        blob = net.Python(function)([], output)
    if has_cycle:
        function.blob = blob
    return net


def copy_through_proto(operators):
    net = core.Net("target")
    net.Proto().op.extend(operators)
    return net


def append_net(source):
    return core.Net("target").AppendNet(source)


def nest_in_branch(source):
    net = core.Net("target")
    net.If(net.Const(True), ["y"], then_net=source.Proto())
    return net


def add_to_builder(source):
    with NetBuilder() as builder:
        ops.net(source)
    return builder


DERIVED_PROGRAMS = {
    "net": lambda net: net,
    "clone": lambda net: net.Clone("clone"),
    "deep copy": copy.deepcopy,
    "net from proto": lambda net: core.Net(net.Proto()),
    "appended": append_net,
    "nested": nest_in_branch,
    "edited proto": lambda net: copy_through_proto(net.Proto().op),
    "builder": add_to_builder,
    "plan": lambda net: core.Plan(core.execution_step("step", net)),
    "NetDef": lambda net: net.Proto(),
    "PlanDef": lambda net: core.Plan(core.execution_step("step", net)).Proto(),
    "plan from proto": lambda net: core.Plan.create_from_proto(core.to_plan(net).Proto()),
}


def check_lifetime(build_program):
    value = np.array([7])
    reference = weakref.ref(value)
    program = build_program(value)
    del value
    for _ in range(2):
        gc.collect()
        workspace.ResetWorkspace()
        workspace.RunPlan(program)
        assert workspace.FetchBlob("y") == 7
    del program
    gc.collect()
    gc.collect()  # a reference cycle can pass the callback to a message, which the next collection releases
    assert reference() is None


@pytest.fixture(autouse=True)
def frozen_gc_heap():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("has_cycle", [False, True])
@pytest.mark.parametrize("kind", DERIVED_PROGRAMS)
def test_closure_lives_as_long_as_a_program_that_has_its_operator(kind, has_cycle):
    check_lifetime(lambda value: DERIVED_PROGRAMS[kind](build_net(value, has_cycle=has_cycle)))


@pytest.mark.parametrize("wrap", [lambda op: op, lambda op: copy_through_proto([op])])
def test_closure_lives_as_long_as_an_operator_without_a_net(wrap):
    check_lifetime(lambda value: wrap(core.CreatePythonOperator(make_writer(value), [], "y")))


def test_created_net_keeps_its_closure_until_the_workspace_is_reset():
    value = np.array([7])
    reference = weakref.ref(value)
    workspace.CreateNet(build_net(value))
    del value
    gc.collect()
    workspace.RunNet("writes_y")
    assert workspace.FetchBlob("y") == 7
    workspace.ResetWorkspace()
    gc.collect()
    assert reference() is None


def test_background_run_keeps_the_closures_of_its_proto():
    run = workspace.current().start(core.to_plan(build_net(np.array([7]))).Proto(), paused=True)
    gc.collect()
    run.resume()
    assert run.wait(10)
    assert workspace.FetchBlob("y") == 7


def test_functions_with_one_name_in_two_naming_contexts_stay_distinct():
    first = build_net(1, "first")
    second = build_net(2, "second")
    workspace.RunPlan(core.execution_step("both", [first, second]))
    assert workspace.FetchBlobs(["first", "second"]) == [1, 2]


def test_stale_token_never_calls_a_later_function():
    serialized = build_net(1).Proto().SerializeToString()
    gc.collect()
    later = build_net(2)
    with pytest.raises(RunError, match="not in this process"):
        workspace.RunNetOnce(proto.NetDef.FromString(serialized))
    workspace.RunNetOnce(later)
    assert workspace.FetchBlob("y") == 2


def test_same_function_gives_the_same_bytes_in_each_naming_context():
    function = make_writer(1)

    def serialize_new_net():
        with core.NamingContext():
            net = core.Net("net")
            net.Python(function)([], "y")
        return net.Proto().SerializeToString()

    assert serialize_new_net() == serialize_new_net()


def test_net_with_a_local_function_can_be_pickled():
    net = build_net(3)
    workspace.RunNetOnce(pickle.loads(pickle.dumps(net)))
    assert workspace.FetchBlob("y") == 3
