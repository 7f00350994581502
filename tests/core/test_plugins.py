"""Plugins that are broken or that conflict. Each is installed with an entry point, in a temporary directory."""

import sys
import textwrap
import warnings

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import netbuilder
from netbuilder import core, hooks, operators, workspace
from netbuilder.errors import BuildError, RunError
from netbuilder.jupyter.inspection import Inspection
from netbuilder.jupyter.widget import Inspector

IMPORTS = "from netbuilder.hooks import Format, Panel, hookimpl\nfrom netbuilder.operators import operator\n"
NOTEBOOK_CELLS = [
    "%load_ext netbuilder\nimport netbuilder, numpy as np\nfrom netbuilder import layers, schema",
    "%%netbuilder cell --backend jit --watch y\ny = ops.Scaled(np.ones(2)).sum()",
    "assert y == 6\nnetbuilder.save(cell, 'cell.onnx', inputs=[], outputs=[y])",
    "model = layers.LayerModelHelper('m', schema.Struct(('x', (np.float32, (3,)))), schema.Struct())",
    "model.FC(model.input_feature_schema.x, 2)",
]
CONTRIBUTION_HOOKS = ["operators()", "backends()", "layers()", "formats()", "panels(program)"]


def format_hook(signature, body):
    return f"@hookimpl\ndef netbuilder_{signature}:\n{textwrap.indent(body, '    ')}\n"


def format_scaling_plugin(name, factor):
    return format_hook("operators()", f"return [operator(name={name!r})(lambda x: {factor} * x)]")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source):
        (tmp_path / f"{name}_plugin.py").write_text(IMPORTS + source)
        dist_info = tmp_path / f"{name}_plugin-1.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Name: {name}-plugin\nVersion: 1\n")
        (dist_info / "entry_points.txt").write_text(f"[netbuilder]\n{name} = {name}_plugin\n")
        monkeypatch.syspath_prepend(tmp_path)
        hooks.manager.cache_clear()

    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "netbuilder: ")
        yield install
    for path in tmp_path.glob("*_plugin.py"):
        sys.modules.pop(path.stem, None)
    hooks.manager.cache_clear()


def run_operator(op_type):
    workspace.FeedBlob("x", np.array([-1.0, 1.0]))
    net = core.Net("net")
    getattr(net, op_type)("x", "y")
    workspace.RunNetOnce(net)
    return workspace.FetchBlob("y").tolist()


@pytest.mark.parametrize(
    "source",
    [
        "import a_library_that_is_absent",
        "def (",
        "raise SystemExit(1)",
        "def netbuilder_operators(): ...",
        format_hook("operator()", "return []"),
        format_hook("operators(nonsense)", "return []"),
        format_hook("backends()", "1 / 0") + format_hook("revise(program)", "pass"),
        *(
            format_hook(signature, "1 / 0")
            for signature in [*CONTRIBUTION_HOOKS, "load_extension(shell)", "revise(revision)"]
        ),
        *(format_hook(signature, body) for signature in CONTRIBUTION_HOOKS for body in ("return 7", "return [len]")),
        format_hook("operators()", "yield operator(name='Half')(lambda x: x / 2)\n1 / 0"),
        format_hook("layers()", "return [int]"),
        format_hook("formats()", "return [Format('onnx', None)]"),
        format_hook("formats()", "return [Format('.onnx', len)]"),
        format_hook("panels(program)", "return [Panel('Mine', ['a'], [7])]"),
        format_hook("panels(program)", "return [Panel('Graph', ['a'], [['b']])]"),
    ],
    ids=lambda source: " ".join(source.removeprefix("@hookimpl\ndef netbuilder_").split()),
)
def test_broken_plugin_is_reported_once_and_the_others_work(install, source):
    install("broken", source)
    install("good", format_scaling_plugin("Scaled", 3))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    try:
        with warnings.catch_warnings(record=True) as caught, capture_output() as captured:
            warnings.simplefilter("always")
            for cell in NOTEBOOK_CELLS:
                shell.run_cell(cell).raise_error()
            Inspector(Inspection(shell.user_ns["cell"]), {}, print, is_open=True).close()
            shell.run_cell("%netbuilder plugins")
    finally:
        InteractiveShell.clear_instance()
    (report,) = (str(warning.message) for warning in caught if str(warning.message).startswith("netbuilder: "))
    assert "the plugin 'broken' (broken-plugin)" in report and report.removeprefix("netbuilder: ") in captured.stdout


def test_unknown_operator_error_names_the_broken_plugins(install):
    install("broken", format_scaling_plugin("Scaled", 3) + "import a_library_that_is_absent")
    with pytest.raises(BuildError, match=r"(?s)no operator 'Scaled'.*'broken'.*a_library_that_is_absent"):
        run_operator("Scaled")


def test_plugin_cannot_override_builtin_operator_or_plugin(install):
    install("aardvark", format_scaling_plugin("Relu", 3))
    install("core", format_scaling_plugin("Scaled", 3))
    assert run_operator("Relu") == [0, 1]
    assert "(aardvark-plugin) each provide 'Relu'" in hooks.format_plugin_problems()
    assert "(core-plugin) failed" in hooks.format_plugin_problems()


def test_conflicting_name_is_undefined_until_one_plugin_is_unregistered(install):
    install("twice", format_scaling_plugin("Scaled", 2))
    install("thrice", format_scaling_plugin("Scaled", 3))
    with pytest.raises(BuildError, match=r"'thrice' .* and .*'twice' .* each provide 'Scaled', so none is used"):
        run_operator("Scaled")
    hooks.manager().unregister(name="thrice")
    assert run_operator("Scaled") == [-2, 2]


def test_registered_plugin_overrides_an_operator(install):
    class ScalingPlugin:
        @hooks.hookimpl
        def netbuilder_operators(self):
            return [operators.operator(name="Scaled")(lambda x: 5 * x)]

    install("twice", format_scaling_plugin("Scaled", 2))
    hooks.manager().register(ScalingPlugin())
    assert run_operator("Scaled") == [-5, 5] and not hooks.format_plugin_problems()


def test_partly_instrumented_plan_is_neither_run_nor_saved(install, tmp_path):
    install("broken", format_hook("revise(revision)", "revision.plan.network[0].op.add(type='Relu')\n1 / 0"))
    with pytest.raises(ZeroDivisionError, match="netbuilder_revise of the plugin 'broken'"):
        run_operator("Relu")
    with pytest.raises(ZeroDivisionError, match="netbuilder_revise of the plugin 'broken'"):
        netbuilder.save(core.Net("net"), "net.pb")
    assert not workspace.HasBlob("y") and not (tmp_path / "net.pb").exists()


def test_plugin_can_reject_a_run(install):
    install(
        "guard",
        format_hook(
            "revise(revision)", "from netbuilder.errors import RunError\nraise RunError('rejected by the plugin')"
        ),
    )
    with pytest.raises(RunError, match="rejected by the plugin"):
        run_operator("Relu")
