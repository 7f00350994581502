"""`to_string`: a listing of a program's steps and nets, without control-flow recovery."""

import contextlib
import functools
import itertools
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from netbuilder import proto
from netbuilder.core import Net
from netbuilder.errors import translate_recursion_error
from netbuilder.extend.building import tensors
from netbuilder.extend.program_ir import Origin, is_loop_step

from .outline import NetOutline, Op, OutlinePart, StepOutline, build_outline, iter_operators

VisitorT = TypeVar("VisitorT", bound=Callable[..., None])
_MAX_STRING_LENGTH = 64
_MAX_LIST_LENGTH = 32
_INDENTATION = "    "


@translate_recursion_error()
def to_string(obj: Any, **kwargs: Any) -> str:
    """Return a listing of an operator, net, step, plan, builder, task, task group or job. `kwargs` go to `Printer`."""
    printer = Printer(**kwargs)
    printer(obj)
    return str(printer)


def debug_net(net: Net) -> Net:
    """Return a copy of `net` that prints each operator before it runs."""
    copy = Net(net.Proto())
    copy.copy_metadata_from(net)
    del copy.Proto().op[:]
    for op in net.Proto().op:
        copy.LogInfo(to_string(op))
        copy.append([op])
    return copy


@functools.singledispatch
def _print_object(obj: Any, printer: "Printer") -> None:
    if obj is None:
        return
    parts = build_outline(obj).parts
    if isinstance(obj, proto.OperatorDef):
        for op in itertools.islice(iter_operators(*parts), 1):  # the others are in its nested nets
            printer.print_operator(op, net_variable=None)
    else:
        for part in parts:
            printer.print_outline(part)


class Printer:
    """Accumulates the listings of the programs with which it is called. `str(printer)` returns the text.

    With `c2_syntax`, an operator is printed as `n.FC(['x', 'w', 'b'], ['y'])`, and otherwise as `y = FC(x, w, b)`.
    `factor_prefixes` implies the second form, and shortens `m/p, m/q` to `m/[p, q]`.
    """

    def __init__(self, factor_prefixes: bool = False, c2_syntax: bool = True) -> None:
        self.factor_prefixes = factor_prefixes
        self.c2_syntax = c2_syntax and not factor_prefixes
        self.lines: list[str] = []
        self.origins: dict[int, Origin] = {}  # for each index of a line with an operator, that operator
        self._depth = 0

    @staticmethod
    def register(object_type: type) -> Callable[[VisitorT], VisitorT]:
        """Return a decorator that registers a function `(printer, obj)` for printing instances of `object_type`."""

        def register_visitor(visitor: VisitorT) -> VisitorT:
            _print_object.register(object_type, lambda obj, printer: visitor(printer, obj))
            return visitor

        return register_visitor

    def __call__(self, obj: Any) -> None:
        _print_object(obj, self)

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def add(self, text: str) -> None:
        """Append one line at the current indentation."""
        self.lines.append(_INDENTATION * self._depth + escape_unprintable(text))

    @contextlib.contextmanager
    def context(self, header: str | None) -> Iterator[None]:
        """Indent the lines of the block under `with <header>:`. Without `header`, this has no effect."""
        if not header:
            yield
            return
        self.add(f"with {header}:")
        line_count = len(self.lines)
        self._depth += 1
        yield
        if len(self.lines) == line_count:
            self.add("pass")
        self._depth -= 1

    def print_outline(self, part: OutlinePart) -> None:
        if isinstance(part, StepOutline):
            self._print_step(part)
            return
        name = part.proto.name
        variable = _to_identifier(name) if self.c2_syntax else None
        self.add(f"{variable} = core.Net({name!r})" if variable else f"# net: {name}")
        for op in part.ops:
            self.print_operator(op, variable)

    def print_operator(self, op: Op, net_variable: str | None) -> None:
        """Print `op` as a method call on `net_variable`, or without that as an assignment."""
        keywords = [f"{name}={_format_value(value)}" for name, value in op.arguments.items() if name not in op.nets]
        option = op.proto.device_option
        if option.device_type or option.device_id or option.node_name:
            fields = f"{option.device_type}, {option.device_id}, {option.node_name!r}"
            keywords.append(f"device_option=DeviceOption({fields})")
        self.origins[len(self.lines)] = op.origin
        if net_variable:
            arguments = [repr(list(op.inputs)), repr(list(op.outputs)), *keywords]
            self.add(f"{net_variable}.{op.type}({', '.join(arguments)})")
        else:
            arguments = [self._format_blobs(op.inputs), *keywords]
            call = f"{op.type}({', '.join(filter(None, arguments))})"
            self.add(f"{self._format_blobs(op.outputs)} = {call}" if op.outputs else call)
        for name, net in op.nets.items():
            with self.context(f"arg: {name}"):
                self.print_outline(net)

    def _format_blobs(self, names: Sequence[str]) -> str:
        if self.factor_prefixes and len(set(names)) > 1:
            prefix = _find_common_scope(names)
            if prefix and prefix not in names:
                return f"{prefix}[{', '.join(name.removeprefix(prefix) for name in names)}]"
        return ", ".join(names)

    def _print_step(self, step: StepOutline) -> None:
        with self.context(step.heading), self.context(_format_loop_header(step)):
            if step.report_net:
                with self.context(f"report_net({step.proto.report_interval})"):
                    self.print_outline(step.report_net)
            if step.is_parallel:
                self._print_parallel_children(step)
            else:
                for child in step.children:
                    self._print_child(child, is_named=False)
                    self._print_stop_test(step)
                self._print_reporters(step)

    def _print_parallel_children(self, step: StepOutline) -> None:
        header = f"parallel(num_instances={step.instance_count})" if step.instance_count > 1 else "parallel()"
        with self.context(header):
            for child in step.children:
                self._print_child(child, is_named=len(step.children) > 1)
            self._print_reporters(step)
        self._print_stop_test(step)

    def _print_child(self, child: OutlinePart, is_named: bool) -> None:
        if _starts_with_heading(child):
            header = None
        elif isinstance(child, StepOutline) and child.proto.create_workspace:
            header = f"workspace({child.proto.name})"
        else:
            header = f"step({child.proto.name})" if is_named else None
        with self.context(header):
            self.print_outline(child)

    def _print_stop_test(self, step: StepOutline) -> None:
        if step.stop_blob is not None:
            self.add(f"yield stop_if({step.stop_blob})")

    def _print_reporters(self, step: StepOutline) -> None:
        for reporter in step.reporters:
            with self.context(f"reporter({reporter.proto.name}, interval_ms={reporter.proto.run_every_ms})"):
                self.print_outline(reporter)


