"""Descriptions of operators and temporaries as expressions in the user's variables, such as `np.log(x - i)`."""

import re
from collections import defaultdict
from collections.abc import Collection

from netbuilder.operators import Trait
from netbuilder.printer import Op, Outline

from .tensors import format_preview

_MAX_DEPTH = 3
_MAX_OPERAND_COUNT = 4
_UNARY_SYMBOLS = {"neg": "-", "pos": "+", "invert": "~", "not": "not "}
_BINARY_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}
# These implement a statement, and correspond to no expression in it.
_STATEMENT_TRAITS = Trait.LOOP_COUNTER | Trait.UNSETS_OUTPUTS | Trait.LITERAL
_STATEMENT_TYPES = ("PyRangeLength", "PyRangeItem", "PyTruth", "OptimizerState", "PyGradientSeed")


class ExpressionFormatter:
    def __init__(self, operators: Collection[Op], outline: Outline) -> None:
        self._outline = outline
        self._temporaries = outline.temporaries
        self._writers: dict[str, list[Op]] = defaultdict(list)
        for op in operators:
            for name in op.outputs:
                self._writers[name].append(op)

    def format_operator(self, op: Op) -> str:
        """Return the expression that `op` evaluates, or an empty string if the source has none."""
        if op.has_trait(_STATEMENT_TRAITS) or op.type in _STATEMENT_TYPES:
            return ""
        return self._format_call(op, _MAX_DEPTH)

    def label_inputs(self, op: Op) -> dict[str, str]:
        """Return a distinct label for each input blob of `op` that is not a literal."""
        labels: dict[str, str] = {}
        for name in dict.fromkeys(op.inputs if self.format_operator(op) else ()):
            writer = self._find_writer(name)
            if writer and writer.has_trait(Trait.LITERAL):
                continue
            label = self._format_blob(name, _MAX_DEPTH - 1)
            is_taken = label in labels.values() or (label != name and label in self._writers)
            labels[name] = f"{label} (input {op.inputs.index(name)})" if is_taken else label
        return labels

    def _find_writer(self, name: str) -> Op | None:
        """Return the operator that writes `name`, if that is a temporary with one writer."""
        writers = self._writers.get(name, ())
        return writers[0] if name in self._temporaries and len(writers) == 1 else None

    def _format_blob(self, name: str, depth: int, is_nested: bool = False) -> str:
        if name not in self._temporaries:
            return self._outline.get_blob_label(name)
        writer = self._find_writer(name)
        if writer and writer.has_trait(Trait.LITERAL):
            return format_preview(writer.arguments.get("value")) or "…"
        if any(op.proto.is_gradient_op for op in self._writers.get(name, ())):
            return "gradient"
        if writer is None:  # a local variable is stored as `<program>/<variable>_<number>`
            is_counter = any(op.has_trait(Trait.LOOP_COUNTER) for op in self._writers.get(name, ()))
            return "index" if is_counter else re.sub(r"^.*/|_\d+$", "", name)
        if writer.type == "PyRangeItem":
            return "index"
        if not depth:
            return "…"
        text = self._format_call(writer, depth)
        return f"({text})" if is_nested and _get_binary_symbol(writer) else text

    def _format_call(self, op: Op, depth: int) -> str:
        if op.proto.is_gradient_op and op.has_trait(Trait.STAGED):
            return "the gradient"
        symbol = _get_binary_symbol(op)
        is_operator = bool(symbol) or op.title in _UNARY_SYMBOLS or op.type == "PyIndex"
        operands = [self._format_blob(name, depth - 1, is_operator) for name in op.inputs[:_MAX_OPERAND_COUNT]]
        if symbol:
            return f"{operands[0]} {symbol} {operands[1]}"
        if op.title in _UNARY_SYMBOLS:
            return _UNARY_SYMBOLS[op.title] + operands[0]
        if op.type == "PyIndex":
            indices = iter(operands[1:])
            key = re.sub("_", lambda _: next(indices, "…"), op.arguments["key"].decode())
            return f"{operands[0]}[{key}]"
        if op.has_trait(Trait.BINDING) and len(operands) == 1:
            return operands[0]
        if len(op.inputs) > _MAX_OPERAND_COUNT:
            operands.append("…")
        return f"{op.title}({', '.join(operands)})"


def _get_binary_symbol(op: Op) -> str:
    """Return the symbol of a binary operator of Python, such as `+` or `+=`, or else an empty string."""
    if op.type not in ("PyOperator", "PyUpdate") or len(op.inputs) < 2:
        return ""
    symbol = _BINARY_SYMBOLS.get(op.title.rstrip("_="), "")
    return f"{symbol}=" if symbol and op.type == "PyUpdate" else symbol
