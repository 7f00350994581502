"""The check for the optional dependency of tables."""

import importlib

from netbuilder.errors import PluginError


def require_pyarrow() -> None:
    try:
        importlib.import_module("pyarrow")
    except ImportError as error:
        raise PluginError(
            f"tables need {error.name}: run `pip install '.[data]'` in the netbuilder directory"
        ) from None
