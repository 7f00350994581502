"""Nets, blob references, scopes, steps and plans."""

import threading

import numpy as np
import pytest

from netbuilder import core, proto, workspace
from netbuilder.errors import BuildError


@pytest.fixture(autouse=True)
def naming_context():
    with core.NamingContext():
        yield


def test_nets_get_unique_names():
    assert [core.Net(name).Name() for name in ("n", "n", "n", "n_1")] == ["n", "n_1", "n_2", "n_1_1"]
    with core.NamingContext():
        assert core.Net(proto.NetDef(name="n")).Name() == "n"


def test_outputs_are_named_after_the_net_and_the_operator():
    net = core.Net("k")
    outputs = [net.Add(["a", "b"]), net.Add(["a", "b"]), net.Const(1), *net.Reshape("a", 2, shape=[1])]
    assert outputs == ["k/Add", "k/Add_2", "k/GivenTensorInt64Fill:0", "k/Reshape:0", "k/Reshape:1"]
    assert net.Print("a", []) is None
    assert net.external_inputs == ["a", "b"]


def test_generated_names_are_never_repeated():
    net = core.Net(proto.NetDef(name="p", external_input=["p_blob_0", "p_blob_1"]))
    assert [net.NextName(), net.NextName("x"), net.NextName("x"), net.NextName("y", 1)] == [
        "p_blob_2",
        "p/x",
        "p/x_2",
        "p/y:1",
    ]
    with core.NameScope("s"):
        assert [net.NextScopedBlob("w"), net.NextScopedBlob("w"), net.NextBlob("w")] == ["s/w", "s/w_auto_0", "w"]


def test_name_scopes_prefix_strings_but_not_references():
    net = core.Net("m")
    observed_names = []
    with core.NameScope("s"), core.NameScope("t"):
        total = net.Add(["a", core.BlobReference("b")])
        with core.NameScope("r", reset=True):
            observed_names.append(core.ScopedBlobReference("c"))
        thread = threading.Thread(target=lambda: observed_names.append(core.CurrentNameScope()))
        thread.start()
        thread.join()
        with pytest.raises(KeyError), core.EmptyNameScope():
            raise KeyError
    assert (total, list(net.Proto().op[0].input), observed_names) == ("s/t/m/Add", ["s/t/a", "b"], ["r/c", ""])
    assert (total.GetNameScope(), total.GetUnscopedName()) == ("s/t/m/", "Add")


def test_device_scopes_nest():
    with (
        core.DeviceScope(core.DeviceOption(proto.CPU, node_name="host")),
        core.DeviceScope(core.DeviceOption(proto.CUDA, 1)),
    ):
        option = core.CreateOperator("Relu", "x", "y").device_option
    assert (option.device_type, option.device_id, option.node_name) == (proto.CUDA, 1, "host")
    assert core.device_option_equal(option, core.DeviceOption(proto.CUDA, 1))
    assert not core.device_option_equal(option, core.DeviceOption(proto.CUDA, 1), ignore_node_name=False)
    assert core.CurrentDeviceScope() is None


def test_a_reference_compares_and_hashes_by_name():
    blob = core.Net("n").Const(False, "flag")
    assert blob == "flag"
    assert {blob: 1}[core.BlobReference("flag")] == 1
    assert blob + "_grad" == "flag_grad"
    assert blob.Not([], "other").Net() is blob.Net()
    with pytest.raises(TypeError, match=r"ops\.If"):
        bool(blob)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (True, bool),
        (3, "int64"),
        (0.1, "float32"),
        (np.ones(2), "float32"),
        (np.uint8(3), "uint8"),
        (np.uint64(2**63), "uint64"),
    ],
)
def test_const_chooses_the_dtype(value, dtype):
    net = core.Net("n")
    blobs = [net.Const(value), net.Const(0.1, dtype=np.float64), net.Const(["é", "b"])]
    workspace.RunNetOnce(net)
    converted, double, strings = workspace.FetchBlobs(blobs)
    assert converted.dtype == dtype
    assert (converted == np.asarray(value, dtype)).all()
    assert double == 0.1
    assert strings.tolist() == ["é".encode(), b"b"]


def test_edits_to_the_proto_take_effect_until_a_snapshot():
    net = core.Net("n")
    net.Scale(net.Const(1.0), "y", scale=2.0)
    net.Proto().op[1].arg[0].f = 5
    net.Proto().op[1].output[0] = "z"
    assert net.BlobIsDefined("z")
    assert not net.BlobIsDefined("y")
    plan = core.Plan(core.execution_step("s", net))
    workspace.CreateNet(net)
    net.Sqr("z", "z")
    workspace.RunPlan(plan)
    assert workspace.FetchBlob("z") == 5
    workspace.RunNet(net)
    assert workspace.FetchBlob("z") == 5
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob("z") == 25


def test_a_partial_clone_renames_blobs_and_can_be_extended():
    net = core.Net("n")
    net.Sqr(net.Negative("x", "minus"), "y")
    net.AddExternalOutput("minus", "y")
    clone = net.Clone("c", {"x": "a", "minus": "b"}, op_id_mask=[0], update_external_list=True)
    assert (clone.external_inputs, clone.external_outputs) == (["a"], ["b"])
    workspace.FeedBlob("a", 2)
    workspace.FeedBlob("x", 3)
    workspace.RunNetOnce(clone.AppendNet(net))
    assert workspace.FetchBlobs(["b", "y"]) == [-2, 9]


def test_an_operator_records_its_source_location():
    op = core.CreateOperator("Relu", "x", "y")
    assert op.debug_info.startswith("test_building.py, line ")
    assert op.debug_info.endswith('"x", "y")')
    assert core.Net("n").FC.__doc__.startswith("FC([x, w, b], axis=1, axis_w=1)")


def test_steps_nest_freeze_and_survive_a_proto_round_trip():
    first = core.Net("first")
    second = core.Net("second")
    first.Const(1)
    second.Const(2)
    inner = core.ExecutionStep("inner", [first, first])
    outer = core.execution_step("outer", [inner, second, core.ExecutionStep("empty")])
    assert list(inner.Proto().network) == ["first", "first"]
    assert [step.Name() for step in outer.Substeps()] == ["inner", "step"]
    assert outer.Proto().num_iter == 1
    with pytest.raises(BuildError, match="cannot change"):
        inner.SetIter(2)
    with pytest.raises(TypeError, match="BlobReference"):
        core.execution_step("s", first, should_stop_blob="name")
    plan = core.Plan(core.execution_step("top", outer, report_net=first, report_interval=1))
    assert core.Plan.create_from_proto(plan.Proto()).Proto() == plan.Proto()
