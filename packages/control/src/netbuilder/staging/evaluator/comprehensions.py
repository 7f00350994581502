"""Comprehensions, as the generator functions that they stand for."""

import ast
from typing import Any

from netbuilder.errors import NetBuilderError

from .. import syntax
from ..closures import Closure, Definition
from ..errors import ConcretizationSignal, Unstageable, describe_failure
from ..overloads import prelude
from . import functions, host_statements
from .frame import Frame

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_ITERABLE = "_iterable_"


def evaluate_comprehension(frame: Frame, node: Comprehension) -> Any:
    session = frame.session
    if reason := session.decisions.host_nodes.get(node):
        if not host_statements.can_outline(frame, node):
            raise Unstageable(reason)
        frame.set_location(node)
        return host_statements.run_in_python(frame, node, reason)
    if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
        raise Unstageable(f"the comprehension `{ast.unparse(node)}` has an assignment expression")
    items = frame.evaluate_expression(node.generators[0].iter)
    definition = syntax.get_cached(node, "generator", lambda: _create_definition(frame, node))
    frame.set_location(node)
    generator = functions.inline_call(frame, Closure(definition, frame.namespace, frame.cells), [items], {})
    if isinstance(node, ast.GeneratorExp):
        return generator
    try:
        collect = prelude.collect_dict if isinstance(node, ast.DictComp) else prelude.collect_list
        result = functions.call_prelude(frame, collect, [generator], {})
        return frame.stage_call(set, [result], {}) if isinstance(node, ast.SetComp) else result
    except (Exception, ConcretizationSignal) as error:
        if isinstance(error, NetBuilderError):
            raise
        session.run_as_python(node, describe_failure(error))


def _create_definition(frame: Frame, node: Comprehension) -> Definition:
    item = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
    body: list[ast.stmt] = [ast.Expr(ast.Yield(item))]
    for generator in reversed(node.generators):
        for test in reversed(generator.ifs):
            body = [ast.If(test, body, [])]
        iterable = ast.Name(_ITERABLE, ast.Load()) if generator is node.generators[0] else generator.iter
        body = [ast.For(generator.target, iterable, body, [])]
    function: Any = ast.parse(f"def comprehension({_ITERABLE}): pass").body[0]
    function.body = body
    ast.fix_missing_locations(ast.copy_location(function, node))
    definition = Definition(function, frame.source_file, "<comprehension>")
    definition.is_internal = True
    return definition
