"""Conversion between Python values and `Argument`, and traversal of the nets that arguments hold."""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from . import Argument, NetDef, OperatorDef, TensorProto, tensors

# A larger array is converted in chunks, because a list of Python numbers takes ten times its memory.
_CHUNK_SIZE = 1 << 16


def MakeArgument(key: str, value: Any) -> Argument:
    """Return the argument `key` for a number, a string, a net or a tensor, or for a list of one of these types."""
    if isinstance(value, np.ndarray):
        if value.size > _CHUNK_SIZE and value.dtype.kind in "biuf":
            return _encode_large_array(key, value)
        value = value.ravel().tolist() if value.ndim else value.item()
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    single_field, list_field, items = _encode_items(key, list(value) if is_list else [value])
    fields: dict[str, Any] = {list_field: items} if is_list else {single_field: items[0]}
    return Argument(name=key, **fields)


def _encode_large_array(key: str, array: np.ndarray[Any, Any]) -> Argument:
    argument = Argument(name=key)
    for start in range(0, array.size, _CHUNK_SIZE):
        argument.MergeFrom(MakeArgument(key, array.flat[start : start + _CHUNK_SIZE]))
    return argument


def _encode_items(key: str, items: list[Any]) -> tuple[str, str, list[Any]]:
    """Return the fields of `Argument` for one item and for a list of them, and `items` in that field's type."""
    item_types = set(map(type, items))

    def has_only_types(*expected_types: type) -> bool:
        return all(issubclass(item_type, expected_types) for item_type in item_types)

    if has_only_types(numbers.Integral, np.bool_):
        return "i", "ints", list(map(int, items))
    if has_only_types(numbers.Real, np.bool_):
        return "f", "floats", list(map(float, items))
    if has_only_types(str, bytes):
        return "s", "strings", [item.encode() if isinstance(item, str) else item for item in items]
    if has_only_types(NetDef):
        return "n", "nets", items
    if has_only_types(TensorProto):
        return "t", "tensors", items
    type_names = " and ".join(sorted(item_type.__name__ for item_type in item_types))
    raise TypeError(f"argument {key!r} must hold numbers, strings, nets or tensors, got {type_names}")


def get_argument_value(argument: Argument) -> Any:
    """Return the value of `argument`. A list is returned as a tuple, and a tensor as an array."""
    for field, value in argument.ListFields():
        if field.name == "t":
            return tensors.decode_tensor(value)
        if field.name in ("f", "i", "s", "n"):
            return value
        if field.name != "name":
            return tuple(value)
    return ()


def has_private_namespace(op: OperatorDef) -> bool:
    """Return whether the net that `op` holds has its own blob names. The stored format defines this for `Do` only."""
    return op.type == "Do"


def walk_operators(ops: Iterable[OperatorDef], enters_do: bool = False) -> Iterator[OperatorDef]:
    """Yield the operators in preorder, with those of nested nets. The net of a `Do` is skipped unless `enters_do`."""
    for op in ops:
        yield op
        if enters_do or not has_private_namespace(op):
            for argument in op.arg:
                yield from walk_operators(argument.n.op, enters_do)
