"""Proxies that act as the value of a blob in eager code."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netbuilder.core import BlobReference
from netbuilder.errors import RunError
from netbuilder.extend.building import build_context
from netbuilder.extend.runtime import DeviceProxy
from netbuilder.extend.values import RemoteValue, to_host
from netbuilder.primitives import Composite
from netbuilder.workspace import Workspace

from ..errors import ConcretizationSignal
from ..markers import register_stand_in
from ..thread_state import active


@register_stand_in
class Value(BlobReference, DeviceProxy):
    """A proxy that acts as the current value of a blob: `np.asarray(w)`, `if loss < 0.1`.

    It stands for a variable of a run that is live or has not started, or for an array that stays on a GPU.
    """

    is_placeholder = False  # it stands for a variable of a program that has not run

    def __init__(self, name: str, workspace: Workspace | None = None) -> None:
        super().__init__(name)
        self._workspace = workspace
        self._abstract_value: Any = None  # the type that a program which has not run will give it

    def peek(self, required: bool = False) -> Any:
        """Return the value without copying it, or None if there is none. It must not be mutated."""
        return to_host(self.peek_remote(required))

    def peek_remote(self, required: bool = False) -> Any:
        """Return the value like `peek`, but do not transfer it from a device."""
        if self.blob_value is None and self._workspace is not None:
            return self._workspace.peek_remote(self.name, required)
        if self.blob_value is None and required:
            raise RunError(f"{self.name!r} has no value: it belongs to a program that was never finished")
        return self.blob_value

    def _get_value(self) -> Any:
        if active.session is not None:
            raise ConcretizationSignal(self.name)
        value = self.peek(required=True)
        value = value.as_array() if isinstance(value, Composite) else value
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    def _set_array(self, array: NDArray[Any]) -> None:
        if self.blob_value is None and self._workspace is not None:
            self._workspace.put(self.name, array)
        else:
            self.blob_value = array

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name[0].isupper() and name != "T" and build_context.builder:
            return super().__getattr__(name)
        if active.session and not hasattr(np.ndarray, name):
            raise AttributeError(f"a run-time value has no attribute {name!r}")
        value = self._get_value()
        return getattr(value if hasattr(value, name) else np.asarray(value), name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(np.ndarray) if not name.startswith("_")]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._get_value(), dtype, copy=copy is not False, order="C")

    def __dlpack__(self, **options: Any) -> Any:
        """Export a copy, on the device of the value."""
        remote = self._get_remote_array()
        return (remote.export() if remote else np.array(self._get_value())).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        remote = self._get_remote_array()
        return remote.get_dlpack_device() if remote else np.empty(0).__dlpack_device__()

    def _get_remote_array(self) -> RemoteValue | None:
        value = None if active.session else self.peek_remote()
        return value if isinstance(value, RemoteValue) and value.type.container is None else None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_unwrap_proxy, options["out"]))
        return getattr(ufunc, method)(*map(_unwrap_proxy, operands), **options)

    def __getitem__(self, key: Any) -> Any:
        return self._get_value()[tuple(map(_unwrap_proxy, key)) if isinstance(key, tuple) else _unwrap_proxy(key)]

    def __setitem__(self, key: Any, item: Any) -> None:
        array = np.array(self._get_value())
        array[key] = item
        self._set_array(array)

    def __iter__(self) -> Iterator[Any]:
        iterator: Iterator[Any] = iter(self._get_value())
        return iterator

    def __hash__(self) -> int:
        value = None if active.session else self.peek_remote()
        return hash(value) if isinstance(value, int | float | np.generic) else id(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        value = self._get_value()
        return (np.array if isinstance(value, np.ndarray) else type(value)), (value,)

    def __repr__(self) -> str:
        value = None if active.session else self.peek()
        if value is None or (isinstance(value, Composite) and not hasattr(value, "shape")):
            return f"<blob {self.name!r}: {'no value' if value is None else value.description}>"
        return repr(self._get_value())


def make_array_proxy(blob_value: Any, name: str) -> Value:
    """Return a proxy that owns `blob_value`, whatever the blob `name` holds later."""
    proxy = Value(name)
    proxy.blob_value = blob_value
    return proxy


def _unwrap_proxy(item: Any) -> Any:
    return item._get_value() if isinstance(item, Value) else item


def _delegate_operator(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def apply_to_values(*operands: Any) -> Any:
        if function is operator.add and isinstance(operands[1], str):
            return (BlobReference.__radd__ if is_reflected else BlobReference.__add__)(*operands)
        return function(*map(_unwrap_proxy, operands[::-1] if is_reflected else operands))

    return apply_to_values


def _delegate_update(function: Callable[..., Any]) -> Callable[..., Any]:
    def update_value(proxy: Value, other: Any) -> Any:
        value = proxy._get_value()
        if not isinstance(value, np.ndarray):
            return function(value, _unwrap_proxy(other))
        proxy._set_array(function(np.array(value), _unwrap_proxy(other)))
        return proxy

    return update_value


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]:
    _function = getattr(operator, f"__{_name}__")
    setattr(Value, f"__{_name}__", _delegate_operator(_function))
    setattr(Value, f"__r{_name}__", _delegate_operator(_function, is_reflected=True))
    setattr(Value, f"__i{_name}__", _delegate_update(getattr(operator, f"__i{_name}__")))
for _name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "index", "contains"]:
    setattr(Value, f"__{_name}__", _delegate_operator(getattr(operator, _name)))
for _function in (bool, int, float, complex, str, format, len, divmod):
    setattr(Value, f"__{_function.__name__}__", _delegate_operator(_function))
Value.__round__ = _delegate_operator(lambda x, *digits: round(np.asarray(x).item(), *digits))  # type: ignore[attr-defined]
