"""The control functions: `For`, `While`, `If`, `Switch` and the condition nets."""

import numpy as np
import pytest
from net_helpers import (
    create_assignment_net,
    create_condition_net,
    create_increment_net,
    feed_blobs,
    fetch_lists,
    run_programs,
)

from netbuilder import control, core, workspace
from netbuilder.core import BlobReference, Net
from netbuilder.errors import BuildError

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(("function", "value"), [(control.If, True), (control.IfNot, False)])
def test_one_branch_runs_even_if_it_changes_the_condition(function, value):
    feed_blobs(c=value, first=0, second=0)
    step = function(
        "x", "c", [create_assignment_net("c", not value), create_increment_net("first")], create_increment_net("second")
    )
    run_programs(step)
    assert fetch_lists("first", "second") == [1, 0]
    run_programs(step)
    assert fetch_lists("first", "second") == [1, 1]


@pytest.mark.parametrize(
    ("function", "value", "iteration_count"),
    [(control.Until, True, 0), (control.While, False, 0), (control.DoUntil, True, 1), (control.DoWhile, False, 1)],
)
def test_loop_with_an_initially_terminating_condition(function, value, iteration_count):
    feed_blobs(c=value, a=0, b=0)
    run_programs(function("loop", "c", [create_increment_net("a"), create_increment_net("b")]))
    assert fetch_lists("a", "b") == [iteration_count, iteration_count]


@pytest.mark.parametrize("as_net", [False, True])
@pytest.mark.parametrize(("function", "op_type"), [(control.DoUntil, "GE"), (control.DoWhile, "LT")])
def test_nested_loop_resets_its_stop_blob(function, op_type, as_net):
    feed_blobs(n=0)
    test = create_condition_net("i", op_type, 3, "c")
    body = [create_increment_net("i"), create_increment_net("n")]
    loop = function("d", test, body) if as_net else function("d", "c", [*body, test])
    run_programs(control.For("twice", [create_assignment_net("i", 0), loop], 2))
    assert fetch_lists("n") == [6]


@pytest.mark.parametrize("function", [control.Until, control.DoUntil, control.IfNot])
def test_body_runs_to_completion(function):
    feed_blobs(done=False, a=0)
    run_programs(function("u", "done", [create_assignment_net("done", True), create_increment_net("a")]))
    assert fetch_lists("a") == [1]


def test_do_parallel_runs_nets_concurrently():
    init, consumer, producer = Net("i"), Net("g"), Net("p")
    queue = init.CreateBlobsQueue([], "q")
    consumer.DequeueBlobs(queue, "result")
    producer.EnqueueBlobs([queue, seven := producer.Const(7)], seven)
    run_programs(init, control.DoParallel("x", consumer, producer))
    assert fetch_lists("result") == [7]


def test_merged_conditions_may_share_a_name():
    feed_blobs(i=0)
    nets = [create_condition_net("i", op_type, 3, "ok") for op_type in ("GT", "LT")]
    both, either = (control.MergeConditionNets("m", nets, relation) for relation in ("And", "Or"))
    negation, negated = control.NotNet(both)
    run_programs(both, either, negation)
    assert fetch_lists(*map(control.GetConditionBlobFromNet, (both, either)), negated) == [False, True, True]
    with pytest.raises(BuildError, match="'And' or 'Or'"):
        control.MergeConditionNets("m", nets, "Add")


def test_combine_conditions_reduces_results():
    first, second = control.BoolNet(("a", False)), control.BoolNet([("b", False), ("c", True)])
    either = control.CombineConditions("any", [first, second], "Or")
    run_programs(control.Do("all", (first, second, either)))
    assert fetch_lists(either.external_outputs[-1]) == [True] and control.CombineConditions("none", [], "Or") is None


def test_every_true_case_of_a_switch_runs():
    feed_blobs(yes=True, later=False, a=0, b=0, c=0)
    run_programs(
        control.Switch(
            "s",
            ("yes", [create_increment_net("a"), create_assignment_net("later", True)]),
            ("later", create_increment_net("b")),
            (create_condition_net("a", "GT", 5), create_increment_net("c")),
        )
    )
    run_programs(
        control.SwitchNot(
            "s", [("yes", create_increment_net("a")), (create_condition_net("a", "GT", 5), create_increment_net("c"))]
        )
    )
    assert fetch_lists("a", "b", "c") == [1, 1, 1]


@pytest.mark.parametrize(
    ("count", "iteration_count"), [(3, 3), (0, 0), (-1, 0), (np.int32(2), 2), ("k", 4), (BlobReference("k"), 4)]
)
def test_for_accepts_an_integer_or_a_blob(count, iteration_count):
    feed_blobs(a=0, k=np.int32(4))
    loop = control.For("f", create_increment_net("a"), count)
    run_programs(loop, loop, control.For("empty", [], count))
    assert fetch_lists("a") == [2 * iteration_count]


def test_a_string_condition_is_within_the_name_scope():
    workspace.FeedBlob("s/done", True)
    with core.NameScope("s"):
        loop = control.Until("u", "done", create_assignment_net("ran", 1))
    run_programs(loop)
    assert workspace.current().peek("s/ran", required=False) is None


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: control.For("f", create_increment_net("a"), 2.5), "integer or a blob"),
        (lambda: control.GetConditionBlobFromNet(Net("silent")), "'silent.*no external output"),
        (lambda: control.Do("d"), "at least one"),
    ],
)
def test_invalid_argument_raises_build_error(build, message):
    with pytest.raises(BuildError, match=message):
        build()


def test_step_names_are_unique():
    with core.NamingContext():
        assert [control.Do(name, create_increment_net("a")).Name() for name in "aabba"] == [
            "a/Do",
            "a/Do_1",
            "b/Do",
            "b/Do_2",
            "a/Do_3",
        ]
        assert control.For("f", create_increment_net("a"), 1).Substeps()[0].Name() == "f/For-inner"
