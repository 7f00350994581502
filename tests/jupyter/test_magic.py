import _thread
import threading
import time

import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from netbuilder import core, workspace
from netbuilder.control import Value

ENDLESS_LOOP = "n = 0\nfor i in range(10**15):\n    n = (n * 3 + 1) % 1001"


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.display_formatter.active_types = ["text/plain", "text/html"]
    shell.run_cell("%load_ext netbuilder\nimport numpy as np")
    yield shell
    InteractiveShell.clear_instance()


def run_cell(shell, cell):
    with capture_output() as captured:
        result = shell.run_cell(cell)
    return result, captured


def test_a_cell_is_built_run_and_shown(shell):
    shell.run_cell("x = np.arange(6.0)")
    result, captured = run_cell(shell, "%%netbuilder train\nw = x * 2\nloss = w.mean()\nloss + 1")
    assert result.result == 6 and isinstance(shell.user_ns["train"], core.Plan)
    assert captured.outputs[0].data["text/plain"].splitlines()[1:] == [
        "  w     float64[6]  [0, 2, 4, 6, …]",
        "  loss  float64     5",
    ]
    assert shell.run_cell("loss < 6 and np.asarray(w).shape == (6,)").result


def test_options(shell):
    run_cell(shell, "%%netbuilder draw --no-run --seed 3\nx = ops.GaussianFill([], shape=[2])")
    assert not workspace.HasBlob("x")
    workspace.RunPlan(shell.user_ns["draw"])
    first = workspace.FetchBlob("x")
    _, captured = run_cell(shell, "%%netbuilder draw --seed 3 --backend jit\nx = ops.GaussianFill([], shape=[2])")
    assert workspace.FetchBlob("x") == pytest.approx(first) and "native code" in captured.outputs[0].data["text/plain"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--sed 3", "--seed N"),
        ("my-net", "identifier"),
        ("--backend jti", "Did you mean 'jit'"),
        ("--no-run --background", "combined"),
    ],
)
def test_invalid_options_are_rejected(shell, line, message):
    _, captured = run_cell(shell, f"%%netbuilder {line}\nx = 1")
    assert message in captured.stderr and "x" not in shell.user_ns


@pytest.mark.parametrize("invalid_line", ["y = (", "y = ops.Rleu(x)", "y = xx", "y = x @ np.ones(5)"])
def test_an_error_shows_the_users_line_and_no_library_frames(shell, invalid_line):
    result, captured = run_cell(shell, f"%%netbuilder train\nx = np.ones(3)\n{invalid_line}")
    assert not result.success
    assert f"cell train, line 3: {invalid_line}" in captured.stdout and ".py" not in captured.stdout
    assert run_cell(shell, "%%netbuilder\n1 + np.ones(1)")[0].result == 2


def test_a_long_run_shows_progress_and_can_be_interrupted(shell):
    updates = []

    def publish(data, **_):
        updates.append(data["text/html"])
        if "<progress value" in updates[-1] and "native code" in updates[-1]:
            _thread.interrupt_main()

    thread_count = threading.active_count()
    shell.display_pub.publish = publish
    result = shell.run_cell(f"%%netbuilder\n{ENDLESS_LOOP}")
    assert isinstance(result.error_in_exec, KeyboardInterrupt)
    assert f'max="{10**15}"' in updates[-2] and "stopped" in updates[-1]
    assert shell.user_ns["i"] > 0
    wait_until(lambda: threading.active_count() == thread_count)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_background_run_is_replaced_by_the_next(shell):
    shell.run_cell(f"%%netbuilder spin --background\n{ENDLESS_LOOP}")
    first = shell.user_ns["spin_run"]
    wait_until(lambda: (first.progress() or [0])[0] > 10**6)
    shell.run_cell("%%netbuilder spin\nn = -1")
    assert first.is_done() and shell.user_ns["n"] == -1


def test_a_cell_that_conflicts_with_a_live_run_changes_nothing(shell):
    shell.run_cell(f"%%netbuilder spin --background\n{ENDLESS_LOOP}")
    n = shell.user_ns["n"]
    result, captured = run_cell(shell, "%%netbuilder other\nn = -1")
    assert not result.success and "'spin' is using" in captured.stdout
    assert shell.user_ns["n"] is n and "other" not in shell.user_ns


