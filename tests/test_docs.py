import inspect
import pathlib
import re
import runpy
import subprocess
import sys

import pytest

from netbuilder import operators
from netbuilder.control import ops
from netbuilder.extend import hookspecs
from netbuilder.ray import plugin as ray_plugin

ROOT = pathlib.Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXPECTED_OUTPUT = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)")  # a relative path, and an anchor
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text())]
RUN_CELLS = """
import sys
from IPython import InteractiveShell
from traitlets.config import Config

shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
sys.exit(not all(shell.run_cell(cell).success for cell in sys.argv[1:]))
"""


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    command = [sys.executable, "-c", RUN_CELLS, *EXAMPLE.findall(page.read_text())]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    for expected_output in EXPECTED_OUTPUT.findall(page.read_text()):
        assert expected_output in process.stdout


def read_prose(page):
    return CODE.sub("", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in LINK.findall(re.sub("`[^`]*`", "", read_prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} does not exist"
        assert not anchor or anchor in list_anchors(target), f"{target.name} has no heading for #{anchor}"


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_api_reference_is_current():
    files = runpy.run_path(ROOT / "tools/api_reference.py")["render_files"]()
    assert [path.name for path, text in files.items() if path.read_text("utf-8") != text] == [], "run `make reference`"


def test_every_hook_is_documented():
    page = (ROOT / "docs/plugins.md").read_text()
    assert [name for name in vars(hookspecs) if name.startswith("netbuilder_") and name not in page] == []


def test_operator_reference_is_current_and_complete():
    files = runpy.run_path(ROOT / "tools/operator_reference.py")["render_files"]()
    assert [path.name for path, text in files.items() if path.read_text("utf-8") != text] == [], "run `make reference`"
    page = (ROOT / "docs/operators.md").read_text("utf-8")
    undocumented = {
        name for name in operators.get_operators() if name not in page and not re.match("Py[A-Z]|Watch", name)
    }
    assert undocumented <= {
        "Constant",
        "OpenTable",
        "ReadTableBatch",
        *(x.name for x in ray_plugin.netbuilder_operators()),
    }


def test_operator_shows_its_signature_outside_a_builder():
    assert "kernel" in inspect.signature(ops.Conv).parameters and "Convolve" in ops.Conv.__doc__


def test_heavy_libraries_load_only_when_needed():
    script = "import sys, netbuilder.control; netbuilder.core.IsOperator('FC'); print(*sys.modules)"
    assert {"llvmlite", "IPython", "cupy", "ray", "onnx"}.isdisjoint(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
