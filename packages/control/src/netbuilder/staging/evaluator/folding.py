"""Calling pure functions at build time."""

import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.runtime import is_numeric_array

from ..constant_folding import to_static
from ..errors import Unsupported
from ..heap import is_static_key
from ..host_calls import get_title
from ..importing import MAX_FOLDED_ITEMS, is_constant
from ..object_model import is_structural_tuple
from .frame import Frame


def fold_constants(frame: Frame, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Return the result of a pure function at build time, or raise `Unsupported` if the run has to compute it."""
    session = frame.session
    static_arguments, static_keywords = to_static(session, (tuple(arguments), dict(keywords)))
    if not _is_static_data((static_arguments, static_keywords)):
        raise Unsupported(f"the arguments of {get_title(function)} are Python objects")
    with np.errstate(all="ignore"):
        result = function(*static_arguments, **static_keywords)
    if not (isinstance(result, np.errstate) or _is_static_data(result, allows_arrays=True)):
        raise Unsupported(f"its result is a Python object of type {type(result).__name__}")
    return session.heap.adopt_object(result)


def _is_static_data(item: Any, allows_arrays: bool = False) -> bool:
    """Return whether `item` consists of constants and built-in containers.

    With `allows_arrays`, it may also contain arrays, and the length of its containers is limited.
    """
    if isinstance(item, np.ndarray):
        return allows_arrays and is_numeric_array(item) and item.flags.writeable
    if not (type(item) in (list, set, dict) or is_structural_tuple(item)):
        return is_constant(item) and not isinstance(item, types.FunctionType)
    if isinstance(item, dict | set) and not all(map(is_static_key, item)):
        return False
    if allows_arrays and len(item) > MAX_FOLDED_ITEMS:
        return False
    elements = item.values() if isinstance(item, dict) else item
    return all(_is_static_data(element, allows_arrays) for element in elements)