def test_a_blob_displays_its_value_and_names_are_escaped(shell):
    workspace.FeedBlob("<b>", np.arange(3) * 2)
    data, _ = shell.display_formatter.format(Value("<b>", workspace.current()))
    assert data["text/plain"] == "array([0, 2, 4])"
    assert "&lt;b&gt;" in data["text/html"] and "<b>" not in data["text/html"] and "int64[3]" in data["text/html"]


def test_watch_plots_a_blob_and_a_rerun_does_not_duplicate_watches(shell):
    cell = "%%netbuilder grow --watch x v\nfor i in range(50):\n    x = i * 0.5\n    v = np.arange(20) * x"
    run_cell(shell, cell)
    shell.run_cell("from netbuilder.subscribe import watch\nuser_trace = watch(i)")
    _, captured = run_cell(shell, cell)
    traces = shell.user_ns["grow_traces"]
    assert traces["x"].count == shell.user_ns["user_trace"].count == 50 and traces["v"].values["max"][-1] == 19 * 24.5
    assert captured.outputs[-1].data["text/html"].count("data:image/svg+xml") == 4  # three plots, and the program
    assert (
        "Did you mean 'loss'" in run_cell(shell, "%%netbuilder --watch los\nloss = 1")[1].stdout
        and "loss" not in shell.user_ns
    )


def test_a_paused_run_outlives_other_cells_and_a_conflict_is_an_error(shell):
    shell.run_cell("from netbuilder.subscribe import watch")
    run_cell(shell, f"%%netbuilder\n{ENDLESS_LOOP}\nwatch('i', pause=lambda i: i % 10 == 9)")
    handle = shell.user_ns["cell_run"]
    assert handle.status == "paused" and shell.user_ns["i"] == 9
    assert run_cell(shell, "%%netbuilder\nm = (i * 3 + 1) % 1001\nm")[0].result == 28
    _, captured = run_cell(shell, "%%netbuilder\nn = 1")
    assert "blob 'n', which an earlier 'cell' is using" in captured.stdout and "That run is paused" in captured.stdout
    handle.resume()
    assert not handle.wait(30) and shell.user_ns["i"] == 19
    run_cell(shell, "%netbuilder stop")
    assert handle.status == "stopped" and workspace.FetchBlob("i") == 19


def test_an_unnamed_background_run_is_replaced_only_by_its_own_cell(shell):
    shell.run_cell(f"%%netbuilder --background\n{ENDLESS_LOOP}", cell_id="first")
    handle = shell.user_ns["cell_run"]
    assert shell.run_cell(
        "%%netbuilder\nm = 0\nfor j in range(3):\n    m = (m * 3 + 1) % 1001", cell_id="second"
    ).success
    assert handle.status == "running" and shell.user_ns["m"] == 13
    shell.run_cell("%%netbuilder\nn = -1", cell_id="first")
    assert handle.status == "stopped" and shell.user_ns["n"] == -1


@pytest.mark.parametrize("update", ["w -= rate * w", "optimizer.step((w * w).sum() / 2, w)"])
def test_a_control_updates_a_live_run_without_recompiling(shell, update):
    shell.run_cell("from netbuilder.layers import SgdOptimizer\nfrom netbuilder.jupyter import bind\nimport ipywidgets")
    run_cell(shell, "%%netbuilder\nrate = 0.0" if "optimizer" in update else "")
    start = "optimizer = SgdOptimizer(rate)" if "optimizer" in update else "rate = 0.0"
    run_cell(shell, f"%%netbuilder spin --background\nw = np.ones(2)\n{start}\nwhile w[0] > 0.5:\n    {update}")
    handle = shell.user_ns["spin_run"]
    wait_until(handle.has_compiled)
    shell.run_cell("bind(rate, ipywidgets.FloatSlider()).value = 0.25")
    assert (
        handle.wait(30)
        and shell.user_ns["w"][0] == 0.75**3
        and len(workspace.explain(shell.user_ns["spin"]).compiled) == 1
    )


