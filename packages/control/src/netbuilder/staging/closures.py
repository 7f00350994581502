"""The evaluator's representation of the user's functions."""

import ast
import copy
import functools
import os
import types
from collections.abc import Callable, Sequence
from typing import Any

from netbuilder.primitives import is_tracing

from . import syntax
from .interface.accessors import Accessor
from .interface.recipes import Constant, Derived, Recipe
from .interface.sources import Source
from .markers import register_stand_in
from .object_model import CELL_KEY, Holder
from .session import Session
from .thread_state import active

_PACKAGE_DIRECTORY = os.path.dirname(__file__)


class Definition:
    """The syntax and the scopes of one `def` or `lambda`, which all its closures share."""

    def __init__(self, node: syntax.FunctionNode, source_file: syntax.SourceFile, qualified_name: str) -> None:
        self.node = node
        self.source_file = source_file
        self.qualified_name = qualified_name
        self.name: str = getattr(node, "name", "<lambda>")
        self.body: list[ast.stmt]
        if isinstance(node, ast.Lambda):
            self.body = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            self.body = node.body
        arguments = node.args
        self.positional_names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
        parameters = [*arguments.kwonlyargs, arguments.vararg, arguments.kwarg]
        self.global_names = syntax.find_declared_names(self.body, ast.Global)
        outer_names = self.global_names | syntax.find_declared_names(self.body, ast.Nonlocal)
        names = [*self.positional_names, *(x.arg for x in parameters if x), *syntax.find_assigned_names(self.body)]
        self.local_names = [name for name in dict.fromkeys(names) if name not in outer_names]
        self.mentioned_names = syntax.find_mentioned_names(self.body)
        self.is_generator = syntax.has_yield(self.body)
        self.has_own_lines = not source_file.filename.startswith(_PACKAGE_DIRECTORY)  # errors may point at them
        self.is_internal = not self.has_own_lines  # as in a comprehension, no statement of it can run alone
        self.is_published_as_staged = False  # Python code gets it as a `@staged` function, because it uses `ops`
        self._codes: dict[tuple[str, ...], types.CodeType] = {}

    @staticmethod
    def from_node(node: syntax.FunctionNode, source_file: syntax.SourceFile, qualified_name: str) -> "Definition":
        definition: Definition = syntax.get_cached(
            node, "definition", lambda: Definition(node, source_file, qualified_name)
        )
        return definition

    @functools.cached_property
    def captured_names(self) -> set[str]:
        """The variables that its nested functions and generator expressions may refer to."""
        scopes = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ClassDef)
        nested = [node for node in syntax.walk_scope(self.body) if isinstance(node, scopes)]
        return set(syntax.find_mentioned_names(nested))

    def compile_code(self, outer_names: Sequence[str]) -> types.CodeType:
        """Return the code object that Python would make for it, inside a function that has these variables."""
        key = tuple(outer_names)
        if key not in self._codes:
            node = syntax.copy_tree(self.node)
            node.decorator_list, node.args.defaults = [], []
            node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
            outer: Any = ast.parse(f"def outer({', '.join(outer_names)}): pass").body[0]
            outer.body = [node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)]
            if isinstance(node, ast.FunctionDef) and node.name not in outer_names:
                outer.body.insert(0, ast.copy_location(ast.Global([node.name]), node))
            code = compile(ast.Module([outer], []), self.source_file.filename, "exec", dont_inherit=True)
            for _ in ("outer", "inner"):  # descend from the module to the function
                code = next(constant for constant in reversed(code.co_consts) if isinstance(constant, types.CodeType))
            self._codes[key] = code.replace(co_qualname=self.qualified_name)
        return self._codes[key]


def find_definition(function: types.FunctionType) -> Definition | None:
    found = syntax.find_function_node(function.__code__, function.__globals__)
    return Definition.from_node(*found, function.__code__.co_qualname) if found else None


