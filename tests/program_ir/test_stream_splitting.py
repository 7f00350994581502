"""The random numbers of concurrent threads depend on the seed, and not on timing."""

import pytest

from netbuilder import core, workspace
from netbuilder.operators import find_operator
from netbuilder.program_ir.passes.stream_splitting import split_streams
from netbuilder.program_ir.structured import Call, Loop, Parallel


def make_draw(stream):
    return Call(find_operator("UniformFill"), (), ("x",), stream=stream)


def test_threads_with_different_streams_are_unchanged():
    threads = (make_draw("a"), make_draw("b"))
    seeds = {"a": None, "b": 1}
    assert split_streams(Parallel(threads), seeds).threads == threads
    assert len(seeds) == 2


def test_later_threads_and_reporters_get_streams_from_their_parent():
    seeds = {"a": None}
    loop = Loop("loop", (Parallel((make_draw("a"), make_draw("a"))),), iteration_count=2)
    root = split_streams(Parallel(threads=(make_draw("a"), loop), reporters=((make_draw("a"), 1.0),)), seeds)
    thread_split, reporter_split, parallel = root.body
    inner_split, inner = parallel.threads[1].body[0].body
    assert parallel.threads[0].stream == thread_split.stream == reporter_split.stream == "a"
    assert parallel.reporters[0][0].stream == reporter_split.outputs[0]
    assert inner.threads[0].stream == inner_split.stream == thread_split.outputs[0]
    assert inner.threads[1].stream == inner_split.outputs[0]
    assert len(seeds) == 4


@pytest.mark.parametrize("seeded_by", ["workspace", "SeedRandom"])
def test_the_order_of_threads_does_not_change_their_numbers(backend, seeded_by):
    def run_draws(delays, seed):
        start = core.Net("start")
        steps = []
        workspace.current().seed(seed if seeded_by == "workspace" else hash(delays))
        if seeded_by == "SeedRandom":
            start.SeedRandom([], [], seed=seed)
        for index, seconds in enumerate(delays):
            workspace.FeedBlob(f"draws{index}", [])
            net = core.Net("draw")
            net.Sleep([], [], seconds=seconds)
            net.Append([f"draws{index}", net.UniformFill([], shape=[1])], f"draws{index}")
            steps.append(core.execution_step("draw", net))
        threads = core.execution_step("threads", steps, num_iter=2, concurrent_substeps=True)
        workspace.RunPlan(core.execution_step("all", [start, threads]))
        return [value for index in range(len(delays)) for value in workspace.FetchBlob(f"draws{index}").tolist()]

    expected = run_draws((0.0, 0.01, 0.02), seed=0)
    assert run_draws((0.02, 0.01, 0.0), seed=0) == expected
    assert len({*expected, *run_draws((0.0, 0.0, 0.0), seed=1)}) == 12
