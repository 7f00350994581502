"""The hook implementations."""

from netbuilder.extend.compiler import Backend
from netbuilder.hooks import hookimpl

from .backend import NativeBackend


@hookimpl
def netbuilder_backends() -> list[Backend]:
    return [NativeBackend()]
