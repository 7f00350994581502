"""Listings, SVG images and the static analysis."""

import textwrap
import xml.etree.ElementTree as xml

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.control import IfNot, Job, NetBuilder, Task, TaskGroup, ops
from netbuilder.errors import BuildError
from netbuilder.printer import Printer, analyze, debug_net, to_string, to_svg


@pytest.fixture(autouse=True)
def naming_context():
    with core.NamingContext():
        yield


def build_copy_net(name="n", source="a", target="b"):
    net = core.Net(name)
    net.Copy(source, target)
    return net


def test_both_syntaxes():
    net = core.Net("m/n")
    net.Split(["x"], ["m/p", "m/q"], axis=0, device_option=core.DeviceOption(1, 2))
    net.GivenTensorStringFill([], "s", values=["a", "y" * 70])
    net.Scale("x", "x", scale=0.1)
    assert to_string(net).splitlines() == [
        "m_n = core.Net('m/n')",
        "m_n.Split(['x'], ['m/p', 'm/q'], axis=0, device_option=DeviceOption(1, 2, ''))",
        f"m_n.GivenTensorStringFill([], ['s'], values=['a', '{'y' * 64}'...<+len=6>])",
        "m_n.Scale(['x'], ['x'], scale=0.10000000149011612)",
    ]
    assert to_string(net.Proto(), c2_syntax=False).startswith("# net: m/n\nm/p, m/q = Split(x, axis=0, ")
    assert to_string(None) == ""
    assert to_string(core.CreateOperator("Print", "x", [])) == "Print(x)"
    with pytest.raises(TypeError, match="not int"):
        to_string(3)


@pytest.mark.parametrize(
    ("names", "text"),
    [(["model/weight", "model/width"], "model/[weight, width]"), (["a", "a"], "a, a"), (["ab", "abc"], "ab, abc")],
)
def test_prefixes_end_at_a_scope(names, text):
    net = core.Net("n")
    net.Add(names, "y")
    assert to_string(net, factor_prefixes=True) == f"# net: n\ny = Add({text})"


def test_listing_shows_loops_threads_and_reporters():
    a, b = (core.execution_step(name, build_copy_net(name), create_workspace=name == "b") for name in "ab")
    reporter = core.execution_step("r", core.Net("r"), run_every_ms=50)
    step = core.execution_step("s", [a, b, reporter], concurrent_substeps=True, num_iter=2)
    assert to_string(core.Plan(step), c2_syntax=False) == textwrap.dedent("""\
        with loop(2):
            with parallel():
                with step(a):
                    # net: a
                    b = Copy(a)
                with workspace(b):
                    # net: b
                    b = Copy(a)
                with reporter(r, interval_ms=50):
                    # net: r""")
    assert to_string(core.execution_step("s", [], num_iter=0)) == "with loop(0):\n    pass"
    text = to_string(IfNot("if", core.BlobReference("c"), build_copy_net()))
    assert "with run_once():" in text
    assert "yield stop_if(" in text
    assert "loop" not in text


def test_a_net_argument_follows_its_operator():
    op = core.CreateOperator("If", ["c"], [], then_net=build_copy_net().Proto())
    assert to_string(op) == "If(c)\nwith arg: then_net:\n    n = core.Net('n')\n    n.Copy(['a'], ['b'])"


def test_tasks_have_their_names_and_an_open_builder_stays_open():
    with Job() as job, Task(name="feeder"):
        ops.Const(1, "x")
    text = to_string(job)
    assert "with TaskGroup():" in text
    assert "with Task(node=local, name=local/feeder, outputs=Output[" in text
    with NetBuilder() as builder:
        ops.Const(1, "x")
        before = to_string(builder)
        ops.Const(1, "y")
    assert "'y'" not in before
    assert "'y'" in to_string(builder)


