"""Interrupts, re-runs, threads, full disks, special names and deep nesting."""

import concurrent.futures
import contextlib
import gc
import inspect
import itertools
import os
import random
import signal
import stat
import sys
import threading
import weakref

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import netbuilder
from netbuilder import core, printer, runtime, workspace
from netbuilder.control import (
    Job,
    JobRunner,
    LocalSession,
    MultiNodeCheckpointManager,
    NetBuilder,
    Node,
    Task,
    epoch_limiter,
    ops,
)
from netbuilder.errors import BuildError, FileError, RunError
from netbuilder.onnx import ExportError, export
from netbuilder.subscribe import callback, subscribe

requires_posix = pytest.mark.skipif(os.name != "posix", reason="it needs the files and limits of POSIX")
INFINITE_LOOP = "n = 0\nwhile n >= 0:\n    n = (n + 1) % 5"


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_cell("%load_ext netbuilder\nimport numpy as np")
    yield shell
    shell.run_line_magic("netbuilder", "reset")
    InteractiveShell.clear_instance()


def run_with_interrupt(action, call_index, is_candidate=lambda frame: True):
    """Run `action` with SIGINT at its call number `call_index`. Return the interrupt, or else the call count."""
    call_counter = itertools.count()

    def raise_interrupt(frame, event, _):
        # Python drops what is raised while it finalizes an object, and generators may be resumed for just that.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        is_dropped = is_generator or frame.f_code.co_name in ("remove", "_remove", "__del__", "__hash__")
        if event == "call" and not is_dropped and is_candidate(frame) and next(call_counter) == call_index:
            signal.raise_signal(signal.SIGINT)

    gc.disable()
    try:
        sys.setprofile(raise_interrupt)
        action()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(call_counter)


def assert_survives_interrupts(action, trial_count, is_candidate=lambda frame: True):
    """Interrupt `action` at random calls, and run it again after each. It asserts its own result."""
    for _ in range(4):  # a program that is run again is compiled
        action()
    call_count = run_with_interrupt(action, None, is_candidate)
    handler = signal.getsignal(signal.SIGINT)
    outcomes = []  # keeps the tracebacks alive, as a notebook does
    for call_index in random.Random(0).sample(range(call_count), min(trial_count, call_count)):
        outcomes.append(run_with_interrupt(action, call_index, is_candidate))
        action()
        assert signal.getsignal(signal.SIGINT) is handler
    assert sum(isinstance(outcome, KeyboardInterrupt) for outcome in outcomes) > len(outcomes) / 2


def is_context_boundary(frame):
    return frame.f_code.co_name in ("__enter__", "__exit__") or "connection" in frame.f_code.co_filename


@pytest.mark.parametrize(
    "is_candidate", [lambda frame: True, is_context_boundary], ids=["anywhere", "at context boundaries"]
)
def test_cell_runs_again_after_an_interrupt(notebook, backend, is_candidate):
    def action():
        notebook.run("w = np.zeros(2)\nfor i in range(3):\n    w += i\ng = ops.gradients((w * w).sum(), w)")
        assert notebook["g"].tolist() == [6, 6]

    assert_survives_interrupts(action, 25, is_candidate)


def test_no_interrupt_of_a_build_leaves_a_builder_open(notebook):
    def action():
        notebook.build("for i in range(n):\n    if i > 1:\n        break\n    with ops.loop(2):\n        w += i")

    notebook.update(n=3, w=np.zeros(2))
    action()
    call_count = run_with_interrupt(action, None, is_context_boundary)
    # The interrupts' tracebacks keep suspended context managers alive, which are finalized after the builds.
    interrupts = [run_with_interrupt(action, index, is_context_boundary) for index in range(call_count)]
    interrupts.clear()
    gc.collect()
    with NetBuilder() as builder:
        assert (builder.parent, ops.Const(1, "x").name) == (None, "x")


