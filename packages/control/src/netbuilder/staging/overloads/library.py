"""The effects of library functions that have no operator: which are pure, and which mutate their arguments."""

import builtins
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ..closures import Closure
from ..effects import MUTATING_FUNCTIONS, MUTATING_METHODS
from ..host_calls import Access
from ..object_model import StagedValue
from ..ownership import get_function_module
from ..session import Session

FRAME_FUNCTIONS = (eval, exec, globals, locals, vars, dir)
_PURE_BUILTINS = frozenset(
    [
        "abs",
        "all",
        "any",
        "ascii",
        "bin",
        "bool",
        "bytes",
        "callable",
        "chr",
        "complex",
        "dict",
        "divmod",
        "float",
        "format",
        "frozenset",
        "hex",
        "int",
        "isinstance",
        "issubclass",
        "len",
        "list",
        "max",
        "min",
        "oct",
        "ord",
        "pow",
        "range",
        "repr",
        "round",
        "set",
        "slice",
        "sorted",
        "str",
        "sum",
        "tuple",
        "type",
    ]
)
_PURE_MODULES = ("math", "cmath", "_operator", "numpy", "statistics", "string", "fractions", "decimal", "base64")
_NUMPY_EFFECTS = frozenset(
    [
        "save",
        "savez",
        "savez_compressed",
        "savetxt",
        "load",
        "loadtxt",
        "genfromtxt",
        "fromfile",
        "tofile",
        "dump",
        "seterr",
        "geterr",
        "memmap",
        "open_memmap",
        "set_printoptions",
        "get_printoptions",
        "printoptions",
        "array2string",
        "array_str",
        "array_repr",
        "fromiter",
    ]
)
# Calls of these keep no reference to a list or dict, and do not change one.
_READING_MODULES = (
    "numpy",
    "scipy",
    "sklearn.metrics",
    "json",
    "pickle",
    "_pickle",
    "time",
    "logging",
    "pandas",
    "copy",
)
_TYPED_BUILTINS = {
    len: int,
    str: str,
    repr: str,
    format: str,
    isinstance: bool,
    callable: bool,
    hasattr: bool,
    bool: bool,
}
_ITEM_METHODS = frozenset(
    [
        "append",
        "pop",
        "popleft",
        "appendleft",
        "add",
        "discard",
        "get",
        "setdefault",
        "insert",
        "keys",
        "values",
        "items",
    ]
)


def is_pure(function: Any) -> bool:
    """Return whether `function` has no effects, and gives the same result for the same arguments."""
    name, module = getattr(function, "__name__", ""), get_function_module(function)
    if isinstance(getattr(function, "__self__", None), str | bytes | int | float | tuple | range | frozenset):
        return True
    if module == "builtins":
        return getattr(builtins, name, None) is function and name in _PURE_BUILTINS
    if function is operator.call:  # it has the effects of its argument
        return False
    if module == "collections":
        return name == "namedtuple"
    is_excluded = "random" in module or "testing" in module or name in _NUMPY_EFFECTS or name in MUTATING_FUNCTIONS
    return module.partition(".")[0] in _PURE_MODULES and not is_excluded


def describe_function(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `CallOptions` of a host call of `function`."""
    if isinstance(function, StagedValue | Closure) or not hasattr(function, "__name__"):
        return {}
    mutated = [*arguments[:1]] if function.__name__ in MUTATING_FUNCTIONS else []
    if (output := keywords.get("out")) is not None:
        mutated += output if isinstance(output, tuple) else [output]
    mutated += arguments[getattr(function, "nin", len(arguments)) :]  # the positional outputs of a ufunc
    if mutated:
        return {"mutated": mutated}
    result_type = _TYPED_BUILTINS.get(function) if get_function_module(function) == "builtins" else None
    is_reading = function is print or get_function_module(function).startswith(_READING_MODULES)
    if is_pure(function):
        access = Access.PURE
    elif is_reading and not isinstance(function, type):
        access = Access.READS
    else:
        access = Access.KEEPS
    return {"access": access, "result_type": result_type, "is_item_access": function is len}


def describe_method(session: Session, owner: Any, name: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `CallOptions` of a host call of the method `name` of `owner`."""
    mutated = [owner] if name in MUTATING_METHODS or name in ("setflags", "byteswap") else []
    if "out" in keywords:
        mutated.append(keywords["out"])
    is_array = isinstance(owner, StagedValue) and not owner.may_be_object and name not in ("tofile", "dump")
    is_static = type(owner) in (list, dict, set, tuple) or hasattr(type(owner), "python_type")
    access = Access.PURE if (is_array or is_static) and not mutated else Access.KEEPS
    is_container = is_static or (
        isinstance(owner, StagedValue) and (owner.replaced or owner.object_type in (list, dict, set))
    )
    return {"mutated": mutated, "access": access, "is_item_access": bool(is_container and name in _ITEM_METHODS)}
