"""Write the API reference from the `__all__`, signatures and docstrings of the public modules: `make reference`."""

import importlib
import inspect
import pathlib
import pkgutil

from netbuilder import extend

DOCS_DIRECTORY = pathlib.Path(__file__).parent.parent / "docs"
USER_MODULES = [
    "netbuilder",
    "netbuilder.core",
    "netbuilder.workspace",
    "netbuilder.schema",
    "netbuilder.proto",
    "netbuilder.control",
    "netbuilder.layers",
    "netbuilder.subscribe",
    "netbuilder.printer",
    "netbuilder.gpu",
    "netbuilder.onnx",
    "netbuilder.ray",
    "netbuilder.errors",
    "netbuilder.hooks",
    "netbuilder.primitives",
    "netbuilder.operators",
]
PLUGIN_MODULES = [
    *(f"netbuilder.extend.{module.name}" for module in pkgutil.iter_modules(extend.__path__)),
    "netbuilder.staging",
    "netbuilder.tasks",
    "netbuilder.data",
]
GENERATED_NOTICE = "`make reference` generates this page from the source. `help(name)` shows a whole docstring."


def format_default(value):
    """Return a literal as it is written, and `...` for any value whose `repr` may differ between machines."""
    is_literal = value is None or type(value) in (bool, int, float, str) or (type(value) is tuple and not value)
    return repr(value) if is_literal else "..."


def format_parameters(function, skips_receiver=False):
    parameters = list(inspect.signature(function).parameters.values())[skips_receiver:]
    parts = []
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        prefix = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={format_default(parameter.default)}"
        parts.append(f"{prefix}{parameter.name}{default}")
    return f"({', '.join(parts)})"


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("netbuilder")


def get_summary(value):
    """Return the first paragraph of the docstring of `value`, unless Python has generated it."""
    docstring = value.__doc__ or ""
    if docstring.startswith(f"{getattr(value, '__name__', '')}("):
        return ""
    return " ".join(inspect.cleandoc(docstring).partition("\n\n")[0].split())


def format_row(signature, summary=""):
    return f"| `{signature}` | {summary.replace('|', '&#124;')} |"


def format_class_rows(name, cls):
    """Return a row for the constructor, and one for each public method and property that `cls` defines."""
    has_constructor = inspect.isfunction(cls.__init__) and is_ours(cls.__init__)
    parameters = format_parameters(cls.__init__, skips_receiver=True) if has_constructor else ""
    if hasattr(cls, "_fields"):
        parameters = format_parameters(cls)
    rows = [format_row(f"class {name}{parameters}", get_summary(cls))]
    for member_name, member in vars(cls).items():
        if member_name.startswith("_"):
            continue
        if isinstance(member, property):
            rows.append(format_row(f"{name}.{member_name}", get_summary(member)))
        elif isinstance(member, staticmethod | classmethod):
            function = getattr(cls, member_name)
            rows.append(format_row(f"{name}.{member_name}{format_parameters(function)}", get_summary(function)))
        elif inspect.isfunction(member):
            parameters = format_parameters(member, skips_receiver=True)
            rows.append(format_row(f"{name}.{member_name}{parameters}", get_summary(member)))
    return rows


def list_public_names(module):
    """Return `__all__`, or else the public functions and classes that `module` defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    members = inspect.getmembers(module, lambda value: getattr(value, "__module__", None) == module.__name__)
    return [name for name, _ in members if not name.startswith("_")]


def format_module(module_name):
    module = importlib.import_module(module_name)
    lines = [f"## {module_name}", "", get_summary(module), "", "| Name | Summary |", "|---|---|"]
    for name in sorted(list_public_names(module), key=str.lower):
        value = getattr(module, name)
        if inspect.isclass(value) and is_ours(value):
            lines += format_class_rows(name, value)
        elif inspect.isfunction(inspect.unwrap(value) if inspect.isroutine(value) else None):
            lines.append(format_row(f"{name}{format_parameters(value)}", get_summary(value)))
        else:
            lines.append(format_row(name, get_summary(value) if inspect.ismodule(value) else ""))
    return "\n".join(lines)


def format_page(title, introduction, module_names):
    links = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in module_names)
    sections = [f"# {title}", f"{introduction} {GENERATED_NOTICE}", links, *map(format_module, module_names)]
    return "\n\n".join(sections) + "\n"


def render_files():
    """Return the text of each page, by its path."""
    return {
        DOCS_DIRECTORY / "api.md": format_page(
            "API reference",
            "Operators have [a reference of their own](operators.md). A method that no other page mentions, and that "
            "is not Caffe2's, can change between releases.",
            USER_MODULES,
        ),
        DOCS_DIRECTORY / "extend.md": format_page(
            "API for plugins",
            "[Plugins](plugins.md) import the compiler's and the runtime's interfaces from these modules. "
            "They can change between releases.",
            PLUGIN_MODULES,
        ),
    }


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, "utf-8")
