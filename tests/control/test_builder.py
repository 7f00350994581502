"""`NetBuilder` and the blocks of `ops`."""

import contextlib
import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import netbuilder
from netbuilder import core, workspace
from netbuilder.control import NetBuilder, ops
from netbuilder.errors import BuildError, FileError

pytestmark = pytest.mark.usefixtures("backend")


def run_and_fetch(builder, *blobs):
    """Run `builder` twice and return `blobs`. The result must not depend on the blobs of an earlier run."""
    results = []
    for _ in range(2):
        workspace.RunPlan(builder)
        results.append([workspace.FetchBlob(blob).tolist() for blob in blobs])
    assert results[0] == results[1]
    return results[0]


def increment_blob(blob, amount=1):
    ops.Add([blob, ops.Const(amount)], blob)


def test_builder_name_prefixes_nets_and_blobs():
    with core.NamingContext(), NetBuilder("a") as outer, NetBuilder("b"):
        assert (core.Net("x").Name(), ops.net().Name()) == ("a/b/x", "a/b")
        with ops.loop(2, name="L") as loop:
            assert loop.stop_blob() == "a/b/L/stop_blob"
        with ops.If(True, name="br") as first:
            pass
        assert first.Elif(True).name == first.Else().name == "a/b/br"
    assert (str(outer), str(NetBuilder())) == ("a", "Un-named NetBuilder")


@pytest.mark.parametrize(("count", "iteration_count"), [(4, 4), (0, 0), (-1, 0), (np.int32(2), 2), ("fed", 3)])
def test_counted_loop_runs_its_iteration_count(count, iteration_count):
    workspace.FeedBlob("fed", np.int32(3))
    with NetBuilder() as builder:
        total = ops.Const(0)
        with ops.loop(count) as outer, ops.loop(outer.iter()):
            increment_blob(total)
    assert run_and_fetch(builder, outer.iter(), total) == [
        iteration_count,
        iteration_count * (iteration_count - 1) // 2,
    ]


def test_loop_bound_is_read_before_each_iteration():
    with NetBuilder() as builder:
        bound = ops.Const(2)
        with ops.loop(bound) as loop:
            ops.Const(5, bound)
    assert run_and_fetch(builder, loop.iter()) == [5]


def test_stop_exits_the_innermost_block():
    with NetBuilder() as builder:
        iteration_count, inside, after = ops.Const(0), ops.Const(0), ops.Const(0)
        with ops.loop():
            increment_blob(iteration_count)
            with ops.If(True):
                ops.stop_if(ops.GE([iteration_count, ops.Const(3)]))
                increment_blob(inside)
            ops.stop_if(ops.GE([iteration_count, ops.Const([5])]))
        ops.stop_if(ops.Const(False))
        increment_blob(after)
        ops.stop()
        increment_blob(after)
    assert run_and_fetch(builder, iteration_count, inside, after) == [5, 2, 1]


@pytest.mark.parametrize("value", range(3))
def test_at_most_one_branch_of_a_chain_runs(value):
    with NetBuilder() as builder:
        x, taken = ops.Const(value), ops.Const(0)
        condition = ops.LE([x, ops.Const(0)])
        with ops.If(condition) as first:
            increment_blob(taken, 1)
            ops.Const(False, condition)
        with first.Elif(ops.LE([x, ops.Const(1)])) as second:
            increment_blob(taken, 10)
        with second.Else():
            increment_blob(taken, 100)
    assert run_and_fetch(builder, taken) == [10**value]


def test_stop_guard_reports_early_exit():
    with NetBuilder() as builder:
        with ops.stop_guard() as empty:
            pass
        with ops.stop_guard("left") as left:
            ops.stop()
    assert run_and_fetch(builder, empty.has_stopped(), left.has_stopped(), "left") == [False, True, True]


def test_appended_net_is_not_mutated():
    library = core.Net("library")
    library.Add(["a", library.Const(1)], "a")
    with NetBuilder() as builder:
        ops.Const(0, "a")
        ops.net(library)
        increment_blob("a", 10)
        ops.net(library)
    assert run_and_fetch(builder, "a") == [12] and len(library.Proto().op) == 2


def test_if_net_and_while_net_have_local_blobs():
    with NetBuilder(initial_scope=["outside"]) as builder:
        n, steps = ops.Const(27), ops.Const(0)
        with ops.WhileNet():
            with ops.Condition():
                ops.GT([n, ops.Const(1)])
            with ops.IfNet(ops.EQ([ops.Mod(n, divisor=2), ops.Const(0)])):
                ops.Div([n, ops.Const(2, "local")], n)
            with ops.Else():
                ops.Add([ops.Mul([n, ops.Const(3)]), ops.Const(1)], n)
                ops.Copy(n, "outside")
            increment_blob(steps)
    assert run_and_fetch(builder, steps, "outside") == [111, 16] and not workspace.HasBlob("local")
    assert [op.type for op in builder.get()[-1].Proto().op][-1] == "While"


