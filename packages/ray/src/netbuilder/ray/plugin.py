"""The entry point. Ray is imported only when a session starts."""

from collections.abc import Iterator

from netbuilder.hooks import hookimpl
from netbuilder.operators import Operator, list_module_operators

from . import batch_operators, operators, write_log


@hookimpl
def netbuilder_operators() -> Iterator[Operator]:
    for module in (batch_operators, operators, write_log):
        yield from list_module_operators(module)
