"""The inspector's time travel, without a browser."""

import threading
import time

import pytest
from widget_messages import send_action

from netbuilder.jupyter.inspection import Inspection
from netbuilder.jupyter.widget import Inspector
from netbuilder.subscribe import History, get_history

DIVERGENCE = "for step in range(40):\n    loss = np.sqrt(np.float64(30 - step))\n    if step == 35:\n        break"


class InspectedCell:
    """The inspector of a cell that has run with `loss` watched."""

    def __init__(self, notebook, source, breakpoint_location):
        program = notebook.build(source, watched=["loss"])
        self.inspection = Inspection(program, source, ["step", "loss"])
        self.inspection.watches.toggle("loss")
        self.inspector = Inspector(self.inspection, notebook, lambda: self.inspection.run.wait(), is_open=False)
        if breakpoint_location:
            self.send_action("toggle_line_breakpoint", breakpoint_location)
        self.send_action("run")

    def send_action(self, action, value=None):
        send_action(self.inspector.widget, action, value)

    def travel(self, action, value=None):
        """Send an action, wait for its replay, and return the HTML of the bar."""
        self.send_action(action, value)
        deadline = time.monotonic() + 60
        while "Replaying" in self.inspector.widget.time_travel:
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return self.inspector.widget.time_travel

    def click_point(self, iteration):
        return self.travel("select_iteration", {"blob": "loss", "iteration": iteration, "write_index": iteration})

    def get_step(self):
        return self.inspection.values.get_value("step")


@pytest.fixture
def inspect_cell(notebook):
    cells = []

    def create_cell(source=DIVERGENCE, breakpoint_location=None):
        cells.append(InspectedCell(notebook, source, breakpoint_location))
        return cells[-1]

    yield create_cell
    for cell in cells:
        cell.inspection.close()
        cell.inspector.close()


def test_moving_between_iterations_and_back_to_the_present(inspect_cell, notebook):
    cell = inspect_cell()
    assert "Values after iteration 7" in cell.click_point(7) and cell.get_step() == 7
    assert "matches the curve" in cell.travel("move_iteration", "-1") and cell.get_step() == 6
    assert "Values after iteration 31" in cell.travel("replay_first_non_finite") and cell.get_step() == 31
    assert "There is no iteration 1,000" in cell.travel("go_to_iteration", "1,000") and cell.get_step() == 31
    cell.travel("go_to_iteration", "<b>")
    assert "must be a non-negative integer, got &#39;&lt;b&gt;&#39;" in cell.inspector.widget.message
    assert notebook["step"] == 35
    assert "Click a curve" in cell.travel("return_to_present") and cell.get_step() == 35


def test_the_last_point_of_a_loop_that_breaks(inspect_cell):
    cell = inspect_cell()
    assert "Iteration 35 has not run to its end" in cell.click_point(35) and cell.get_step() == 34


def test_a_new_run_returns_to_the_present(inspect_cell):
    cell = inspect_cell()
    cell.click_point(3)
    assert "Click a curve" in cell.travel("run") and cell.get_step() == 35


def test_cancel_ends_a_long_replay(inspect_cell, monkeypatch):
    cell = inspect_cell()
    has_ended = threading.Event()
    replay_point = History.replay_point

    def replay_when_cancelled(history, blob, iteration, write_index, cancellation):
        while not cancellation.is_set:
            time.sleep(0.001)
        try:
            return replay_point(history, blob, iteration, write_index, cancellation)
        finally:
            has_ended.set()

    monkeypatch.setattr(History, "replay_point", replay_when_cancelled)
    cell.send_action("select_iteration", {"blob": "loss", "iteration": 5, "write_index": 5})
    assert "Replaying iteration 5" in cell.inspector.widget.time_travel
    assert "Click a curve" in cell.travel("cancel_replay")
    assert has_ended.wait(60) and cell.get_step() == 35


def test_only_the_latest_runs_keep_their_snapshots(inspect_cell):
    cells = [inspect_cell() for _ in range(5)]
    assert [get_history(cell.inspection.program).snapshot_count > 0 for cell in cells] == [False, *[True] * 4]
    assert cells[0].travel("return_to_present") == ""
    assert "Click a curve" in cells[0].travel("run")


def test_a_replay_passes_breakpoints_and_leaves_the_run_paused(inspect_cell, backend):
    source = "loss = 0.0\nfor step in range(40):\n    loss += step\n    if step % 10 == 9:\n        loss *= 2"
    cell = inspect_cell(source, "cell, line 5: loss *= 2")
    run = cell.inspection.run
    cell.send_action("add_pause_condition", "step == 15")
    for expected_step in (15, 19):
        cell.send_action("resume")
        assert not run.wait() and cell.get_step() == expected_step
    for iteration, expected_loss in ((4, 10), (9, 90), (16, 181)):
        cell.travel("select_iteration", {"blob": "loss", "iteration": iteration, "write_index": None})
        assert (cell.get_step(), cell.inspection.values.get_value("loss")) == (iteration, expected_loss)
    assert run.status == "paused"
    cell.send_action("resume")
    assert not run.wait() and cell.get_step() == 29
