import os
import shutil

import pytest
from lab import Notebook, start_browser, start_server

SETUP = "%%capture\n%load_ext netbuilder\n%netbuilder reset\n%reset -f\nimport numpy as np"


@pytest.fixture(scope="session")
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("the browser tests need chromium on the PATH, or its path in CHROMIUM")
    return path


@pytest.fixture(scope="session")
def lab_server(chromium, tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture(scope="module")
def shared_notebook(lab_server, chromium):
    """A page and a kernel take longer to start than a test. Playwright's event loop must end with the module."""
    with start_browser(chromium) as browser:
        notebook = Notebook(lab_server, browser, [SETUP])
        yield notebook
        notebook.close()


@pytest.fixture
def create_notebook(shared_notebook):
    """Return a function that fills the notebook. Cell 0 is `SETUP`, which has run; the arguments are cells 1, 2, ..."""

    def fill_notebook(*sources):
        shared_notebook.replace_cells([SETUP, *sources])
        shared_notebook.run_cell(0)
        return shared_notebook

    shared_notebook.errors.clear()
    yield fill_notebook
    shared_notebook.interrupt_if_busy()
    assert shared_notebook.errors == []
