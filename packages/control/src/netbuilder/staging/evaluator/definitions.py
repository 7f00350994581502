"""`def`, `lambda`, `class` and `import`."""

import ast
import itertools
from typing import Any

from .. import syntax
from ..closures import Closure, Definition
from ..constant_folding import to_static
from ..errors import Unstageable
from ..importing import is_constant
from ..ownership import get_function_module, is_user_class
from .frame import Frame

# What a class body may call, with constants, at build time.
_CLASS_HELPER_MODULES = (
    "builtins",
    "dataclasses",
    "functools",
    "abc",
    "enum",
    "typing",
    "collections",
    "numpy",
    "math",
)


def define_function(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Any:
    decorators = [frame.evaluate_expression(decorator) for decorator in getattr(node, "decorator_list", ())]
    name = getattr(node, "name", "<lambda>")
    qualified_name = f"{frame.definition.qualified_name}.<locals>.{name}" if frame.definition else name
    definition = Definition.from_node(node, frame.source_file, qualified_name)
    definition.is_published_as_staged = frame.definition is None and "ops" in definition.mentioned_names
    names = {**definition.mentioned_names, **dict.fromkeys(syntax.find_declared_names(definition.body, ast.Nonlocal))}
    cells = {name: frame.cells[name] for name in names if name in frame.cells and name not in definition.global_names}
    function: Any = Closure(definition, frame.namespace, cells)
    function.defaults = tuple(frame.evaluate_expression(default) for default in node.args.defaults)
    keyword_defaults = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    function.keyword_defaults = {
        x.arg: frame.evaluate_expression(default) for x, default in keyword_defaults if default
    }
    for decorator in reversed(decorators):
        function = frame.stage_call(decorator, [function], {})
    return function


def execute_import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    """Import at build time. A module is loaded only once, so the run would find it loaded anyway."""
    assert frame.namespace.source
    imported: dict[str, Any] = {}
    package = {key: frame.namespace.source.value.get(key) for key in ("__name__", "__package__")}
    exec(compile(ast.Module([node], []), frame.source_file.filename, "exec"), package, imported)
    for name, item in imported.items():
        frame.store_variable(name, frame.session.importer.import_object(item, name))


def define_class(frame: Frame, node: ast.ClassDef) -> type:
    """Create a class at build time, if that has no effects and depends only on constants."""
    session = frame.session
    if frame.definition is not None:
        raise Unstageable(f"it defines the class {node.name} inside a function", needs_whole_function=True)
    assert frame.namespace.source
    key, namespace = session.make_key(type), frame.namespace.source.value
    substitution = _ConstantSubstitution(frame)
    tree = ast.fix_missing_locations(ast.Module([substitution.visit(syntax.copy_tree(node))], []))
    if key not in session.decisions.classes:
        defined: dict[str, Any] = {}
        namespace.update(substitution.constants)
        try:
            exec(compile(tree, frame.source_file.filename, "exec", dont_inherit=True), namespace, defined)
        finally:
            for name in substitution.constants:
                del namespace[name]
        session.decisions.classes[key] = defined[node.name]
    return session.decisions.classes[key]


class _ConstantSubstitution(ast.NodeTransformer):
    """Replaces the global names that a class statement evaluates itself by names for their staged values."""

    _serials = itertools.count()

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._own_names: set[str] = set()
        self.constants: dict[str, Any] = {}

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        allowed = (ast.FunctionDef, ast.Assign, ast.AnnAssign, ast.Pass, ast.Expr)
        if node.keywords or not all(isinstance(statement, allowed) for statement in node.body):
            raise Unstageable(
                f"the class {node.name} has keywords, or statements other than definitions and assignments"
            )
        node.decorator_list, node.bases = (list(map(self.visit, nodes)) for nodes in (node.decorator_list, node.bases))
        for statement in node.body:
            self.visit(statement)
            if not (isinstance(statement, ast.AnnAssign) and statement.value is None):
                self._own_names.update(syntax.find_assigned_names([statement]))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        self.visit(node.args)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = list(map(self.visit, node.decorator_list))
            node.returns = node.returns and self.visit(node.returns)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        raise Unstageable(f"the class body has a comprehension over `{ast.unparse(node.iter)}`")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        root: ast.expr = node
        while isinstance(root, ast.Attribute):
            root = root.value
        is_global = isinstance(root, ast.Name) and root.id not in self._own_names
        return (
            self._substitute_constant(node)
            if is_global and isinstance(node.ctx, ast.Load)
            else self.generic_visit(node)
        )

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return (
            self._substitute_constant(node)
            if isinstance(node.ctx, ast.Load) and node.id not in self._own_names
            else node
        )

    def _substitute_constant(self, node: ast.expr) -> ast.Name:
        session = self._frame.session
        value = to_static(session, self._frame.evaluate_expression(node))
        module = get_function_module(value)
        if isinstance(value, type):
            has_hooks = any("__init_subclass__" in vars(x) for x in value.__mro__ if is_user_class(x))
            has_no_effects = not has_hooks and type(value).__module__ in ("builtins", "abc", "enum", "typing")
        elif callable(value):
            is_helper = module.partition(".")[0] in _CLASS_HELPER_MODULES and "random" not in module
            has_no_effects = (
                is_helper and value not in (print, open, input)
            ) or value is session.options.staged_decorator
        else:
            is_constant_tuple = isinstance(value, tuple) and all(map(is_constant, value))
            has_no_effects = is_constant(value) or is_constant_tuple or module == "typing"
        if not has_no_effects:
            raise Unstageable(f"its class body uses `{ast.unparse(node)}`, which cannot be evaluated at build time")
        name = f"_netbuilder_constant_{next(self._serials)}"
        self.constants[name] = value
        return ast.copy_location(ast.Name(name, ast.Load()), node)
