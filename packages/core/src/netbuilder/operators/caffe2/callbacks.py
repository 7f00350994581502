"""The registry of Python functions that operators call. A net holds only a token, so a file cannot contain code."""

import collections
import dataclasses
import inspect
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from netbuilder.proto import OperatorDef
from netbuilder.proto.arguments import walk_operators


@dataclasses.dataclass(eq=False)
class Callback:
    """The functions and options that one token identifies."""

    function: Any  # a function, or (builder, arguments, keywords), which builds one for each instance of the operator
    gradient: Any = None
    pass_workspace: bool = False
    gradient_outputs: Sequence[int] | None = None
    gradient_inputs: Sequence[int] | None = None


# Callbacks by token. The nets, plans and runs that have the token hold the strong references.
CALLBACKS: weakref.WeakValueDictionary[str, Callback] = weakref.WeakValueDictionary()
# The functions that plugins' operators identify by their argument `token`, for as long as the plugin holds them.
CALLBACK_FUNCTIONS: weakref.WeakValueDictionary[str, Callable[..., Any]] = weakref.WeakValueDictionary()

_token_counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
# For each function, its token under each name and set of options.
_tokens_by_function: weakref.WeakKeyDictionary[Callable[..., Any], dict[Hashable, str]] = weakref.WeakKeyDictionary()


def register_callback(name: str, callback: Callback) -> tuple[str, Callback]:
    """Return a token that starts with `name`, and the callback that the caller must keep alive for it.

    A token never identifies two different functions in one process. The same function with the same options gets the
    same token again, so rebuilding a net gives the same bytes.
    """
    token = _get_token(name, callback)
    return token, CALLBACKS.setdefault(token, callback)


def _get_token(name: str, callback: Callback) -> str:
    function = callback.function
    gradient = callback.gradient
    if not inspect.isfunction(function) or not (gradient is None or inspect.isfunction(gradient)):
        return _create_token(name)
    options = repr((callback.pass_workspace, callback.gradient_outputs, callback.gradient_inputs))
    key = (name, gradient and weakref.ref(gradient), options)
    tokens = _tokens_by_function.setdefault(function, {})
    return tokens.get(key) or tokens.setdefault(key, _create_token(name))


def _create_token(name: str) -> str:
    name = name.replace("#", "_")
    index = next(_token_counters[name])
    return f"{name}#{index}" if index else name


def find_callbacks(operators: Iterable[OperatorDef]) -> dict[str, Callback]:
    """Return the live callbacks that an argument `token` of `operators`, or of their nested nets, identifies."""
    callbacks: dict[str, Callback] = {}
    if not CALLBACKS:
        return callbacks
    for op in walk_operators(operators, enters_do=True):
        for argument in op.arg:
            if argument.name != "token":
                continue
            token = argument.s.decode(errors="replace")
            if callback := CALLBACKS.get(token):
                callbacks[token] = callback
    return callbacks


def get_callback(token: str) -> Callback:
    if (callback := CALLBACKS.get(token)) is None:
        raise KeyError(
            f"the Python function {token!r} is not in this process: a file or a serialized net holds only its token. "
            "Build the net here, and keep a reference to it"
        )
    return callback
