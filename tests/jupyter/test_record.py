"""An inspector displays the values of its own run."""

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.jupyter import record
from netbuilder.jupyter.inspection import Inspection
from netbuilder.jupyter.static_view import render_static_html
from netbuilder.jupyter.tensors import format_preview, format_type, get_array, sample_elements
from netbuilder.layers import LayerModelHelper
from netbuilder.schema import Struct


def run_inspection(notebook, source):
    program = notebook.build(source)
    inspection = Inspection(program, source, program.assigned)
    assert inspection.start_run().wait()
    return inspection


def test_later_code_changes_no_recorded_value(notebook, backend):
    first = run_inspection(notebook, "w = np.ones(3)\nhistory = []\nfor i in range(2):\n    w *= 2\nloss = w.sum()")
    notebook.run_python("w += 1")
    second = run_inspection(notebook, "w *= 10\nloss = w.sum()")
    workspace.FeedBlob("w", np.zeros(3))
    assert first.values.get_value("w").tolist() == [4, 4, 4] and first.values.get_value("loss") == 12
    assert second.values.get_value("w").tolist() == [50, 50, 50] and second.values.get_value("loss") == 150
    assert "[4, 4, 4]" in render_static_html(first, include_tabs=True)


def test_a_new_run_replaces_the_record_unless_it_cannot_start(notebook):
    notebook["w"] = np.ones(1)
    inspection = run_inspection(notebook, "w *= 2")
    assert inspection.start_run().wait() and inspection.values.get_value("w") == 4
    other_run = workspace.current().start(notebook.build("w += 1", "other"), paused=True)
    with pytest.raises(RuntimeError, match="'other' is using"):
        inspection.start_run()
    other_run.resume()
    while not other_run.wait():
        other_run.resume()
    assert notebook["w"] == 5 and inspection.values.get_value("w") == 4


def test_a_failed_run_is_recorded(notebook):
    program = notebook.build("x = np.ones(2)\nfor i in range(5):\n    x += 1\n    assert i < 2")
    inspection = Inspection(program, "", program.assigned)
    with pytest.raises(AssertionError):
        inspection.start_run().wait()
    notebook["x"][:] = 0
    assert inspection.values.get_value("x").tolist() == [4, 4]


def test_a_value_over_the_limit_becomes_a_summary_when_other_code_runs(notebook, monkeypatch):
    monkeypatch.setattr(record, "MAX_RECORD_BYTES", 1000)
    first = run_inspection(notebook, "large = np.full(5000, 3.0)\nsmall = np.ones(2)")
    assert first.values.get_value("large").shape == (5000,)
    run_inspection(notebook, "large *= 2")
    summary = first.values.get_value("large")
    assert get_array(summary) is None and set(sample_elements(summary, 100).finite_values) == {3}
    assert (format_type(summary), format_preview(summary)) == ("float64[5000]", "[3, 3, 3, 3, …]")
    assert first.values.get_value("small").tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(3))
def test_the_records_stay_within_the_total_limit(seed, monkeypatch):
    monkeypatch.setattr(record, "MAX_TOTAL_BYTES", 50_000)
    inspections = []
    for index, size in enumerate(np.random.default_rng(seed).integers(100, 4000, 20)):
        net = core.Net("fill")
        net.ConstantFill([], "x", shape=[int(size)], value=float(index))
        inspections.append(Inspection(net))
        inspections[-1].start_run().wait()
    values = [inspection.values.get_value("x") for inspection in inspections]
    assert isinstance(values[-1], np.ndarray)
    assert sum(value.nbytes for value in values if isinstance(value, np.ndarray)) <= 50_000
    assert all(format_preview(value).startswith(f"[{index}, ") for index, value in enumerate(values))


def test_the_static_html_of_a_paused_run_has_its_operands_and_no_buttons(notebook):
    notebook["w"] = np.full(2, 7.0)
    inspection = Inspection(notebook.build("v = w + w"), "v = w + w")
    run = inspection.start_run(paused=True)
    run.wait()
    html = render_static_html(inspection, include_tabs=True)
    assert "w</b>" in html and "[7, 7]" in html and "<button" not in html


def test_the_static_html_of_a_model_has_the_panels_of_plugins():
    model = LayerModelHelper("m", Struct(("x", (np.float32, (2,)))), Struct())
    model.loss = model.AveragedLoss(model.FC(model.input_feature_schema.x, 1))
    _, contexts = render_static_html(Inspection(model), include_tabs=True).split(">Contexts</summary>")
    assert "AveragedLoss" in contexts
