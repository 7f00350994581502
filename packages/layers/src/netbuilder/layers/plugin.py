"""The entry point. The built-in layers and the panel are registered through the public hooks."""

from netbuilder.hooks import Panel, hookimpl

from .layer import ModelLayer
from .library import BUILTIN_LAYERS
from .model import LayerModelHelper
from .panel import build_contexts_panel


@hookimpl
def netbuilder_layers() -> list[type[ModelLayer]]:
    return list(BUILTIN_LAYERS)


@hookimpl
def netbuilder_panels(program: object) -> list[Panel]:
    return [build_contexts_panel(program)] if isinstance(program, LayerModelHelper) else []