def test_commands(shell):
    run_cell(shell, "%%netbuilder train\nw = np.ones(2)\nfor i in range(3):\n    w *= 2")
    assert "w  float64[2]  [8, 8]" in run_cell(shell, "%netbuilder blobs")[1].stdout
    assert run_cell(shell, "%netbuilder programs")[1].stdout.split()[:2] == ["train", "Plan"]
    assert "netbuilder-subscribe" in run_cell(shell, "%netbuilder plugins")[1].stdout
    assert "Did you mean 'blobs'" in run_cell(shell, "%netbuilder blob")[1].stderr
    assert "%netbuilder source PROGRAM" in run_cell(shell, "%netbuilder source")[1].stderr
    run_cell(shell, "%netbuilder source train")
    run_cell(shell, "%netbuilder reset")
    assert isinstance(shell.user_ns["w"], np.ndarray) and not workspace.Blobs()
    run_cell(shell, shell.rl_next_input.replace(" --no-run", "").replace("*= 2", "*= 3"))
    assert shell.user_ns["w"].tolist() == [27, 27]


def test_programs_counts_operators_as_the_inspector_does(shell):
    _, captured = run_cell(
        shell, "%%netbuilder train\nw = np.ones(2)\nfor i in range(3):\n    w *= 2\n    last = [w, i]"
    )
    count = captured.outputs[-1].data["text/plain"].split(", ")[1]
    assert run_cell(shell, "%netbuilder programs")[1].stdout.split() == ["train", "Plan", *count.split(), "done"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("load missing.pb predict.pb", "cannot read 'missing.pb': No such file"),
        ("load . .", "cannot read '.': Is a directory"),
        ("load empty.pb empty.pb", "empty.pb holds no net"),
        ("load empty.pb", "usage: %netbuilder load INIT PREDICT [NAME]"),
        ("load 'a b", "No closing quotation"),
        ("load a b 3", "must be an identifier"),
        ("source trian", "Did you mean 'train'"),
        ("source train.", "cannot evaluate PROGRAM 'train.'"),
        ("source np", "PROGRAM 'np' has no source"),
        ("frobnicate", "the commands are blobs, load"),
    ],
)
def test_an_invalid_command_is_a_one_line_error(shell, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.pb").touch()
    shell.user_ns["train"] = core.Net("train")
    result, captured = run_cell(shell, f"%netbuilder {arguments}")
    (line,) = (captured.stdout + captured.stderr).splitlines()
    assert not result.success and message in line


@pytest.mark.parametrize(
    ("text", "completion"),
    [
        ("%%netbuilder\ny = ops.SoftmaxW", "SoftmaxWithLoss"),
        ("%%netbuilder\nops.Relu('lay", "layer/out"),
        ("workspace.FetchBlob('layer/", "layer/out"),
        ("%%netbuilder train --watch layer/o", "layer/out"),
        ("%netbuilder pro", "programs"),
        ("%netbuilder source tra", "train_net"),
        ("%netbuilder load mod", "models/"),
        ("%netbuilder load init.pb models/p", "models/predict\\ net.pb"),
        ("%%netbuilder train --backg", "--background"),
        ("%%netbuilder --backend j", "jit"),
    ],
)
def test_completion(shell, text, completion, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/predict net.pb").touch()
    shell.user_ns.update(train_net=core.Net("train"), trace=1)
    workspace.FeedBlob("layer/out", 1)
    with provisionalcompleter():
        first = next(iter(shell.Completer.completions(text, len(text))))
    assert first.text == completion and completion.startswith(text[first.start :])


@pytest.mark.parametrize("prefix", ["PyFunc", "WatchRec"])
def test_completion_omits_internal_operators(shell, prefix):
    text = f"%%netbuilder\ny = ops.{prefix}"
    with provisionalcompleter():
        assert list(shell.Completer.completions(text, len(text))) == []


def test_a_program_displays_a_graph_and_its_names_are_escaped(shell):
    net = core.Net("<script>")
    net.Relu("<b>", "<i>")
    data, _ = shell.display_formatter.format(net)
    assert (
        data["text/plain"] == repr(net)
        and "data:image/svg+xml" in data["text/html"]
        and "<script" not in data["text/html"]
    )
