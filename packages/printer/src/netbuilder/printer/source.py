"""`to_source`: decompiles a program to the body of a `%%netbuilder` cell."""

import ast
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf import text_format

from netbuilder import proto
from netbuilder.errors import translate_recursion_error
from netbuilder.extend.building import get_argument_value, make_object_fill_operators
from netbuilder.extend.program_ir import Origin
from netbuilder.extend.values import to_host
from netbuilder.operators import Trait

from .control_flow import StructuredProgram, recover_control_flow
from .device_options import resolve_device_options
from .literals import make_argument_literal, make_assignment, make_call, make_literal, make_method_call, make_name
from .naming import TENSOR_LITERAL_TYPES, BlobNames, requires_proto_text
from .operator_calls import make_blob_lookup, make_operator_call
from .operator_properties import is_pure
from .outline import Op, build_outline
from .python_syntax import to_python_expression, to_python_statement
from .statements import Block, If, Jump, Range, Statement, Step, iter_reads, iter_writes, walk_statements

_MAX_INLINED_AST_NODES = 60
_IMPORTS_BY_NAME = {
    "base64": "import base64",
    "math": "import math",
    "np": "import numpy as np",
    "text_format": "from google.protobuf import text_format",
    "core": "from netbuilder import core",
    "proto": "from netbuilder import proto",
}


@translate_recursion_error()
def to_source(program: Any, arrays: bool = True) -> str:
    """Return the body of a `%%netbuilder` cell that rebuilds an equivalent program.

    If `arrays` is false, the source reads captured arrays from the workspace instead of containing their values.
    """
    outline = build_outline(program)
    captured = outline.captured if arrays else {}
    generator = _SourceGenerator(recover_control_flow(outline), captured, resolve_device_options(outline))
    module = generator.generate_module()
    used_names = {node.id.partition(".")[0] for node in ast.walk(module) if isinstance(node, ast.Name)}
    imports = "".join(f"{line}\n" for name, line in _IMPORTS_BY_NAME.items() if name in used_names)
    return f"{imports}\n{ast.unparse(module)}\n".lstrip()


class _DeferredExpression(NamedTuple):
    """The value of a temporary, which is inlined into its only use unless it has to be stored before that."""

    value: ast.expr
    read_blobs: frozenset[str]
    generate_store: Callable[[], list[ast.stmt]]


