"""Plugin discovery, and calls of the plugins' hooks.

A plugin is a module, named in the entry-point group `netbuilder`, whose functions are marked `@hookimpl`. The hook
specifications refer to types of every layer, so they are in `netbuilder.extend.hookspecs`, which registers itself in
the entry-point group `netbuilder.hookspecs`.
"""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

from netbuilder.errors import PluginError

hookimpl = pluggy.HookimplMarker("netbuilder")


class Panel(NamedTuple):
    """A tab of the inspector: a table of strings, below a note."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


class Format(NamedTuple):
    """A file format that `netbuilder.save` writes for paths that end in `suffix`."""

    suffix: str  # including the dot
    encode: Callable[..., bytes]  # takes the program and the keyword arguments of `save`


class PluginManager(pluggy.PluginManager):
    """Isolates the plugins from each other: one that fails is reported by name, and the others still run."""

    def __init__(self, specifications: ModuleType) -> None:
        super().__init__("netbuilder")
        self._specifications = specifications
        self.add_hookspecs(specifications)
        self.installed: dict[str, EntryPoint] = {}  # excludes the plugins that were passed to `register`
        self.problems: list[str] = []

    def install(self, entry_point: EntryPoint) -> None:
        """Load and register the plugin of `entry_point`, or report why it is invalid."""
        try:
            plugin = entry_point.load()
            self._validate_plugin(plugin, entry_point.name)
            self.register(plugin, entry_point.name)
            self.installed[entry_point.name] = entry_point
        except (Exception, SystemExit) as error:
            self.report(f"{_describe_entry_point(entry_point)} failed to load, and is skipped: {_format_error(error)}")

    def _validate_plugin(self, plugin: object, plugin_name: str) -> None:
        # pluggy keeps a plugin registered after its validation fails, so validate in a temporary manager.
        temporary_manager = PluginManager(self._specifications)
        temporary_manager.register(plugin, plugin_name)
        temporary_manager.check_pending()
        if not temporary_manager.get_hookcallers(plugin):
            raise TypeError(f"plugin {plugin_name!r} has no function that is marked @hookimpl")

    def describe(self, plugin_name: str) -> str:
        if plugin_name in self.installed:
            return _describe_entry_point(self.installed[plugin_name])
        return f"the plugin {plugin_name!r}"

    def report(self, problem: str) -> None:
        """Record `problem`, and warn about it once."""
        if problem not in self.problems:
            self.problems.append(problem)
            warnings.warn(f"netbuilder: {problem}", RuntimeWarning, stacklevel=1)

    def report_failure(self, plugin_name: str, hook_name: str, error: BaseException) -> None:
        self.report(f"{hook_name} of {self.describe(plugin_name)} failed, and is skipped: {_format_error(error)}")


def _describe_entry_point(entry_point: EntryPoint) -> str:
    distribution = f" ({entry_point.dist.name})" if entry_point.dist else ""
    return f"the plugin {entry_point.name!r}{distribution}"


def _format_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _is_builtin(entry_point: EntryPoint) -> bool:
    return entry_point.value.startswith("netbuilder.")


@functools.cache
def manager() -> PluginManager:
    """Return the plugin manager of this process. The first call loads the built-in plugins, then the others."""
    plugins = sorted(entry_points(group="netbuilder"), key=lambda plugin: (not _is_builtin(plugin), plugin.name))
    # Core's plugin provides the specifications, because they name types of the layers above this one.
    core_plugin = next(plugin for plugin in plugins if plugin.name == "core").load()
    plugin_manager = PluginManager(core_plugin.hookspecs)
    for entry_point in plugins:
        plugin_manager.install(entry_point)
    return plugin_manager


def iter_hook_calls(hook_name: str, **arguments: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield the name of each plugin that implements a hook, with a function that calls it, in registration order."""
    for implementation in getattr(manager().hook, hook_name).get_hookimpls():
        values = [arguments[name] for name in implementation.argnames]
        yield implementation.plugin_name, functools.partial(implementation.function, *values)


def collect_contributions(hook_name: str, get_name: Callable[[Any], str], **arguments: Any) -> dict[str, Any]:
    """Return the items that the plugins provide through a hook, by name. `get_name` raises for an invalid item."""
    candidates: dict[str, dict[str, Any]] = defaultdict(dict)  # by item name, then by plugin name
    for plugin_name, call_hook in iter_hook_calls(hook_name, **arguments):
        try:
            items = {get_name(item): item for item in call_hook() or ()}
        except (Exception, SystemExit) as error:
            manager().report_failure(plugin_name, hook_name, error)
            continue
        for name, item in items.items():
            candidates[name][plugin_name] = item

    contributions = {}
    for name, items_by_plugin in candidates.items():
        item = _resolve_name_conflict(hook_name, name, items_by_plugin)
        if item is not None:
            contributions[name] = item
    return contributions


def _resolve_name_conflict(hook_name: str, name: str, items_by_plugin: Mapping[str, Any]) -> Any:
    """Return the item that `name` refers to, or None if it is ambiguous.

    Installing a plugin never changes the meaning of a name. A plugin that is passed to `register` overrides it.
    """
    plugin_manager = manager()
    plugin_names = list(items_by_plugin)
    last_item = items_by_plugin[plugin_names[-1]]
    has_override = not items_by_plugin.keys() <= plugin_manager.installed.keys()
    if has_override or all(item is last_item for item in items_by_plugin.values()):
        return last_item

    conflict = f"{hook_name} of {' and '.join(map(plugin_manager.describe, plugin_names))} each provide {name!r}"
    if _is_builtin(plugin_manager.installed[plugin_names[0]]):
        plugin_manager.report(f"{conflict}, so the first is used")
        return items_by_plugin[plugin_names[0]]
    plugin_manager.report(f"{conflict}, so none is used")
    return None


def format_plugin_problems() -> str:
    """Return one line for each problem with a plugin, to append to an error that the problem may explain."""
    return "".join(f"\n  note: {problem}" for problem in manager().problems)


def make_missing_package_error(feature: str, package: str, extra: str = "") -> PluginError:
    """Return the error for a `feature` whose `package` is missing or broken. The root project's `extra` installs it."""
    command = f"pip install '.[{extra}]'" if extra else "pip install ."
    advice = f"Run `{command}` in a clone of netbuilder"
    return PluginError(f"{feature} needs the package netbuilder-{package}. {advice}{format_plugin_problems()}")
