"""Installs of the working tree into clean environments outside it. uv fetches the other libraries from the index."""

import contextlib
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from hatchling.build import build_wheel
from uv import find_uv_bin

pytestmark = pytest.mark.xdist_group("install")

ROOT = pathlib.Path(__file__).parent.parent
PROJECTS = {
    path.parent.name: tomllib.loads(path.read_text()) for path in sorted(ROOT.glob("packages/*/pyproject.toml"))
}
DEFAULT_PACKAGES = ["core", "control", "layers", "subscribe", "printer", "jit", "jupyter"]


def collect_requirements(package):
    """Return `package` and its transitive requirements among our packages."""
    declared = (line.partition("==")[0] for line in PROJECTS[package]["project"]["dependencies"])
    return {package}.union(
        *(collect_requirements(x.removeprefix("netbuilder-")) for x in declared if x.startswith("netbuilder-"))
    )


class Sandbox:
    """A directory with a repository of the working tree, its wheels, and one environment at a time."""

    def __init__(self, directory):
        self.directory, self.source, self.python = directory, directory / "source", directory / "environment/bin/python"
        self.variables = {k: x for k, x in os.environ.items() if k not in ("PYTHONPATH", "NETBUILDER_BACKEND")} | {
            "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),  # the environments have one path, so they share this
            "UV_CONSTRAINT": "source/constraints.txt",
            "UV_SYSTEM_CERTS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        for name in "packages", "examples":
            shutil.copytree(ROOT / name, self.source / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in "pyproject.toml", "constraints.txt", "README.md", "LICENSE":
            shutil.copy(ROOT / name, self.source)
        git = ["git", "-C", self.source, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        for command in ["init"], ["add", "."], ["commit", "-m", "The working tree"]:
            self.run_command(*git, *command)
        for package in PROJECTS:
            with contextlib.chdir(self.source / "packages" / package):
                build_wheel(str(directory / "wheels"))

    def run_command(self, *command):
        process = subprocess.run(
            command, cwd=self.directory, env=self.variables, capture_output=True, text=True, timeout=600
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stderr

    def run_pip(self, *arguments):
        self.run_command(find_uv_bin(), "pip", *arguments, "--python", self.python)

    def get_wheel_path(self, package):
        (path,) = self.directory.glob(f"wheels/netbuilder_{package}-*.whl")
        return path

    def install_in_new_environment(self, *requirements):
        self.run_command(find_uv_bin(), "venv", "--clear", "--python", sys.executable, "environment")
        self.run_pip("install", *requirements)

    def run_checks(self, *check_names):
        """Run `check_NAME` of install_checks.py for each name. Return the names of the plugins reported as broken."""
        shutil.copy(ROOT / "tests/install_checks.py", self.directory)
        errors = self.run_command(self.python, "install_checks.py", "not_from_an_index", *check_names)
        return re.findall(r"Warning: netbuilder: .*?the plugin '(\w+)'", errors)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    directory = tmp_path_factory.mktemp("install")
    yield Sandbox(directory)
    shutil.rmtree(directory)


@pytest.mark.parametrize("package", PROJECTS)
def test_wheel_works_with_only_its_declared_dependencies(sandbox, package):
    sandbox.install_in_new_environment(*map(sandbox.get_wheel_path, collect_requirements(package)))
    assert sandbox.run_checks(package) == []


def test_local_version_prevents_dependency_confusion():
    for project in [*PROJECTS.values(), tomllib.loads((ROOT / "examples/snake/pyproject.toml").read_text())]:
        own_requirements = [line for line in project["project"]["dependencies"] if line.startswith("netbuilder")]
        assert all(
            line.endswith(f"=={PROJECTS['core']['project']['version']}") and "+" in line for line in own_requirements
        )


def test_root_installs_from_git_url_and_works_after_each_uninstall(sandbox):
    sandbox.install_in_new_environment(f"netbuilder-workbench[data,onnx] @ git+{sandbox.source.as_uri()}")
    sandbox.run_pip("install", "source/examples/snake")
    assert (
        sandbox.run_checks(*DEFAULT_PACKAGES, "data", "onnx", "without_gpu", "example_operator", "example_layer") == []
    )

    sandbox.run_pip("install", "--no-deps", sandbox.get_wheel_path("gpu"), sandbox.get_wheel_path("ray"))
    installed = set(PROJECTS)
    for package in "jupyter", "printer", "onnx", "jit", "subscribe", "control", "layers", "ray", "gpu":
        sandbox.run_pip("uninstall", f"netbuilder-{package}")
        installed.remove(package)
        usable = {x for x in installed if collect_requirements(x) <= installed}
        missing_package_checks = [f"without_{package}"] if package in ("jit", "jupyter", "onnx", "gpu") else []
        reported = sandbox.run_checks(
            *sorted(usable - {"ray"}), *missing_package_checks
        )  # Ray is slow to start, and has its own test
        assert set(reported) - {"snake"} <= installed - usable and ("snake" in reported) == ("layers" not in usable)