@register_stand_in
class Closure:
    """A function with its globals, the cells of its free variables, and its defaults."""

    def __init__(self, definition: Definition, namespace: Holder, cells: dict[str, Holder]) -> None:
        self.definition, self.namespace, self.cells = definition, namespace, cells
        self.__name__ = definition.name
        self.source: Source | None = None  # of a function that exists before the run
        self.defaults: tuple[Any, ...] = ()
        self.keyword_defaults: dict[str, Any] = {}
        self.is_staged = False  # Python code calls it as a `@staged` function
        self.real_function: Callable[..., Any] | None = None  # what a caller outside the evaluator gets
        self._recipe: tuple[Recipe, tuple[Any, ...]] | None = None  # with the regions in which it is valid

    @staticmethod
    def from_source(session: Session, source: Source, definition: Definition) -> "Closure":
        function, cells = source.value, {}
        if function.__closure__:
            all_cells = session.sources.get_child(source, Accessor.MEMBER, "__closure__", source.label)
            for index, name in enumerate(function.__code__.co_freevars):
                cells[name] = session.importer.import_child(all_cells, Accessor.INDEX, index, name)
        closure = Closure(definition, session.heap.get_globals(function.__globals__), cells)
        closure.source = source
        return closure

    def copy_as_staged(self, recipe: Recipe | None = None) -> "Closure":
        closure = copy.copy(self)
        closure.is_staged = True
        closure._recipe = (recipe, ()) if recipe else None
        return closure

    def read_defaults(self, session: Session) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.source is None:
            return self.defaults, self.keyword_defaults
        positional, named = (
            session.importer.import_child(self.source, Accessor.MEMBER, name, f"{self.__name__}.{name}")
            for name in ("__defaults__", "__kwdefaults__")
        )
        return positional or (), session.heap.read_items(named) if named is not None else {}

    def build_recipe(self, session: Session) -> Recipe:
        """Return the recipe of the Python function."""
        if self._recipe is None or not all(region in session.emitter.regions for region in self._recipe[1]):
            assert self.namespace.recipe
            code = self.definition.compile_code(list(self.cells))
            parts: list[Recipe] = [Constant(code), self.namespace.recipe]
            is_staged = self.is_staged or self.definition.is_published_as_staged
            decorator = session.options.staged_decorator if is_staged else None
            recipe = Derived(functools.partial(make_function, decorator), parts, is_immutable=True)
            self._recipe = recipe, tuple(session.emitter.regions)
            items = [self.defaults, tuple(self.keyword_defaults.items()), *(self.cells[x] for x in code.co_freevars)]
            parts.extend(map(session.publisher.build_recipe, items))
        return self._recipe[0]

    def create_real_function(self, session: Session) -> None:
        """Prepare for calls by netbuilder's own operators, which get the current values of the free variables."""
        assert self.namespace.source
        code, heap = self.definition.compile_code(list(self.cells)), session.heap
        cells = [
            types.CellType(heap.read_nested(heap.peek_entry(self.cells[name], CELL_KEY))) for name in code.co_freevars
        ]
        defaults, interface = tuple(self.keyword_defaults.items()), session.interface
        function = make_function(None, code, self.namespace.source.value, self.defaults, defaults, *cells)

        def call_after_write_back(*arguments: Any, **keywords: Any) -> Any:
            interface.write_back()
            return function(*arguments, **keywords)

        self.real_function = call_after_write_back

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if active.session and not is_tracing():
            return active.session.call_staged(self, arguments, keywords)
        assert self.real_function
        return self.real_function(*arguments, **keywords)


def make_function(
    decorator: Callable[[Any], Any] | None,
    code: types.CodeType,
    namespace: dict[str, Any],
    defaults: Any,
    keyword_defaults: Any,
    *cells: Any,
) -> Any:
    function = types.FunctionType(code, namespace, None, defaults or None, cells or None)
    function.__kwdefaults__ = dict(keyword_defaults) or None
    return decorator(function) if decorator else function
