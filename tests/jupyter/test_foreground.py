"""The host calls of a foreground run, which execute on the thread that waits for it."""

import signal
import sys
import threading
import time
from unittest.mock import Mock

import pytest

from netbuilder import workspace

LOOP = "x = np.zeros(2)\nfor step in range({}):\n    x += 1\n    observe(step)"


def build_loop(notebook, iteration_count, observe):
    notebook["observe"] = Mock(side_effect=observe)  # library code is not staged
    return notebook.build(LOOP.format(iteration_count))


def is_called_by_interpreter():
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "_execute_operator":
        frame = frame.f_back
    return frame is not None


def test_a_short_loop_makes_its_host_calls_without_thread_switches(notebook):
    calls = []
    program = build_loop(notebook, 500, lambda _: calls.append((threading.get_ident(), is_called_by_interpreter())))
    with workspace.current().start_in_foreground(program) as run:
        assert run.wait()
    thread_ids, are_direct = zip(*calls, strict=True)
    assert set(thread_ids) == {threading.get_ident()} and sum(are_direct) > 400
    assert notebook["x"].tolist() == [500, 500]


def test_such_a_loop_can_be_paused_and_stopped(notebook):
    steps = []
    program = build_loop(notebook, 10**15, steps.append)
    with workspace.current().start_in_foreground(program) as run:
        while len(steps) < 100:
            assert not run.wait(0.01)
        run.pause()
        assert run.status == "paused"
        run.resume()
        paused_count = len(steps)
        while len(steps) < paused_count + 100:
            assert not run.wait(0.01)
        run.stop()
    assert run.status == "stopped" and steps == list(range(len(steps)))
    assert notebook["x"][0] - len(steps) in (0, 1)


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_an_error_of_a_late_call_ends_the_run(notebook, error_type):
    def fail_late(step):
        if step == 300:
            raise error_type

    with (
        workspace.current().start_in_foreground(build_loop(notebook, 500, fail_late)) as run,
        pytest.raises(error_type),
    ):
        run.wait()
    assert notebook["x"].tolist() == [301, 301] and workspace.FetchBlob("x")[0] == 301


def test_a_wait_times_out_although_a_signal_handler_outlasts_it(notebook):
    program = notebook.build("x = np.zeros(2)\nwhile True:\n    x += 1")
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.02))
    with workspace.current().start_in_foreground(program) as run:
        watchdog = threading.Timer(20, run.stop)
        watchdog.start()
        try:
            for _ in range(10):
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                assert not run.wait(0.01)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous_handler)
            watchdog.cancel()
            run.stop()