def test_register_and_debug_net(capsys):
    pair_type = type("Pair", (), {})

    @Printer.register(pair_type)
    def print_pair(printer, _pair):
        with printer.context("pair()"):
            printer(build_copy_net().Proto().op[0])

    assert to_string(pair_type()) == "with pair():\n    b = Copy(a)"
    workspace.FeedBlob("a", 1)
    workspace.RunNetOnce(debug_net(build_copy_net()))
    assert "b = Copy(a)" in capsys.readouterr().out
    assert workspace.FetchBlob("b") == 1


def list_svg_texts(svg):
    return [element.text for element in xml.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_an_svg_has_groups_and_shapes(notebook):
    notebook["x"] = np.ones((5, 3), np.float32)
    source = """
        w = np.ones(3, np.float32)
        for step in range(9):
            loss = (x @ w).sum()
            if loss > 1:
                w -= ops.gradients(loss, w)
    """
    program = notebook.build(source)
    assert {"for step in range(9)", "if loss > 1", "backward pass", " float32[5, 3]"} <= set(
        list_svg_texts(to_svg(program))
    )
    assert "matmul" not in list_svg_texts(to_svg(program, max_nodes=3))
    with TaskGroup() as group, Task(name="worker"), core.NameScope("layer"):
        ops.Relu(ops.Const(1.0, "a"), "b")
    assert any("local/worker" in text for text in list_svg_texts(to_svg(group)))
    assert "layer" in list_svg_texts(to_svg(group))


@pytest.mark.parametrize("name", ["<script>", 'a"b\\N', "x&amp;y", "two\nlines", "重み", "\0\x1b", "end\\"])
def test_a_name_is_escaped_in_an_svg(name):
    svg = to_svg(build_copy_net(name, name, name + "!"))
    assert "<script" not in svg
    assert repr(name)[1:-1].replace("\\\\", "\\") in list_svg_texts(svg)
    assert len(to_string(build_copy_net(name, name), c2_syntax=False).splitlines()) == 2


def test_undefined_blobs_are_reported():
    for program in (build_copy_net(), core.execution_step("s", build_copy_net())):
        with pytest.raises(BuildError) as caught:
            analyze(program)
        assert str(caught.value) == "Blob undefined: a"
        assert analyze(program, fed=["a"]) is None
    private = core.execution_step("private", build_copy_net(), create_workspace=True)
    with pytest.raises(BuildError, match="Blob undefined: b"):
        analyze(core.execution_step("s", [private, build_copy_net("m", "b", "c")]), fed=["a"])
    analyze(
        core.execution_step(
            "s", [build_copy_net(), build_copy_net("m", "a", "stop")], should_stop_blob=core.BlobReference("stop")
        ),
        ["a"],
    )


@pytest.mark.parametrize("is_assigned_in_else", [False, True])
def test_a_blob_must_be_assigned_on_all_paths(notebook, is_assigned_in_else):
    with NetBuilder() as builder:
        with ops.If(ops.Copy("c")) as first:
            ops.Const(1, "x")
        with first.Elif(ops.Copy("d")) as second:
            ops.Const(2, "x")
        with second.Else():
            ops.Const(3, "x" if is_assigned_in_else else "y")
        ops.Copy("x")
    cell = notebook.build(f"""
        for i in range(3):
            if i:
                x = 1
            else:
                {"x" if is_assigned_in_else else "y"} = 2
            z = x + i
    """)
    for program in (builder, cell):
        if is_assigned_in_else:
            analyze(program, fed="cd")
        else:
            with pytest.raises(BuildError, match="x is set only in a branch"):
                analyze(program, fed="cd")


@pytest.mark.parametrize(
    ("workspace_type", "fed", "verb"), [("global", [], "created"), ("private", ["x"], "written"), ("private", [], "")]
)
def test_concurrent_writes_are_reported(workspace_type, fed, verb):
    with TaskGroup(workspace_type) as group:
        for _ in range(2):
            with Task():
                ops.Const(1, "x")
    if verb:
        with pytest.raises(BuildError, match=f"^Error: Blobs {verb} by multiple parallel steps: x$"):
            analyze(group, fed)
    else:
        analyze(group)