def test_magic_runs_again_after_an_interrupt(shell):
    def action():
        shell.run_cell_magic("netbuilder", "count --watch w", "w = 0\nfor i in range(3):\n    w += i")
        assert shell.user_ns["w"] == 3

    assert_survives_interrupts(action, 25, is_context_boundary)


def test_no_interrupt_leaves_a_run_live():
    net = core.Net("double")
    net.Add([net.Const(1), net.Const(1)], "y")
    workspace.CreateNet(net)

    def action():
        workspace.RunNet(net)
        sys.setprofile(None)
        workspace.current().start(net).wait()  # another thread can run, and can write the same blobs
        assert workspace.FetchBlob("y") == 2

    assert_survives_interrupts(action, 500, lambda frame: frame.f_code.co_filename.startswith(runtime.__path__[0]))


def test_interrupted_start_leaves_no_run_without_a_handle(notebook):
    program = notebook.build(INFINITE_LOOP)

    def action():
        run = workspace.current().start(program, "numpy")
        sys.setprofile(None)
        run.stop()

    assert_survives_interrupts(action, 40, lambda frame: frame.f_code.co_filename.endswith(("threading.py", "run.py")))


@pytest.mark.parametrize("last_statement", ["", "assert w < 0"])
def test_rerunning_a_cell_frees_earlier_programs_and_arrays(shell, last_statement):
    references = []
    for run_index in range(6):
        shell.user_ns["x"] = np.full(100, run_index)
        with pytest.raises(AssertionError) if last_statement else contextlib.nullcontext():
            shell.run_cell_magic("netbuilder", "train --watch w", f"w = x.sum() * {run_index}\n{last_statement}")
        references += map(weakref.ref, [shell.user_ns["x"], shell.user_ns["train"]])
    gc.collect()
    assert [reference() is not None for reference in references] == [False] * 10 + [True] * 2


def test_created_net_rejects_concurrent_runs():
    workspace.FeedBlob("count", 0)
    net = core.Net("count")
    has_started = threading.Event()
    may_end = threading.Event()
    net.Python(lambda *_: has_started.set() or may_end.wait(10))([], [])
    net.Add(["count", net.Const(np.asarray(workspace.FetchBlob("count") + 1))], "count")
    workspace.CreateNet(net)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first = pool.submit(workspace.RunNet, net, 5)
        has_started.wait(10)
        with pytest.raises(RunError, match="has not ended"):
            workspace.RunNet(net, 5)
        may_end.set()
        first.result()
    assert workspace.FetchBlob("count") == 5


def test_paused_workspace_allows_stop_but_not_wait(notebook, backend):
    run = workspace.current().start(notebook.build(INFINITE_LOOP))
    with workspace.current().paused():
        with pytest.raises(RunError, match="would deadlock"):
            run.wait()
        run.stop()
        workspace.ResetWorkspace()
    assert run.wait(10) and run.status == "stopped"


def test_callback_can_stop_its_own_run(notebook):
    program = notebook.build(INFINITE_LOOP)
    subscribe("n", [callback(lambda n: n == 3 and run.stop())], within=program)
    run = workspace.current().start(program, paused=True)
    run.resume()
    assert run.wait(10) and run.status == "stopped" and workspace.FetchBlob("n") == 3


