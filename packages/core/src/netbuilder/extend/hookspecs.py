"""The hooks that a plugin can implement. An implementation may omit the parameters that it does not use."""

from collections.abc import Iterable
from typing import Any

import pluggy

from netbuilder.hooks import Format, Panel
from netbuilder.operators.definition import Operator
from netbuilder.runtime.backends import Backend
from netbuilder.runtime.instrumentation import InstrumentedPlan

hookspec = pluggy.HookspecMarker("netbuilder")


@hookspec
def netbuilder_operators() -> Iterable[Operator]:
    """Return the operators that the plugin adds."""
    raise NotImplementedError


@hookspec
def netbuilder_backends() -> Iterable[Backend]:
    """Return the compiler back ends that the plugin adds."""
    raise NotImplementedError


@hookspec
def netbuilder_adopt(tensor: Any) -> Any:
    """Return a blob value that is a copy of the DLPack `tensor`, or None if the plugin does not handle its device."""
    raise NotImplementedError


@hookspec
def netbuilder_layers() -> Iterable[type]:
    """Return the layers that the plugin adds: subclasses of `netbuilder.layers.ModelLayer`."""
    raise NotImplementedError


@hookspec
def netbuilder_formats() -> Iterable[Format]:
    """Return the file formats that the plugin adds."""
    raise NotImplementedError


@hookspec
def netbuilder_revise(revision: InstrumentedPlan) -> None:
    """Insert operators into the copy of a program that is about to run or to be saved."""
    raise NotImplementedError


@hookspec
def netbuilder_panels(program: Any) -> Iterable[Panel]:
    """Return the tabs that the plugin adds to the inspector of `program`."""
    raise NotImplementedError


@hookspec
def netbuilder_load_extension(shell: Any) -> None:
    """Register magics and displays with the IPython `shell`, on `%load_ext netbuilder`."""
    raise NotImplementedError