def _to_identifier(name: str) -> str:
    identifier = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
    return f"{identifier}_" if keyword.iskeyword(name) else identifier


def _find_common_scope(names: Sequence[str]) -> str:
    """Return the longest common prefix of `names` that ends with `/`."""
    prefix = ""
    for components in zip(*(name.split("/")[:-1] for name in names), strict=False):
        if len(set(components)) > 1:
            break
        prefix += f"{components[0]}/"
    return prefix


def _starts_with_heading(part: OutlinePart) -> bool:
    """Return whether `part`, or a chain of single children from it, has a heading, which makes a header redundant."""
    if isinstance(part, NetOutline):
        return False
    return bool(part.heading) or (len(part.children) == 1 and _starts_with_heading(part.children[0]))


def _format_loop_header(step: StepOutline) -> str | None:
    if is_loop_step(step.proto):
        return "loop()" if step.stop_blob is not None else f"loop({step.proto.num_iter})"
    return "run_once()" if step.stop_blob is not None or step.report_net else None


def escape_unprintable(text: str) -> str:
    """Return `text` with escape sequences for line breaks and other unprintable characters."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _format_value(value: Any) -> str:
    """Return the value of an argument as text. Long strings and lists are truncated."""
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
        omitted_length = len(text) - _MAX_STRING_LENGTH
        suffix = f"...<+len={omitted_length}>" if omitted_length > 0 else ""
        return repr(text[:_MAX_STRING_LENGTH]) + suffix
    if isinstance(value, proto.TensorProto):
        value = tensors.decode_tensor(value)
    if isinstance(value, np.ndarray):
        elements = _format_items(value.flat[: _MAX_LIST_LENGTH + 1].tolist())
        return f"<{value.dtype}{list(value.shape)}: {elements}>" if value.ndim else elements
    if isinstance(value, tuple):
        return f"[{_format_items(value)}]"
    return f"<net {value.name}>" if isinstance(value, proto.NetDef) else repr(value)


def _format_items(items: Sequence[Any]) -> str:
    texts = list(map(_format_value, items[:_MAX_LIST_LENGTH]))
    if len(items) > _MAX_LIST_LENGTH:
        texts.append("...")
    return ", ".join(texts)
