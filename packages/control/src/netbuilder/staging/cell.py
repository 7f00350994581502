"""Building the body of a `%%netbuilder` cell."""

import ast
import contextlib
import dataclasses
import hashlib
import linecache
from collections.abc import Callable, Collection
from typing import Any

from netbuilder import workspace
from netbuilder.core import NamingContext, Plan
from netbuilder.errors import RunError, append_source_location, format_source_location
from netbuilder.extend.runtime import interrupts

from . import syntax
from .decisions import Key
from .driver import stage_program
from .emitter import widen_to_type
from .errors import StagingError
from .evaluator import statements
from .evaluator.entry import create_entry_frame
from .function import staged
from .interface.description import Interface
from .interface.proxy import Value
from .interface.recipes import Constant
from .object_model import StagedValue
from .session import Mode, Options, Session

DEFAULT_CELL_NAME = "cell"


class CellPlan(Plan):
    """The program of a cell. If a guard on the notebook's state fails, a run first rebuilds it."""

    def __init__(self, builder: "_CellBuilder") -> None:
        self._builder = builder
        self._build_plan()

    def _build_plan(self) -> None:
        step, self.interface, self.assigned = self._builder.build_step()
        with NamingContext():
            Plan.__init__(self, step)
        self._built_digest = self._compute_digest()
        self.interface.on_result = self._builder.results.append

    def _compute_digest(self) -> bytes:
        return hashlib.blake2b(self._proto.SerializePartialToString(deterministic=True), digest_size=16).digest()

    def refresh(self) -> None:
        changed = self.interface.find_changed_source()
        if changed is None:
            return
        if self._compute_digest() != self._built_digest:
            raise RunError(
                f"{self.Name()!r} was built for another value of {changed.label!r}, and its proto has been edited "
                "since; build it again"
            )
        metadata = next((net.metadata for net in self.Nets() if net.metadata), None)
        self._builder.dynamic_sources.add(changed.path)
        self._build_plan()
        if metadata:
            for net in self.Nets():
                net.metadata = metadata


@dataclasses.dataclass(frozen=True)
class Cell:
    """The result of `build_cell`."""

    program: Plan
    assigned: list[str]  # the variables with a number or an array that it assigns or updates; each is a blob
    _results: list[Any]

    @property
    def result(self) -> Any:
        """The value of its last line in the latest run, if that is an expression."""
        return self._results[-1] if self._results else None


class _LatestResult(list[Any]):
    """A list that keeps only the last item that was appended."""

    def append(self, item: Any) -> None:
        self[:] = [item]


class _CellBuilder:
    """Stages the statements of a cell, initially and for each rebuild."""

    def __init__(self, options: Options, source_file: syntax.SourceFile, body: list[ast.stmt]) -> None:
        self._options = options
        self._source_file = source_file
        self._body = body
        # One statement that contains the body, for when the entire cell has to run as Python.
        self._cell_node = ast.copy_location(ast.If(ast.Constant(True), body, []), body[0]) if body else None
        self.dynamic_sources: set[Key] = set()
        self.results = _LatestResult()
        self.placeholders: dict[str, Any] = {}

    def build_step(self) -> tuple[Any, Interface, list[str]]:
        options = dataclasses.replace(self._options, dynamic_sources=self.dynamic_sources)
        with contextlib.closing(stage_program(options, self._stage_body)) as session:
            return session.step, session.interface, session.interface.assigned_variables

    def _stage_body(self, session: Session) -> None:
        assert session.variables and session.emitter.workspace
        emitter, heap, variables = session.emitter, session.heap, session.variables
        frame = create_entry_frame(session, self._source_file, variables)
        session.own_names = syntax.find_names_stored_first(self._body)
        if session.options.seed is not None:
            emitter.emit_untracked("SeedRandom", [], [], seed=session.options.seed, debug_info="")
            emitter.start = emitter.get_insertion_point()
        for name in syntax.find_assigned_names(self._body):
            if name not in session.own_names and name not in self._options.namespace and name in emitter.workspace:  # type: ignore[operator]
                heap.bind_blob(variables.get_slot(name))
        result = statements.run_cell(frame, self._body, self._cell_node)
        if result is not None:
            session.interface.result = session.publisher.build_recipe(result)
        self.placeholders = self._create_placeholders(session)

    def _create_placeholders(self, session: Session) -> dict[str, Any]:
        """Return the values of the cell's new variables until it runs: proxies for blobs, or constants."""
        assert session.variables
        placeholders: dict[str, Any] = {}
        for name, slot in session.variables.slots.items():
            item = session.heap.resolve_item(session.variables.content.get(name))
            recipes = slot.stored.recipes if slot.stored else []
            if recipes and (session.publisher.uses_storage_blob(slot) or isinstance(item, StagedValue)):
                placeholders[name] = proxy = Value(name, session.emitter.workspace)
                if isinstance(item, StagedValue):
                    proxy._abstract_value = widen_to_type(session.emitter.get_abstract_value(item))
                elif version := session.emitter.versions.get(name):
                    proxy._abstract_value = widen_to_type(version.abstract_value)
            elif len(recipes) == 1 and isinstance(recipes[0], Constant) and recipes[0].value is item:
                placeholders[name] = item
        return placeholders


