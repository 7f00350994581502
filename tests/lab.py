"""A real JupyterLab on the loopback interface, and a browser that is connected to it.

The fixture `create_notebook` of `jupyter/conftest.py` returns a `Notebook` that the tests of a module share.
"""

import contextlib
import itertools
import json
import os
import pathlib
import secrets
import socket
import subprocess
import sys
import time
from typing import NamedTuple

import nbconvert
import nbformat
from playwright.sync_api import expect, sync_playwright

BROWSER_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SERVER_FLAGS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
USER_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
NOTEBOOK_PANEL = "jupyterapp.shell.currentWidget"
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
expect.set_options(timeout=60_000)
_notebook_numbers = itertools.count()


class Server(NamedTuple):
    directory: pathlib.Path
    port: int
    token: str


@contextlib.contextmanager
def start_server(directory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    config_directory = directory / "config"
    _write_user_settings(config_directory)
    directory_variables = dict.fromkeys(
        ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), str(config_directory)
    )
    command = [sys.executable, "-m", "jupyterlab", *SERVER_FLAGS, f"--port={port}"]
    environment = {**os.environ, **directory_variables, "JUPYTER_TOKEN": token}
    with (
        (directory / "server.log").open("w") as log,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            while process.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            yield Server(directory, port, token)
        finally:
            process.terminate()


@contextlib.contextmanager
def start_browser(chromium):
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS.split()) as browser,
    ):
        yield browser


def _write_user_settings(config_directory):
    for name, content in USER_SETTINGS.items():
        path = config_directory / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def click_button(cell, label):
    cell.locator(".netbuilder button:visible").get_by_text(label, exact=True).first.click()


def locate_result(cell, blob):
    """Return the locator of a blob's value in the results of a cell's inspector."""
    return cell.locator(f"[data-part=results] tr[data-blob={blob}] td").last


class Notebook:
    """A new notebook with the cells `sources`, open in a page of its own."""

    def __init__(self, server, browser, sources):
        self.path = server.directory / f"notebook{next(_notebook_numbers)}.ipynb"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), self.path)

        self.errors = []
        self.page = browser.new_page(viewport={"width": 1180, "height": 1400})
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self._url = f"http://127.0.0.1:{server.port}/lab/tree/{self.path.name}?token={server.token}&reset"
        self.reload()

    def reload(self):
        self.page.goto(self._url)
        self.wait_until_idle()
        self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def replace_cells(self, sources):
        script = f"""sources => {{
            const model = {NOTEBOOK_PANEL}.content.model.sharedModel;
            const previousCount = model.cells.length;
            model.insertCells(previousCount, sources.map(source => ({{cell_type: "code", source}})));
            model.deleteCellRange(0, previousCount);
        }}"""
        self.page.evaluate(script, sources)
        expect(self.page.locator(".jp-Notebook:visible .jp-Cell")).to_have_count(len(sources))

    def interrupt_if_busy(self):
        self.page.evaluate(f"{KERNEL}.status === 'busy' && {KERNEL}.interrupt()")
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_function(
            f"{KERNEL}?.status === 'idle' && {KERNEL}.connectionStatus === 'connected'", timeout=120_000
        )

    def execute_command(self, name, **arguments):
        self.page.evaluate("([name, args]) => void jupyterapp.commands.execute(name, args)", [name, arguments])

    def locate_cell(self, index):
        return self.page.locator(".jp-Notebook:visible .jp-Cell").nth(index)

    def run_cell(self, index, wait=True):
        """Run a cell, and return its locator."""
        self.page.evaluate(f"{NOTEBOOK_PANEL}.content.activeCellIndex = {index}")
        cell = self.locate_cell(index)
        prompt = cell.locator(".jp-InputPrompt")
        previous_prompt = prompt.inner_text()
        self.execute_command("notebook:run-cell")
        expect(prompt).not_to_have_text(previous_prompt)
        if wait:
            self.wait_for_cell(index)
        return cell

    def wait_for_cell(self, index):
        expect(self.locate_cell(index).locator(".jp-InputPrompt")).not_to_contain_text("*")

    def save(self):
        self.page.evaluate(f"{NOTEBOOK_PANEL}.context.save()")

    def restart_kernel(self):
        self.page.evaluate(f"{NOTEBOOK_PANEL}.sessionContext.restartKernel()")

    def export_html(self):
        """Save the notebook, and return its HTML export."""
        self.save()
        html, _ = nbconvert.HTMLExporter().from_filename(str(self.path))
        return html

    def set_theme(self, name):
        """Switch to the theme "Light" or "Dark". The server keeps it for later notebooks."""
        theme = f"JupyterLab {name}"
        self.execute_command("apputils:change-theme", theme=theme)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", theme)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def set_width(self, width):
        self.page.set_viewport_size({"width": width, "height": self.page.viewport_size["height"]})

    def save_screenshots(self, locator, path_prefix):
        """Write `locator` to PATH_PREFIX-THEME-WIDTH.png, in both themes and at two widths."""
        for theme in ("Dark", "Light"):
            self.set_theme(theme)
            for width in (800, 1366):
                self.set_width(width)
                locator.screenshot(path=f"{path_prefix}-{theme.lower()}-{width}.png")

    def close(self):
        self.page.evaluate(f"{NOTEBOOK_PANEL}.sessionContext.shutdown()")
        self.page.close()
