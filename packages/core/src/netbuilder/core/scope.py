"""Name scopes and device scopes. Both are thread-local."""

import contextlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from netbuilder import proto

from .context import build_context


@contextlib.contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Prefix the blob names that are strings or generated with `prefix/`. `reset` drops the enclosing scopes."""
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a string, got {type(prefix).__name__}")
    name_scope = "" if reset else build_context.name_scope
    if prefix:
        name_scope += f"{prefix}/"
    with build_context.override(name_scope=name_scope):
        yield


def EmptyNameScope() -> AbstractContextManager[None]:
    return build_context.override(name_scope="")


def CurrentNameScope() -> str:
    return build_context.name_scope


def ScopedName(name: str) -> str:
    return build_context.name_scope + name


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> proto.DeviceOption:
    return proto.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def device_option_equal(
    opt1: proto.DeviceOption | None,
    opt2: proto.DeviceOption | None,
    ignore_node_name: bool = True,
    ignore_random_seed: bool = True,
) -> bool:
    """Return whether two options specify the same device. The `device_id` of a CPU option is ignored."""
    if opt1 is None or opt2 is None:
        return opt1 is opt2
    return (
        opt1.device_type == opt2.device_type
        and (opt1.device_type == proto.CPU or opt1.device_id == opt2.device_id)
        and (ignore_node_name or opt1.node_name == opt2.node_name)
        and (ignore_random_seed or opt1.random_seed == opt2.random_seed)
    )


@contextlib.contextmanager
def DeviceScope(scope: proto.DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """Give new operators the device option `scope`. It inherits the enclosing scope's node name and extra info."""
    if scope is None and not node_name:
        raise TypeError(f"DeviceScope requires scope or node_name, got scope=None and node_name={node_name!r}")
    outer_option = build_context.device_scope or proto.DeviceOption()
    option = proto.DeviceOption()
    if scope is not None:
        option.CopyFrom(scope)
    if name := node_name or option.node_name or outer_option.node_name:
        option.node_name = name
    option.extra_info[:] = sorted([*option.extra_info, *outer_option.extra_info])
    with build_context.override(device_scope=option):
        yield


def EmptyDeviceScope() -> AbstractContextManager[None]:
    return build_context.override(device_scope=None)


def CurrentDeviceScope() -> proto.DeviceOption | None:
    return build_context.device_scope