def enter_block(block, body=lambda: None):
    with block:
        body()
    return block


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: enter_block(ops.loop()), "never end"),
        (lambda: ops.loop(2.5), "integer or a blob"),
        (lambda: ops.loop().iter(), "with `iters`"),
        (lambda: enter_block(ops.If(True), ops.stop), "does nothing"),
        (lambda: enter_block(enter_block(ops.If(True)).Else()).Elif(True), "Elif cannot follow Else"),
        (lambda: ops.stop_guard().has_stopped(), "after the `with` block"),
        (lambda: ops.net(core.Net("n"), name="n"), "not both"),
        (lambda: enter_block(ops.Else()), "directly follow"),
        (lambda: enter_block(ops.WhileNet()), "Condition"),
        (lambda: enter_block(ops.IfNet(True), ops.stop), "cannot be stopped"),
        (lambda: enter_block(ops.IfNet(True), lambda: enter_block(ops.loop(1))), "cannot be nested"),
        (lambda: enter_block(ops.IfNet(True), lambda: ops.Relu("w")), "'w'.*initial_scope"),
        (lambda: (enter_block(ops.IfNet(True), lambda: ops.Const(9.0, "w")), ops.Relu("w")), "'w'.*initial_scope"),
        (lambda: ops.gradients("y", "x"), "AddGradientOperators"),
    ],
)
def test_invalid_block_raises_build_error(build, message):
    with pytest.raises(BuildError, match=message), NetBuilder():
        build()


def test_ops_requires_an_open_builder():
    with NetBuilder() as builder:
        pass
    with pytest.raises(AttributeError, match="NetBuilder"):
        ops.Relu("x")
    with pytest.raises(BuildError, match="finished"):
        builder.add(core.Net("late"))


def test_stop_in_a_top_level_builder_does_not_make_it_a_loop():
    with NetBuilder() as builder:
        run_count = ops.Const(0)
        ops.stop_if(ops.Const(False))
        increment_blob(run_count)
    assert run_and_fetch(builder, run_count) == [1]


def test_a_condition_may_have_one_element_in_any_shape():
    with NetBuilder() as builder:
        taken = ops.Const(0)
        for condition in (ops.Const([True]), ops.Const([[True]]), True, False):
            with ops.If(condition):
                increment_blob(taken)
    assert run_and_fetch(builder, taken) == [3]


def test_a_while_net_runs_in_constant_memory():
    workspace.FeedBlob("limit", 10)
    with NetBuilder(initial_scope=["limit"]) as builder:
        x = ops.Const(0)
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([x, "limit"])
            increment_blob(x)
    plan = core.to_plan(builder)
    workspace.RunPlan(plan)
    workspace.FeedBlob("limit", 5000)
    tracemalloc.start()
    workspace.RunPlan(plan)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert workspace.FetchBlob(x) == 5000 and peak < 200_000


def build_nested_blocks(block, depth):
    with NetBuilder() as builder, contextlib.ExitStack() as blocks:
        condition, reached = ops.Const(True), ops.Const(0)
        for _ in range(depth):
            blocks.enter_context(block(condition))
        increment_blob(reached)
    return builder, reached


def test_deep_nesting_runs_or_reports_its_limit(tmp_path):
    assert run_and_fetch(*build_nested_blocks(ops.If, 120)) == run_and_fetch(*build_nested_blocks(ops.IfNet, 15)) == [1]
    with pytest.raises(FileError, match="100 deep"):
        netbuilder.save(build_nested_blocks(ops.If, 120)[0], tmp_path / "deep.pb")
    with pytest.raises(BuildError, match="16 deep"):
        build_nested_blocks(ops.IfNet, 40)


def build_branching_plan():
    with core.NamingContext(), NetBuilder("m") as builder:
        blobs = [ops.Const(1, name) for name in "abcdefg"]
        with ops.IfNet(True):
            ops.Sum(blobs, "a")
        with ops.loop(2):
            pass
    return core.to_plan(builder).Proto()


def test_plan_is_deterministic_across_processes():
    script = f"import runpy; print(runpy.run_path({__file__!r}, run_name='other')['build_branching_plan']())"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert build_branching_plan() == build_branching_plan() and output.strip() == str(build_branching_plan()).strip()
    assert "m/if_net" in [net.name for net in build_branching_plan().network]


def test_two_live_builders_never_share_a_temporary():
    with NetBuilder("same"):
        first = ops.Const(1)
    with NetBuilder("same"):
        assert ops.Const(1) != first


def count_calls(build, size):
    calls = itertools.count()
    sys.setprofile(lambda *_: next(calls))
    try:
        build(size)
    finally:
        sys.setprofile(None)
    return next(calls)


def build_consecutive_ifs(count):
    with NetBuilder() as builder:
        for _ in range(count):
            enter_block(ops.If(True), lambda: ops.Const(1))
    core.to_plan(builder)


@pytest.mark.parametrize(
    "build",
    [
        build_consecutive_ifs,
        lambda n: [core.Net("n") for _ in range(n)],
        lambda n: list(map(core.Net("n").NextScopedBlob, "w" * n)),
    ],
)
def test_build_cost_is_linear(build):
    build(1)
    assert count_calls(build, 400) < 4.2 * count_calls(build, 100)


def test_step_block_reports_its_stop_blob():
    with NetBuilder(), ops.step(should_stop_blob="done") as step:
        ops.Const(True, "done")
    assert step.stop_blob_name == "done"