class _SourceGenerator:
    """Converts structured statements to a Python AST."""

    def __init__(
        self,
        program: StructuredProgram,
        captured: Mapping[str, Any],
        device_options: Mapping[Origin, proto.DeviceOption],
    ) -> None:
        self._program = program
        self._captured = captured
        self._device_options = device_options
        self._names = BlobNames(program, captured)
        self._read_counts = Counter(iter_reads(program.body))
        write_counts = Counter(iter_writes(program.body))
        anonymous_temporaries = program.temporaries & self._names.anonymous_blobs
        self._single_assignment_blobs = {blob for blob in anonymous_temporaries if write_counts[blob] == 1}

        ops = [statement for statement in walk_statements(program.body) if isinstance(statement, Op)]
        self._inlined_constants = {
            op.outputs[0]: to_python_expression(op, [])
            for op in ops
            if _is_scalar_literal(op) and op.outputs[0] in self._single_assignment_blobs
        }
        self._mutated_blobs = {op.outputs[0] for op in ops if _mutates_array(op)}
        self._preamble: list[ast.stmt] = []
        self._deferred: dict[str, _DeferredExpression] = {}

    def generate_module(self) -> ast.Module:
        bindings = [
            make_assignment([make_name(blob)], make_blob_lookup(blob)) for blob in self._names.live_in_variables
        ]
        initializers = []
        for blob, value in self._captured.items():
            if self._read_counts[blob]:
                initializers += self._generate_initializer(blob, to_host(value))
        body = self._generate_body(self._program.body)
        return ast.Module([*self._preamble, *initializers, *bindings, *body], [])

    def _generate_initializer(self, blob: str, value: Any) -> list[ast.stmt]:
        """Return the statements that set the captured `blob` to `value`."""
        fill_operators = make_object_fill_operators(blob, value)
        if not fill_operators:
            return self._generate_store(blob, make_literal(value))
        lines: list[ast.stmt] = []
        for op in fill_operators:
            keywords = {argument.name: make_argument_literal(get_argument_value(argument)) for argument in op.arg}
            output = self._names.get_string(blob) if op.output[0] == blob else op.output[0]
            call = make_call(f"ops.{op.type}", make_literal(list(op.input)), make_literal(output), keywords=keywords)
            lines.append(ast.Expr(call))
        if variable := self._names.get_variable(blob):
            lines.append(make_assignment([make_name(variable)], make_blob_lookup(self._names.get_string(blob))))
        return lines

    # Control flow

    def _generate_body(self, statements: Iterable[Statement]) -> list[ast.stmt]:
        lines = [line for statement in statements for line in self._generate_statement(statement)]
        lines += self._flush_deferred()
        return lines or [ast.Pass()]

    def _generate_statement(self, statement: Statement) -> list[ast.stmt]:
        match statement:
            case Op():
                return self._generate_operator(statement)
            case Jump():
                return [*self._flush_deferred(), ast.Continue() if statement.is_continue else ast.Break()]
            case If():
                return self._generate_if(statement)
            case Block(range=Range() as loop_range):
                return self._generate_for(statement, loop_range)
            case Block():
                return self._generate_while(statement)
            case Step():
                return self._generate_step(statement)

    def _generate_if(self, statement: If) -> list[ast.stmt]:
        test = _simplify_condition(self._load_blob(statement.condition))
        if statement.is_negated:
            test = _negate_condition(test)
        stores = self._flush_deferred()
        then_body = self._generate_body(statement.then_body)
        else_body = self._generate_body(statement.else_body) if statement.else_body else []
        return [*stores, ast.If(test, then_body, else_body)]

    def _generate_while(self, block: Block) -> list[ast.stmt]:
        stores = self._flush_deferred()
        body = self._generate_body(block.body)
        match body:
            case [ast.If(exit_test, [ast.Break()], []), *remaining_body] if block.is_loop:
                return [*stores, ast.While(_negate_condition(exit_test), remaining_body or [ast.Pass()], [])]
        if not block.is_loop and not isinstance(body[-1], ast.Break):
            body.append(ast.Break())
        return [*stores, ast.While(make_literal(True), body, [])]

    def _generate_for(self, block: Block, loop_range: Range) -> list[ast.stmt]:
        range_call = make_call("range", *self._generate_range_arguments(loop_range))
        target = loop_range.target
        variable = self._names.get_variable(target) if target else None
        prologue = []
        if variable is None:
            variable = self._names.generate_variable("i")
            if target:
                prologue = self._generate_store(target, make_name(variable))
        stores = self._flush_deferred()
        body = self._generate_body(block.body)
        else_body = self._generate_body(block.else_body) if block.else_body else []
        return [*stores, ast.For(make_name(variable), range_call, prologue + body, else_body, lineno=0)]

    def _generate_range_arguments(self, loop_range: Range) -> list[ast.expr]:
        start, stop, step = (
            self._load_blob(bound) if isinstance(bound, str) else make_literal(bound)
            for bound in (loop_range.start, loop_range.stop, loop_range.step)
        )
        if isinstance(loop_range.stop, str) and not loop_range.target:  # the count of `ops.loop` is a tensor
            stop = make_call("int", make_method_call(stop, "item"))
        if ast.unparse(step) != "1":
            return [start, stop, step]
        return [stop] if ast.unparse(start) == "0" else [start, stop]

    def _generate_step(self, step: Step) -> list[ast.stmt]:
        keywords = {name: make_literal(value) for name, value in step.options.items()}
        if stop_blob := step.options.get("should_stop_blob"):
            keywords["should_stop_blob"] = make_literal(self._names.get_string(stop_blob))
        item = ast.withitem(make_call("ops.step", make_literal(step.name), keywords=keywords))
        stores = self._flush_deferred()
        return [*stores, ast.With([item], self._generate_body(step.body), lineno=0)]

    # Operators

    def _generate_operator(self, op: Op) -> list[ast.stmt]:
        if requires_proto_text(op):
            return [*self._flush_deferred(), self._generate_parsed_operator(op)]
        if self._is_omitted(op):
            return []
        read_blobs = frozenset(op.inputs).union(
            *(self._deferred[blob].read_blobs for blob in op.inputs if blob in self._deferred)
        )
        inputs = list(map(self._load_blob, op.inputs))
        if self._can_defer(op):
            value = self._to_expression(op, inputs) or self._make_call(op, inputs)
            if sum(1 for _ in ast.walk(value)) <= _MAX_INLINED_AST_NODES:
                generate_store = functools.partial(self._generate_evaluation, op, inputs)
                self._deferred[op.outputs[0]] = _DeferredExpression(value, read_blobs, generate_store)
                return []
        has_known_writes = op.definition and op.definition.traceable
        stores = self._flush_deferred(op.writes if has_known_writes else None)
        return [*stores, *self._generate_evaluation(op, inputs)]

    def _is_omitted(self, op: Op) -> bool:
        """Return whether `op` is an inlined constant, or is one that staging the source generates again."""
        if op.type == "PyUnshared":
            return True
        if op.has_trait(Trait.UNSETS_OUTPUTS) and all(map(self._names.get_variable, op.outputs)):
            return True
        return bool(op.outputs) and op.outputs[0] in self._inlined_constants

    def _can_defer(self, op: Op) -> bool:
        if len(op.outputs) != 1 or not is_pure(op):
            return False
        return op.outputs[0] in self._single_assignment_blobs and self._read_counts[op.outputs[0]] == 1

    def _generate_evaluation(self, op: Op, inputs: Sequence[ast.expr]) -> list[ast.stmt]:
        """Return the statements that evaluate `op` and store its outputs."""
        if not self._needs_device_option(op) and (statement := to_python_statement(op, inputs)):
            return [statement]
        expression = self._to_expression(op, inputs)
        variables = list(map(self._names.get_variable, op.outputs))
        if expression and not self._may_create_alias(op, inputs) and (variables[0] or op.has_trait(Trait.LITERAL)):
            return self._generate_store(op.outputs[0], expression)
        if op.type == "PyAssign" and op.inputs[0] in self._captured and variables[0]:
            return self._generate_store(op.outputs[0], make_method_call(inputs[0], "copy"))
        if op.outputs and all(variables):
            targets = [make_name(str(variable)) for variable in variables]
            return [make_assignment(targets, self._make_call(op, inputs))]
        names = list(map(self._names.get_string, op.outputs))
        outputs = make_literal(names[0] if len(names) == 1 else names)
        return [ast.Expr(self._make_call(op, inputs, outputs))]

    def _needs_device_option(self, op: Op) -> bool:
        """Return whether `op` must be written as a call of `ops`, because Python syntax cannot express its device."""
        return bool(self._device_options[op.origin].device_type) and op.type not in TENSOR_LITERAL_TYPES

    def _to_expression(self, op: Op, inputs: Sequence[ast.expr]) -> ast.expr | None:
        return None if self._needs_device_option(op) else to_python_expression(op, inputs)

    def _make_call(self, op: Op, inputs: Sequence[ast.expr], outputs: ast.expr | None = None) -> ast.expr:
        return make_operator_call(op, inputs, outputs, self._device_options[op.origin])

    def _may_create_alias(self, op: Op, inputs: Sequence[ast.expr]) -> bool:
        """Return whether the Python form of `op` may be a view that the original program did not have.

        An in-place update would then be visible through a generated variable, and staging may reject that.
        """
        if not (inputs and self._mutated_blobs and op.has_trait(Trait.VIEW)):
            return False
        if op.type == "PyAssign" and not self._mutated_blobs.isdisjoint(op.inputs):
            return True
        variables = {node.id for node in ast.walk(inputs[0]) if isinstance(node, ast.Name)}
        return op.outputs[0] in self._names.anonymous_blobs or not variables.isdisjoint(self._names.generated_variables)

    def _generate_parsed_operator(self, op: Op) -> ast.stmt:
        """Return the statement that appends `op` to the net, and add the one that parses it to the preamble."""
        op_proto = proto.OperatorDef()
        op_proto.CopyFrom(op.proto)
        op_proto.input[:] = op.inputs  # inside a `Do` they are renamed
        op_proto.output[:] = op.outputs
        device_option = self._device_options[op.origin]
        if device_option.ListFields():
            op_proto.device_option.CopyFrom(device_option)
        variable = make_name(self._names.generate_variable("operator"))
        text = text_format.MessageToString(op_proto, as_one_line=True)
        parse_call = make_call("text_format.Parse", make_literal(text), make_call("proto.OperatorDef"))
        self._preamble.append(make_assignment([variable], parse_call))
        return ast.Expr(make_method_call(make_call("ops.net"), "append", ast.List([variable])))

    # Blobs

    def _load_blob(self, blob: str) -> ast.expr:
        if blob in self._deferred:
            return self._deferred.pop(blob).value
        if constant := self._inlined_constants.get(blob):
            return constant
        variable = self._names.get_variable(blob)
        return make_name(variable) if variable else make_blob_lookup(self._names.get_string(blob))

    def _generate_store(self, blob: str, value: ast.expr) -> list[ast.stmt]:
        if variable := self._names.get_variable(blob):
            return [make_assignment([make_name(variable)], value)]
        return [ast.Expr(make_call("ops.PyAssign", ast.List([value]), make_literal(self._names.get_string(blob))))]

    def _flush_deferred(self, overwritten_blobs: Sequence[str] | None = None) -> list[ast.stmt]:
        """Return the stores of all deferred expressions, or of those that read one of `overwritten_blobs`."""
        lines = []
        for blob, deferred in list(self._deferred.items()):
            if overwritten_blobs is None or not deferred.read_blobs.isdisjoint(overwritten_blobs):
                lines += self._deferred.pop(blob).generate_store()
        return lines


def _is_scalar_literal(op: Op) -> bool:
    return op.has_trait(Trait.LITERAL) and op.arguments.get("kind", b"array") != b"array"


def _mutates_array(op: Op) -> bool:
    return op.type == "PySetItem" or (op.has_trait(Trait.STAGED) and bool(op.arguments.get("array")))


def _simplify_condition(test: ast.expr) -> ast.expr:
    """Remove `bool(...)` and double negations from an expression whose truth value is tested."""
    match test:
        case ast.Call(ast.Name("bool"), [operand]) | ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), operand)):
            return _simplify_condition(operand)
        case ast.UnaryOp(ast.Not(), operand):
            return ast.UnaryOp(ast.Not(), _simplify_condition(operand))
    return test


def _negate_condition(test: ast.expr) -> ast.expr:
    return _simplify_condition(ast.UnaryOp(ast.Not(), test))
