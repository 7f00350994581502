"""The entry point. IPython and the widgets are imported only when the extension is loaded."""

from typing import Any

from netbuilder.hooks import hookimpl


@hookimpl
def netbuilder_load_extension(shell: Any) -> None:
    from .commands import register_line_magic
    from .completion import register_completer
    from .magic import register_cell_magic
    from .output_registry import OutputRegistry

    outputs = OutputRegistry(shell)
    register_cell_magic(shell, outputs)
    register_line_magic(shell, outputs)
    register_completer(shell)
