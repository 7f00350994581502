"""The plugin entry point, which registers the operators that read tables. PyArrow is imported on first use."""

from collections.abc import Iterator

from netbuilder.data.tables import reader
from netbuilder.hooks import hookimpl
from netbuilder.operators import Operator, list_module_operators


@hookimpl
def netbuilder_operators() -> Iterator[Operator]:
    return list_module_operators(reader)
