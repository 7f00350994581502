"""Tab completion for operators, blob names, options, and commands with their arguments."""

import glob
import os
import re
from collections.abc import Sequence
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher

from netbuilder import hooks, workspace
from netbuilder.control import ops
from netbuilder.extend.compiler import list_backend_names
from netbuilder.operators import Trait, get_operators

from .commands import COMMAND_METHODS, list_program_names
from .options import list_option_names

# These match the line up to the cursor. Group 1 is the prefix to complete.
_COMMAND = re.compile(r"\s*%netbuilder\s+(\w*)")
_PROGRAM_ARGUMENT = re.compile(r"\s*%netbuilder\s+source\s+(\w*)")
_PATH_ARGUMENT = re.compile(r"\s*%netbuilder\s+load(?:\s+\S+)?\s+(\S*)")
_OPTION = re.compile(r"%%netbuilder.*\s(-\S*)")
_BACKEND_ARGUMENT = re.compile(r"%%netbuilder.*--backend\s+(\w*)")
_WATCH_ARGUMENT = re.compile(r"%%netbuilder.*--watch(?:\s+[^-\s]\S*)*\s+([^-\s]\S*|)")
_UNTERMINATED_STRING = re.compile(r"""(?:[^'"]|'[^']*'|"[^"]*")*['"]([^'"]*)""")
_OPS_ATTRIBUTE = re.compile(r"\bops\.(\w*)$")

_ASSIGNED_NAME = re.compile(r"^\s*(\w+)\s*[-+*/]?=(?!=)", re.MULTILINE)
_CALL_WITH_BLOB_NAME = re.compile(r"\b(FetchBlobs?|FeedBlob|HasBlob|watch|subscribe|bind|blob)\(")


def register_completer(shell: Any) -> None:
    def find_completions(context: CompletionContext) -> Any:
        return _find_completions(context, shell.user_ns)

    shell.Completer.custom_matchers.append(context_matcher(identifier="netbuilder")(find_completions))


def _find_completions(context: CompletionContext, namespace: dict[str, Any]) -> Any:
    line = context.text_until_cursor
    is_staged_cell = context.full_text.lstrip().startswith("%%netbuilder")
    expects_blob_name = is_staged_cell or _CALL_WITH_BLOB_NAME.search(line)
    if match := _COMMAND.fullmatch(line):
        return _build_result(match[1], list(COMMAND_METHODS), "keyword")
    if match := _PROGRAM_ARGUMENT.fullmatch(line):
        return _build_result(match[1], list_program_names(namespace), "instance")
    if match := _PATH_ARGUMENT.fullmatch(line):
        return _build_result(match[1], _list_paths(match[1]), "path")
    if match := _OPTION.fullmatch(line):
        return _build_result(match[1], list_option_names(), "keyword")
    if match := _BACKEND_ARGUMENT.fullmatch(line):
        return _build_result(match[1], list_backend_names(), "keyword")
    if match := _WATCH_ARGUMENT.fullmatch(line):
        assigned_names = _ASSIGNED_NAME.findall(context.full_text)  # these have no blobs until the cell has run
        return _build_result(match[1], sorted({*workspace.Blobs(), *assigned_names}), "instance")
    if expects_blob_name and (match := _UNTERMINATED_STRING.fullmatch(line)):
        return _build_result(match[1], workspace.Blobs(), "instance")
    if is_staged_cell and (match := _OPS_ATTRIBUTE.search(line)):
        return _build_result(match[1], _list_ops_attributes(), "function")
    return {"completions": []}


def _list_paths(prefix: str) -> list[str]:
    """Return the paths that start with `prefix`, quoted for `shlex`. A directory ends with a separator."""
    expanded_prefix = os.path.expanduser(prefix)
    paths = []
    for path in sorted(glob.glob(f"{glob.escape(expanded_prefix)}*")):
        suffix = path.removeprefix(expanded_prefix).replace(" ", "\\ ")
        paths.append(prefix + suffix + (os.sep if os.path.isdir(path) else ""))
    return paths


def _list_ops_attributes() -> list[str]:
    """Return the public attributes of `ops`, without the operators that only staging and subscriptions emit."""
    internal_names = {name for name, operator in get_operators().items() if operator.has_trait(Trait.STAGED)}
    for plugin_name, list_operators in hooks.iter_hook_calls("netbuilder_operators"):
        if plugin_name == "subscribe":
            internal_names.update(operator.name for operator in list_operators())
    return [name for name in dir(ops) if not name.startswith("_") and name not in internal_names]


def _build_result(prefix: str, candidates: Sequence[str], completion_type: str) -> Any:
    completions = [SimpleCompletion(name, type=completion_type) for name in candidates if name.startswith(prefix)]
    return {"completions": completions, "matched_fragment": prefix, "suppress": bool(completions)}
