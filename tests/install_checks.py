"""Smoke tests of each package. test_install.py runs `python jobs.py NAME...`, which calls each `check_NAME`."""

import importlib.metadata
import pathlib
import sys

import numpy as np

import netbuilder
from netbuilder import workspace
from netbuilder.core import Net, Plan, execution_step


def build_doubling_plan(iteration_count=3):
    """Set the blob `x` to ones, and return a plan that doubles it in each iteration."""
    workspace.FeedBlob("x", np.ones(2, np.float32))
    net = Net("double")
    net.Add(["x", "x"], "x")
    plan = Plan("doubling")
    plan.AddStep(execution_step("loop", net, num_iter=iteration_count))
    return plan


def get_import_error_message(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except ImportError as error:
        return str(error)
    raise AssertionError(f"expected an ImportError from {function!r}")


def create_shell():
    from IPython import InteractiveShell
    from traitlets.config import Config

    return InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))


def check_core():
    netbuilder.save(build_doubling_plan(), "plan.pb")
    workspace.RunPlan(netbuilder.load("plan.pb"))
    assert workspace.FetchBlob("x").tolist() == [8, 8]
    workspace.RunPlan(build_doubling_plan(100))


def check_control():
    from netbuilder.control import ops, staged

    @staged
    def minimize_quadratic(x):
        for _ in range(2000):  # enough to be compiled, where there is a compiler
            x = x - 0.1 * ops.gradients(((x - 3) ** 2).sum(), x)
        return x

    assert np.allclose(minimize_quadratic(np.zeros(2)), 3)


def check_data():
    from netbuilder.control import Dataset, LocalSession, TableReader, TaskGroup, pipe

    pathlib.Path("table.csv").write_text("n\n1\n2\n")
    reader = TableReader("table.csv")
    copy = Dataset(reader.schema())
    init_net = Net("init")
    copy.init_empty(init_net)
    workspace.RunNetOnce(init_net)
    with TaskGroup() as group:
        pipe(reader, copy.writer())
    LocalSession().run(group)
    assert workspace.FetchBlob(copy.content().n()).tolist() == [1, 2]


def check_layers():
    from netbuilder.layers import LayerModelHelper, SgdOptimizer, train
    from netbuilder.schema import Struct

    model = LayerModelHelper("line", Struct(("x", (np.float32, (2,)))), Struct(("label", np.float32)))
    model.default_optimizer = SgdOptimizer(0.5)
    logit = model.FC(model.input_feature_schema.x, 1)
    model.loss = model.BatchLRLoss({"logit": logit, "label": model.trainer_extra_schema.label})
    history = train(model, {"x": np.eye(2), "label": [0, 1]}, epochs=5)
    assert history[-1]["loss"] < history[0]["loss"]


def check_subscribe():
    from netbuilder.subscribe import watch

    plan = build_doubling_plan()
    trace = watch("x", within=plan)
    workspace.RunPlan(plan)
    assert trace.values[:, 0].tolist() == [2, 4, 8]


def check_printer():
    from netbuilder.printer import to_string, to_svg

    assert "Add" in to_string(build_doubling_plan())
    assert "Add" in to_svg(build_doubling_plan())


def check_jit():
    plan = build_doubling_plan()
    jit_workspace = workspace.Workspace(backend="jit")
    jit_workspace.feed("x", np.ones(2))
    jit_workspace.run(plan)
    assert jit_workspace.fetch("x").tolist() == [8, 8]
    assert jit_workspace.explain(plan).compiled


def check_gpu():
    from netbuilder.gpu import device_name

    assert "CuPy is not installed" in get_import_error_message(device_name)


def check_onnx():
    from onnx.reference import ReferenceEvaluator

    netbuilder.save(build_doubling_plan(), "plan.onnx", inputs=["x"], outputs=["x"])
    assert ReferenceEvaluator("plan.onnx").run(None, {"x": np.float32([1, 2])})[0].tolist() == [8, 16]


def check_ray():
    from netbuilder.ray import RaySession

    with RaySession() as session:
        session.run(build_doubling_plan())
    assert workspace.FetchBlob("x").tolist() == [8, 8]


def check_jupyter():
    shell = create_shell()
    for cell in (
        "%load_ext netbuilder",
        "%%netbuilder --watch n\nn = 0\nfor i in range(4):\n    n += i",
        "assert n == 6",
    ):
        shell.run_cell(cell).raise_error()


def check_without_jit():
    assert "netbuilder-jit" in get_import_error_message(
        lambda: workspace.Workspace(backend="jit").run(build_doubling_plan())
    )


def check_without_gpu():
    assert "netbuilder-gpu" in get_import_error_message(
        lambda: workspace.Workspace(backend="gpu").run(build_doubling_plan())
    )


def check_without_onnx():
    assert "netbuilder-onnx" in get_import_error_message(netbuilder.save, build_doubling_plan(), "plan.onnx")


def check_without_jupyter():
    assert "netbuilder-jupyter" in get_import_error_message(create_shell().run_line_magic, "load_ext", "netbuilder")


def check_not_from_an_index():
    distributions = [item for item in importlib.metadata.distributions() if item.name.startswith("netbuilder")]
    assert distributions
    assert all("file://" in item.read_text("direct_url.json") for item in distributions)


def check_example_operator():
    from IPython.core.completer import provisionalcompleter
    from onnx.reference import ReferenceEvaluator

    from netbuilder.printer import to_source, to_string, to_svg

    x = np.linspace(-2, 2, 5, dtype=np.float32)
    shell = create_shell()
    workspace.FeedBlob("x", x)
    for cell in (
        "%load_ext netbuilder\nfrom netbuilder.core import BlobReference\nx = BlobReference('x')",
        "%%netbuilder wave --backend jit\ny = ops.Snake([x, 2.0], slope=0.5)\ng = ops.gradients(y.sum(), x)",
    ):
        shell.run_cell(cell).raise_error()
    wave = shell.user_ns["wave"]
    expected = 0.5 * x + np.sin(2 * x) ** 2 / 2
    assert np.allclose(workspace.FetchBlob("y"), expected)
    assert np.allclose(workspace.FetchBlob("g"), 0.5 + np.sin(4 * x))
    assert workspace.explain(wave).compiled
    assert not workspace.explain(wave).interpreted
    assert all("Snake" in render(wave) for render in (to_string, to_source, to_svg))
    netbuilder.save(wave, "wave.onnx", inputs=["x"], outputs=["y"])
    assert np.allclose(ReferenceEvaluator("wave.onnx").run(None, {"x": x})[0], expected)
    with provisionalcompleter():
        cell = "%%netbuilder\nops.Snak"
        assert [completion.text for completion in shell.Completer.completions(cell, len(cell))] == ["Snake"]


def check_example_layer():
    from netbuilder.layers import AdamOptimizer, LayerModelHelper, train
    from netbuilder.schema import Struct

    model = LayerModelHelper("ripple", Struct(("x", (np.float32, (1,)))), Struct(("label", np.float32)))
    assert "LearntSnake" in dir(model)
    model.default_optimizer = AdamOptimizer(0.05)
    prediction = model.LearntSnake(model.input_feature_schema.x)
    model.loss = model.BatchMSELoss({"prediction": prediction, "label": model.trainer_extra_schema.label})
    x = np.linspace(-1, 1, 32)
    train(model, {"x": x[:, None], "label": x + np.sin(1.5 * x) ** 2 / 1.5}, epochs=100, progress=False)
    assert np.allclose(workspace.FetchBlob("snake/frequency"), 1.5, atol=0.05)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        workspace.ResetWorkspace()
        globals()[f"check_{name}"]()