@contextlib.contextmanager
def limit_file_size(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def build_constant_net(size):
    net = core.Net("ones")
    net.Const(np.ones(size), "x")
    return net


@requires_posix
@pytest.mark.parametrize("name", ["m.pb", "m.pbtxt", "m.onnx", "é" * 125 + ".pb"], ids=lambda name: name[-7:])
def test_full_disk_keeps_the_old_file_and_save_keeps_its_mode(tmp_path, name):
    netbuilder.save(build_constant_net(1), path := tmp_path / name)
    path.chmod(0o600)
    old_content = path.read_bytes()
    larger = build_constant_net(2000)
    with pytest.raises(OSError, match=name), limit_file_size(4000):
        netbuilder.save(larger, path)
    assert path.read_bytes() == old_content and list(tmp_path.iterdir()) == [path]
    netbuilder.save(larger, path)
    assert path.stat().st_size > 4000 and stat.S_IMODE(path.stat().st_mode) == 0o600


@requires_posix
def test_fifo_is_written_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        netbuilder.save(net := build_constant_net(1), path)
        assert reader.read() == net.Proto().SerializeToString() and path.is_fifo()


@requires_posix
def test_job_with_special_node_names_resumes_after_a_full_disk(tmp_path):
    names = ["a/b", "a_b", "a%2Fb", "a#%b", "a\0b"]
    with Job() as job:
        for name in names:
            with Node(name):
                with job.init_group, Task():
                    x = ops.Const(np.ones(200), name)
                with Task():
                    ops.Concat([x, x], [x, x + "/sizes"], axis=0)
        epoch_limiter(job, 3)
    runner = JobRunner(job, MultiNodeCheckpointManager(tmp_path))
    with pytest.raises(OSError, match="too large"), limit_file_size(5000):
        runner.train(LocalSession())
    workspace.ResetWorkspace()
    assert runner.train(LocalSession()) == 3
    assert [workspace.FetchBlob(name).size for name in names] == [1600] * 5 and len(os.listdir(tmp_path)) == 20


@pytest.mark.parametrize(("name", "size"), [("m.pb", 600_000_000), ("m.pbtxt", 200_000_000)])
def test_oversized_weights_are_rejected_before_they_are_copied(tmp_path, name, size):
    workspace.current().put("w", np.broadcast_to(np.float32(1), size))
    net = core.Net("sum")
    net.SumElements("w", "y")
    with pytest.raises(FileError, match="the limit is"):
        netbuilder.save(net, tmp_path / name, weights=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_large_weights_round_trip(tmp_path, dtype):
    workspace.FeedBlob("w", weights := np.random.default_rng(0).integers(0, 3, (3, 50_001)).astype(dtype))
    net = core.Net("copy")
    net.Copy("w", "y")
    netbuilder.save(net, tmp_path / "m.pb", weights=True)
    workspace.ResetWorkspace()
    workspace.RunPlan(netbuilder.load(tmp_path / "m.pb"))
    np.testing.assert_array_equal(workspace.FetchBlob("y"), weights, strict=True)


def build_nested_loops(depth):
    with NetBuilder() as builder, contextlib.ExitStack() as blocks:
        for _ in range(depth):
            blocks.enter_context(ops.loop(1))
        ops.Add(["x", "x"], "y")
    workspace.FeedBlob("x", 1.0)
    return builder


@pytest.mark.parametrize(
    "function", [workspace.RunPlan, printer.to_string, printer.to_source, printer.to_svg, printer.analyze]
)
def test_excessive_nesting_raises_build_error(function):
    with pytest.raises(BuildError, match="nested too deeply"):
        function(build_nested_loops(600))


def test_export_rejects_excessive_nesting():
    with pytest.raises(ExportError, match="nested too deeply"):
        export(build_nested_loops(35), inputs=["x"], outputs=["y"])


def test_export_rejects_an_empty_name():
    net = core.Net("nameless")
    net.Relu("x", "")
    with pytest.raises(ExportError, match="not empty"):
        export(net, inputs={"x": np.ones(2)}, outputs=[""])


def test_magic_displays_a_watch_of_an_empty_blob(shell):
    shell.display_formatter.active_types = ["text/plain", "text/html"]
    shell.run_cell_magic("netbuilder", "--watch y", "for i in range(3):\n    y = np.ones((0, 3)) * i")
    assert shell.user_ns["cell_traces"]["y"].values.shape == (3, 0, 3)


def test_expression_depth_can_exceed_the_recursion_limit(notebook):
    assert notebook.run("x = np.array(1)\ny = " + " - ".join(["x"] * 700))["y"] == -698


def test_infinite_recursion_in_a_cell_raises_as_in_python(notebook):
    with pytest.raises(RecursionError, match="maximum recursion depth"):
        notebook.run("def f(x):\n    return f(x)\nf(1)")
