"""The back end uses NumPy's C interface only in the ABI version that it was written for."""

import numpy as np
import pytest

from netbuilder import workspace
from netbuilder.errors import PluginError
from netbuilder.jit.runtime import numpy_abi


@pytest.fixture
def unsupported_abi(monkeypatch):
    monkeypatch.setattr(numpy_abi, "get_abi_version", lambda: 0x03000000)


def test_installed_numpy_has_the_supported_abi():
    assert numpy_abi.get_abi_version() == numpy_abi.SUPPORTED_ABI_VERSION
    view = np.arange(9.0)[2:]
    assert numpy_abi.get_data_address(view) == view.ctypes.data


def test_jit_rejects_another_abi(unsupported_abi):
    with pytest.raises(PluginError, match="C ABI version 0x3000000, but netbuilder-jit requires 0x2000000"):
        workspace.Workspace(backend="jit")


def test_auto_interprets_with_another_abi(unsupported_abi, notebook):
    notebook.run("total = 0\nfor i in range(100_000):\n    total += i")
    assert notebook["total"] == sum(range(100_000))
    assert not workspace.explain(notebook.program).compiled
