"""A staged program among netbuilder's other parts: files, explanations, interrupts and checkpoints."""

import signal
import types

import numpy as np
import pytest

import netbuilder
from netbuilder import workspace
from netbuilder.control import CheckpointManager, Job, JobRunner, LocalSession, Task, epoch_limiter, staged
from netbuilder.errors import FileError
from netbuilder.layers import AdamOptimizer


def test_a_saved_program_has_the_current_inputs_and_a_generator(notebook, tmp_path):
    notebook.update(x=np.zeros(3), rng=np.random.default_rng(0), log=[0.5] * 100)
    program = notebook.build("for i in range(4):\n    x += 1\n    noise = rng.random()\n    log.append(log[-1] * 2)")
    notebook["x"][0] = 10
    netbuilder.save(program, tmp_path / "plan.pb")
    workspace.ResetWorkspace()
    workspace.RunPlan(netbuilder.load(tmp_path / "plan.pb"))
    assert workspace.FetchBlob("x").tolist() == [14, 4, 4] and 0 < workspace.FetchBlob("noise") < 1
    assert workspace.FetchBlob("log")[-1] == 8 and notebook["x"].tolist() == [10, 0, 0]


def test_saving_a_host_call_is_an_error_that_names_it(notebook, tmp_path):
    program = notebook.build("import time\nstart = time.time()")
    with pytest.raises(FileError, match=r"(?s)files hold no code, and time\.time.*line 2"):
        netbuilder.save(program, tmp_path / "plan.pb")
    assert not (tmp_path / "plan.pb").exists()


def test_explain_lists_each_host_call_with_its_line(notebook):
    notebook.run("import time\nw = np.ones(2)\nfor i in range(3):\n    w *= 2\n    time.sleep(0.001)")
    (call,) = workspace.explain(notebook.program).host_calls
    assert (
        (call.function, call.in_loop) == ("time.sleep", True)
        and "line 5" in call.source_location
        and 0 < call.time_share < 1
    )
    assert "of the time: time.sleep at cell, line 5" in repr(workspace.explain(notebook.program))


def test_an_interrupt_in_a_host_call_leaves_the_notebook_as_python_does(notebook, backend):
    notebook.update(signal=signal, w=np.zeros(2), log=[])
    with pytest.raises(KeyboardInterrupt):
        notebook.run("""
            for i in range(9):
                w += 1
                if i == 4:
                    signal.raise_signal(signal.SIGINT)
                log.append(i)
        """)
    assert (notebook["w"].tolist(), notebook["i"], notebook["log"]) == ([5, 5], 4, [0, 1, 2, 3])


def test_a_host_call_that_changes_what_the_build_has_read_is_an_error(notebook):
    notebook.update(options={"scale": 2}, w=np.ones(2))
    notebook["change"] = type("Callback", (), {"__call__": lambda _, d=notebook["options"]: d.__init__(scale=3)})()
    with pytest.raises(RuntimeError, match=r"changed \"options\['scale'\]\""):
        notebook.run("for i in range(2):\n    w *= options['scale']\n    change()")
    assert notebook["w"].tolist() == [2, 2]


def train_job(epoch_count, directory, generator_seed):
    """Return the state after `epoch_count` epochs of a job whose state is all in Python objects."""
    workspace.ResetWorkspace()
    state, optimizer = types.SimpleNamespace(w=np.zeros(2), step_count=0), AdamOptimizer(0.1)
    rng = np.random.default_rng(generator_seed)

    @staged
    def run_epoch():
        for _ in range(3):
            optimizer.step(((state.w - rng.normal(size=2)) ** 2).sum(), [state.w])
            state.step_count += 1

    with netbuilder.core.NamingContext(), Job() as job:
        with Task():
            run_epoch()
        epoch_limiter(job, epoch_count)
    JobRunner(job, CheckpointManager(directory)).train(LocalSession())
    return state.w.tolist(), state.step_count


def test_a_job_resumes_the_arrays_attributes_generators_and_optimizers_of_staged_code(tmp_path):
    expected = train_job(4, tmp_path / "uninterrupted", generator_seed=0)
    train_job(2, tmp_path / "resumed", generator_seed=0)
    assert train_job(4, tmp_path / "resumed", generator_seed=1) == expected and expected[1] == 12
