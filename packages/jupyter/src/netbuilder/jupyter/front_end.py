"""What the kernel and the front end of the current request support."""

import inspect
from typing import Any


def has_kernel(shell: Any) -> bool:
    return hasattr(shell, "kernel")


def get_request(shell: Any) -> dict[str, Any]:
    """Return the message that the kernel is processing. Without a kernel, it is empty."""
    return shell.get_parent() if has_kernel(shell) else {}


def is_interactive(shell: Any) -> bool:
    """Return whether the front end accepts input. One that does not, such as nbconvert, has no use for a widget."""
    return bool(get_request(shell).get("content", {}).get("allow_stdin", False))


def is_jupyterlab(shell: Any) -> bool:
    """Return whether the request is from a notebook of JupyterLab, or of Jupyter Notebook 7, which is built on it."""
    return is_interactive(shell) and "deletedCells" in get_request(shell).get("metadata", {})


def dispatches_messages_during_await(shell: Any) -> bool:
    """Return whether the kernel handles the messages of widgets while a cell awaits, as ipykernel 7.4 does."""
    return "concurrent" in inspect.signature(shell.kernel.dispatch_shell).parameters
