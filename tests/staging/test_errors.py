"""An error names its line and its cause, and a failed build changes nothing."""

import json
import math
import time
import traceback

import numpy as np
import pytest

from netbuilder import workspace
from netbuilder.errors import BuildError, NetBuilderError

START = "w = ops.ConstantFill([], shape=[4], value=1.0)\n"

# `# <` marks the line that the error must report.
REJECTED = [
    ("with ops.loop(3):\n    ops.stop_if(w[0] > 0)\nif w[0] > 0:\n    ops.stop()  # <", "use `break`"),
    ("try:  # <\n    y = ops.Relu(w)\nexcept IndexError:\n    y = 0", "`try` statement; but it uses `ops`"),
    ("y = (w +  # <", "never closed"),
    ("break  # <", "outside loop"),
    ("y = ops.Rleu(w)  # <", "Did you mean 'Relu'"),
    ("y = ops.ConstantFill([], shap=[2])  # <", "Did you mean 'shape'"),
    ("y = ops.ConstantFill([], shape='big')  # <", "must be Sequence"),
    ("y = ops.FC([w])  # <", "FC has 3 inputs, not 1"),
    ("y = dta * 2  # <", "Did you mean 'data'"),
]

FAILING = [
    ("x = 0\nfor i in range(2):\n    y = x\n    x += w  # <", "copy"),
    ("y = ops.Relu('w_')  # <", "Did you mean 'w'"),
    ("y = w + data  # <", r"w: float32\[4\], (cell/)?data: float64\[3\]"),
    ("y = w.reshape(2, 2) @ w  # <", "inner sizes 2 and 4"),
    ("y = ops.Add([w, w.astype(np.float64)])  # <", r"ops.Cast\(blob, to=1\)"),
    ("if w > 0:  # <\n    y = 1", r"\.any\(\)"),
    ("k = np.arange(3)\nk += 0.5  # <", "Cannot cast"),
    ("y = ops.SoftmaxWithLoss([w[None], np.array([4])], 2)  # <", "label 4 is not in 0 to 3"),
    ("for i in range(3):\n    y = math.sqrt(1 - i)  # <", "math.sqrt failed: math domain error"),
    ("for i in range(3):\n    y = np.linalg.solve(np.eye(4) * (1 - i), w)  # <", "Singular matrix"),
    ("for i in range(3):\n    y = rng.integers(1 - i)  # <", "low is not below high"),
]


@pytest.fixture
def notebook(notebook):
    notebook.update(math=math, time=time, data=np.arange(3.0))
    notebook.update(rng=np.random.default_rng(0), box=type("Box", (), {})())
    return notebook


def get_marked_line(source):
    number, line = next((n, line) for n, line in enumerate((START + source).splitlines(), 1) if line.endswith("# <"))
    return f"at cell, line {number}: {line.strip()}"


@pytest.mark.parametrize(("source", "message"), REJECTED)
def test_build_error_reports_its_line(notebook, source, message):
    before = dict(notebook)
    with pytest.raises(BuildError, match=message) as caught:
        notebook.build(START + source)
    assert get_marked_line(source) in str(caught.value)
    assert notebook.keys() == before.keys() and all(notebook[name] is before[name] for name in before)
    assert workspace.Blobs() == [] and notebook.run("ok = 1")["ok"] == 1


@pytest.mark.parametrize(("source", "message"), FAILING)
def test_run_error_reports_its_line(notebook, backend, source, message):
    with pytest.raises(NetBuilderError, match=message) as caught:
        notebook.run(START + source)
    assert get_marked_line(source) in str(caught.value)
    assert notebook.run("ok = 1")["ok"] == 1


def test_a_cell_that_fails_while_building_changes_nothing(notebook):
    notebook.run("w = np.ones(2)\nparams = [w]")
    w = notebook["w"]
    with pytest.raises(NameError):
        notebook.run("w = w * 2\nparams.append(w)\nbox.size = 3\nmissing")
    assert notebook["w"] is w and w.tolist() == [1, 1] and len(notebook["params"]) == 1
    assert not hasattr(notebook["box"], "size")


def test_strict_rejects_a_host_call_in_a_loop_only(notebook):
    notebook.build("start = time.time()\nfor i in range(2):\n    data += 1", strict=True)
    with pytest.raises(BuildError, match=r"(?s)`strict` forbids.*line 3: start = time.time"):
        notebook.build("for i in range(2):\n    data += 1\n    start = time.time()", strict=True)


def test_an_error_in_a_host_call_has_its_own_type_and_traceback(notebook):
    with pytest.raises(json.JSONDecodeError) as caught:
        notebook.run("import json\nfor i in range(2):\n    data += 1\n    json.loads('{')")
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename.startswith("<netbuilder")]
    assert [frame.line for frame in frames] == ["json.loads('{')"]
    assert notebook["data"].tolist() == [1, 2, 3] and notebook["i"] == 0


def test_an_error_in_a_function_shows_the_call_too(notebook):
    with pytest.raises(NameError, match=r"line 2: return v \+ typo\n  called from cell, line 3: y = f\(1\)"):
        notebook.build("def f(v):\n    return v + typo\ny = f(1)")


def test_adding_an_operator_to_a_finished_staged_net_is_an_error(notebook):
    (net, *_) = notebook.run("w = ops.Relu(data)").program.Nets()
    with pytest.raises(BuildError, match="staged program that is finished"):
        net.Relu("w")