def build_cell(
    source: str,
    namespace: dict[str, Any],
    name: str = DEFAULT_CELL_NAME,
    seed: int | None = None,
    first_line: int = 1,
    approve: Callable[[Plan], None] | None = None,
    strict: bool = False,
    watched: Collection[str] = (),
) -> Cell:
    """Stage `source` as the program `name`, with `namespace` for its globals. Nothing is run.

    Each run of the program reads `namespace`, and leaves it as `exec(source, namespace)` would. Until the first run,
    new variables are proxies for their blobs. With `strict`, a host call in a loop is an error. Loops that assign
    one of the `watched` variables are staged even where Python would be faster.
    If the build fails, or if `approve(program)` raises, nothing has changed.
    """
    text = "\n" * (first_line - 1) + source
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()
    title = f"cell {name}" if name != DEFAULT_CELL_NAME else name
    source_file = syntax.SourceFile(title, text.split("\n"), f"<netbuilder {title} {digest}>")
    body = interrupts.call_interruptibly(_parse_cell, text, source_file)
    options = Options(name, Mode.CELL, staged, namespace, seed=seed, is_strict=strict, watched_names=watched)
    with interrupts.defer_interrupts():
        builder = _CellBuilder(options, source_file, body)
        program = CellPlan(builder)
        if approve:
            interrupts.call_interruptibly(approve, program)
        _install_placeholders(program.interface, builder.placeholders, namespace)
    workspace.current().prepare(program)
    return Cell(program, program.assigned, builder.results)


def _install_placeholders(interface: Interface, placeholders: dict[str, Any], namespace: dict[str, Any]) -> None:
    current = workspace.current()
    read_names = {source.key for source in interface.sources}
    for name, placeholder in placeholders.items():
        existing = namespace.get(name)
        is_unbound = name not in namespace or (isinstance(existing, Value) and existing.is_placeholder)
        if is_unbound and name not in read_names:
            if isinstance(placeholder, Value):
                placeholder.is_placeholder = True
            namespace[name] = interface.placeholders[name] = placeholder
    for name in interface.assigned_variables:
        if name in namespace and name not in interface.placeholders:
            current.links.declare(name, namespace)


def _parse_cell(text: str, source_file: syntax.SourceFile) -> list[ast.stmt]:
    try:
        tree = ast.parse(text)
        compile(tree, source_file.filename, "exec")  # reports errors such as `break` outside a loop
    except SyntaxError as error:
        line_number = min(error.lineno or 1, len(source_file.lines))
        source_location = format_source_location(source_file.title, line_number, source_file.lines[line_number - 1])
        raise StagingError(append_source_location(source_location, f"syntax error: {error.msg}")) from None
    linecache.cache[source_file.filename] = (len(text), None, text.splitlines(keepends=True), source_file.filename)
    return tree.body
