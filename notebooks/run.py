"""Run notebooks without a browser, and print their text output: python notebooks/run.py [--save] NOTEBOOK..."""

import argparse
import os
import tempfile

import nbclient
import nbformat
from jupyter_client import AsyncKernelManager


def execute_notebook(path):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as directory:
        sockets = {"transport": "ipc", "ip": f"{directory}/kernel"} if os.name == "posix" else {}
        options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
        return nbclient.NotebookClient(notebook, AsyncKernelManager(**sockets), **options).execute(cleanup_kc=True)


def get_output_text(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "\n\n".join((output.get("text") or output["data"]["text/plain"]).rstrip() for output in outputs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--save", action="store_true", help="keep the outputs in the notebook")
    arguments = parser.parse_args()
    for path in arguments.paths:
        notebook = execute_notebook(path)
        print(get_output_text(notebook))
        if arguments.save:
            nbformat.write(notebook, path)
