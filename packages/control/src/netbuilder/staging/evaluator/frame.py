"""The state of the evaluation of one cell or one call."""

import abc
import ast
import builtins
import dataclasses
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from netbuilder.errors import BuildError, combine_error_types, suggest_names
from netbuilder.extend.building import build_context

from ..closures import Definition
from ..interface.accessors import MISSING
from ..object_model import CELL_KEY, Holder, Slot
from ..session import Session
from ..statement_table import Statement
from ..syntax import SourceFile

_PRINT = print  # the one that is staged. Libraries such as Ray replace it.


# The staging of statements, as a generator that yields where the user's generator function does.
Execution: TypeAlias = Generator[Any, None, None]


class JumpTarget(Protocol):
    """A loop or a function, as the target of `jump_type`. See `flow.Target`."""

    jump_type: type[ast.stmt]

    def require_region(self) -> None: ...

    def stage_jump(self, result: Any = None) -> None: ...


@dataclasses.dataclass
class Frame(abc.ABC):
    """The variables and jump targets of a cell or a call. The evaluator's modules recurse through its methods."""

    session: Session
    source_file: SourceFile
    namespace: Holder
    definition: Definition | None = None  # None at the top level of a cell
    cells: dict[str, Holder] = dataclasses.field(default_factory=dict)  # its local and free variables
    targets: list[JumpTarget] = dataclasses.field(default_factory=list)  # of `break`, `continue` and `return`
    first_argument: Any = None
    call_depth: int = 0
    statement: Statement | None = None  # the current one; at the start of a call, that of the caller

    @abc.abstractmethod
    def evaluate_expression(self, node: ast.expr, /) -> Any:
        """Stage an expression, and return its value."""

    @abc.abstractmethod
    def stage_call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], /) -> Any:
        """Stage a call, and return its result."""

    @abc.abstractmethod
    def execute_block(self, statements: Sequence[ast.stmt], /) -> Execution:
        """Stage `statements`."""

    @property
    def has_own_lines(self) -> bool:
        return self.definition is None or self.definition.has_own_lines

    def begin_statement(self, node: ast.stmt | ast.expr, parent: Statement | None) -> None:
        """Attribute what is emitted from now on to a new copy of `node`, or to `parent` if that is on its line."""
        self.statement = parent
        if self.has_own_lines:
            source_location = self.source_file.get_location(node)
            if parent is None or parent.source_location != source_location:
                self.statement = Statement(source_location, parent, self.call_depth)
        self.set_location(node)

    def begin_iteration(self, node: ast.For | ast.While) -> None:
        """Attribute what is emitted from now on to a new iteration of the loop `node`, the current statement."""
        loop = self.statement
        if loop and loop.call_depth == self.call_depth:  # the loop of a comprehension is not a statement
            loop = loop.parent if loop.is_iteration and loop.parent else loop
            loop.has_iterations = True
            self.statement = Statement(loop.source_location, loop, loop.call_depth, is_iteration=True)
        self.set_location(node)

    def set_location(self, node: ast.stmt | ast.expr) -> None:
        """Attribute what is emitted from now on to `node`."""
        if self.has_own_lines:
            assert self.namespace.source
            self.session.statements.switch_to(self.statement)
            self.session.node, build_context.location = node, self.source_file.get_location(node)
            self.session.python_location = self.source_file.filename, node.lineno, self.namespace.source.value

    def get_slot(self, name: str) -> Slot:
        cell = self.cells.get(name)
        return cell.get_slot(CELL_KEY) if cell else self.namespace.get_slot(name)

    def load_variable(self, name: str) -> Any:
        session, cell = self.session, self.cells.get(name)
        item = session.heap.load_entry(cell, CELL_KEY) if cell else session.heap.load_entry(self.namespace, name)
        if item is not MISSING:
            return item
        if cell:
            raise UnboundLocalError(f"{name!r} has no value: nothing has assigned it")
        if name in session.provided_names:
            return session.provided_names[name]
        if hasattr(builtins, name):
            return _PRINT if name == "print" else getattr(builtins, name)
        workspace = session.emitter.workspace
        if workspace and name in workspace and name not in session.own_names:
            return session.emitter.get_named_value(name)
        raise self._make_name_error(name)

    def _make_name_error(self, name: str) -> Exception:
        """Return the error for an unknown name: a build error if every run would raise it."""
        assert self.namespace.source
        session = self.session
        blobs = session.emitter.workspace.list_blob_names() if session.emitter.workspace else []
        assigned = [key for key, item in self.namespace.content.items() if item is not MISSING]
        defined_names = {*self.namespace.source.value, *assigned, *self.cells, *blobs, *dir(builtins)} - {name}
        message = (
            f"name {name!r} is not defined.{suggest_names(name, [x for x in defined_names if not x.startswith('_')])}"
        )
        is_certain = not (session.emitter.regions or session.host.has_open_call)
        return combine_error_types(BuildError, NameError)(message) if is_certain else NameError(message)

    def store_variable(self, name: str, item: Any) -> None:
        slot = self.get_slot(name)
        self.session.heap.store_entry(slot.holder, slot.key, item)
