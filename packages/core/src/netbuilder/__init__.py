"""A notebook workbench for dataflow programs. In a notebook, start with `%load_ext netbuilder`."""

import pkgutil
from typing import TYPE_CHECKING, Any

__path__ = pkgutil.extend_path(__path__, __name__)  # each plugin adds a subpackage
__all__ = ["load", "load_ipython_extension", "save"]

if TYPE_CHECKING:
    from netbuilder.workspace.persistence import load, save
else:

    def __getattr__(name: str) -> Any:
        """Import `load` and `save` on first use, so that importing a subpackage does not import the runtime."""
        if name in ("load", "save"):
            from netbuilder.workspace import persistence

            return getattr(persistence, name)
        raise AttributeError(f"module 'netbuilder' has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """Register the plugins' magics and displays with `shell`. IPython calls this on `%load_ext netbuilder`."""
    from netbuilder import hooks

    for plugin_name, call_hook in hooks.iter_hook_calls("netbuilder_load_extension", shell=shell):
        try:
            call_hook()
        except (Exception, SystemExit) as error:
            hooks.manager().report_failure(plugin_name, "netbuilder_load_extension", error)
    if shell.find_cell_magic("netbuilder") is None:
        raise hooks.make_missing_package_error("%load_ext netbuilder", "jupyter")
