"""The packages below `netbuilder.control` work in a process that does not import it."""

import subprocess
import sys

import cloudpickle
import pytest

from netbuilder.control import staged


@pytest.mark.parametrize("package", ["builders", "staging", "tasks", "data"])
def test_package_imports_without_control(package):
    script = f"import sys, netbuilder.{package}; print('netbuilder.control' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_unpickled_function_and_its_helpers_are_staged(notebook):
    notebook.update(staged=staged, __name__="__main__")
    notebook.run_python("""
        def rectify(x):
            return ops.Relu(x)
        @staged
        def compute(x, depth=1):
            return compute(2 * x, depth - 1) if depth else rectify(x)
    """)
    script = "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.array([-1.0, 2.0])).tolist())"
    output = subprocess.check_output([sys.executable, "-c", script], input=cloudpickle.dumps(notebook["compute"]))
    assert output.strip() == b"[0.0, 4.0]"
