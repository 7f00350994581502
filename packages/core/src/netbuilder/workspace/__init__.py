"""Caffe2's `workspace` API: functions that feed, run and fetch on the current workspace."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from netbuilder import proto
from netbuilder.core import Net
from netbuilder.core.blob import LINK_RESOLVERS, Blob, get_blob_name
from netbuilder.errors import RunError, suggest_names
from netbuilder.operators import get_operators
from netbuilder.operators.caffe2.blob_serialization import serialize_blob
from netbuilder.operators.caffe2.storage import Deserialize
from netbuilder.runtime.explanation import Explanation

from .handle import RunHandle
from .inference import infer_shapes_and_types, make_tensor_types, read_blob_types
from .predictor import Predictor
from .workspace import Workspace

__all__ = [
    "Blobs",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "HasBlob",
    "InferShapesAndTypes",
    "Predictor",
    "RegisteredOperators",
    "ResetWorkspace",
    "RunHandle",
    "RunNet",
    "RunNetOnce",
    "RunOperatorOnce",
    "RunPlan",
    "RunPlanInBackground",
    "SerializeBlob",
    "SwitchWorkspace",
    "Workspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "current",
    "explain",
]

_workspaces = {"default": Workspace()}
_current_name = "default"


def current() -> Workspace:
    """Return the current workspace."""
    return _workspaces[_current_name]


LINK_RESOLVERS.append(lambda value: current().links.resolve_name(value))


def CurrentWorkspace() -> str:
    return _current_name


def Workspaces() -> list[str]:
    return list(_workspaces)


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    """Make the workspace `name` the current one."""
    global _current_name
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {type(name).__name__}")
    if name not in _workspaces:
        if not create_if_missing:
            advice = suggest_names(name, _workspaces) or " Pass create_if_missing=True to create it."
            raise RunError(f"there is no workspace {name!r}.{advice}")
        _workspaces[name] = Workspace()
    _current_name = name


@contextlib.contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Make `workspace_name` the current workspace during the block. Create it if it does not exist."""
    previous_name = CurrentWorkspace()
    SwitchWorkspace(workspace_name, create_if_missing=True)
    try:
        yield
    finally:
        SwitchWorkspace(previous_name)


def ResetWorkspace(root_folder: str | os.PathLike[str] | None = None) -> bool:
    """Remove all blobs and nets. `root_folder` becomes the directory for the files of operators such as `Save`."""
    current().reset(root_folder)
    return True


def FeedBlob(name: Blob, arr: Any, device_option: proto.DeviceOption | None = None) -> bool:
    """Set a blob to a copy of `arr`: anything that NumPy converts to an array, or a tensor on a GPU.

    A blob is transferred to a device on demand. With `device_option` it is transferred immediately.
    """
    current().feed(name, arr)
    if device_option is not None and device_option.device_type == proto.CPU:
        current().put(name, current().peek(name))
    elif device_option is not None:
        names = [get_blob_name(name)]
        current().run(proto.OperatorDef(type="Alias", input=names, output=names, device_option=device_option))
    return True


def FetchBlob(name: Blob) -> NDArray[Any]:
    """Return a copy of a blob's value."""
    return current().fetch(name)


def FetchBlobs(names: Iterable[Blob]) -> list[NDArray[Any]]:
    return [FetchBlob(name) for name in names]


def SerializeBlob(name: Blob) -> bytes:
    """Return a blob's value as a serialized `BlobProto`."""
    return serialize_blob(get_blob_name(name), current().peek(name))


def DeserializeBlob(name: Blob, content: bytes) -> None:
    """Set a blob from `content`, a result of `SerializeBlob`."""
    current().put(name, Deserialize(serialized=content))


def HasBlob(name: Blob) -> bool:
    return name in current()


def Blobs() -> list[str]:
    return current().list_blob_names()


class _BlobMapping(Mapping[Blob, NDArray[Any]]):
    """The current workspace as a mapping: reading an item fetches, and assigning one feeds."""

    __getitem__ = staticmethod(FetchBlob)
    __setitem__ = staticmethod(FeedBlob)
    __contains__ = staticmethod(HasBlob)  # type: ignore[assignment]

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _BlobMapping()


def CreateNet(net: Net | proto.NetDef, overwrite: bool = False, input_blobs: Iterable[Blob] | None = None) -> bool:
    """Take a snapshot of `net` for `RunNet`. Its inputs must exist, or be among `input_blobs`, to be fed later."""
    for blob in input_blobs or ():
        current().create_blob(blob)
    current().create_net(net, overwrite)
    return True


def RunNet(name: str | Net | proto.NetDef, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a net that was passed to `CreateNet`. With `allow_fail`, log a failure and return False."""
    try:
        current().run_net(name.name if isinstance(name, proto.NetDef) else str(name), num_iter)
    except RunError as error:
        if not allow_fail:
            raise
        logging.getLogger(__name__).warning("%s", error)
        return False
    return True


def RunPlan(plan_or_step: Any) -> bool:
    """Run a plan, a step or a builder."""
    current().run(plan_or_step)
    return True


def RunNetOnce(net: Net | proto.NetDef) -> bool:
    return RunPlan(net)


def RunOperatorOnce(operator: proto.OperatorDef) -> bool:
    return RunPlan(operator)


def RunPlanInBackground(plan_or_step: Any) -> RunHandle:
    """Start a run on another thread and return its handle. Blobs can be fed and fetched while it runs."""
    return current().start(plan_or_step)


def explain(program: Any) -> Explanation:
    """Return what the latest run of `program` compiled, why the rest was interpreted, and the generated code."""
    return current().explain(program)


def InferShapesAndTypes(
    nets: Iterable[Net | proto.NetDef],
    blob_dimensions: Mapping[Blob, Sequence[int]] | None = None,
    blob_types: Mapping[Blob, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Return the shape and the `DataType` of each blob for which they can be inferred without running `nets`.

    The inputs are the blobs of the workspace, or else `blob_dimensions`, whose types are `blob_types` or float32.
    """
    net_protos = [net.Proto() if isinstance(net, Net) else net for net in nets]
    if blob_dimensions is None:
        input_types = read_blob_types(current(), current().list_blob_names())
    else:
        input_types = make_tensor_types(blob_dimensions, blob_types or {})
    return infer_shapes_and_types(net_protos, input_types)


def RegisteredOperators() -> list[str]:
    return sorted(get_operators())
