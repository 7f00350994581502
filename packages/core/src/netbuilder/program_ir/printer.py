"""Text forms of the structured IR and of control-flow graphs, for debugging and for tests."""

import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from netbuilder import proto

from .cfg import Apply, ConditionalBranch, ControlFlowGraph, Fork, Instruction, LoopHeader
from .structured import Block, Branch, Break, Call, Loop, Node, Parallel

_INDENT = "    "


def format_nodes(nodes: Iterable[Node]) -> str:
    """Return `nodes` as indented pseudocode. A private blob appears as `name#number`."""
    return "\n".join(_iter_lines(nodes))


def format_cfg(cfg: ControlFlowGraph) -> str:
    """Return one line for each reachable instruction, with its pc, its targets and the slots that it frees."""
    lines = []
    for pc in cfg.list_reachable_pcs():
        instruction = cfg.instructions[pc]
        lines.append(f"{pc}: {_format_instruction(cfg, instruction)} -> {_format_edges(cfg, instruction)}")
        if isinstance(instruction, Fork):
            children = [("thread:", thread) for thread in instruction.threads]
            children += [(f"every {seconds:g} s:", reporter) for reporter, seconds in instruction.reporters]
            for heading, child in children:
                lines += _indent_lines([heading, *_indent_lines(format_cfg(child).splitlines())])
    return "\n".join(lines)


def format_call(call: Call) -> str:
    operands = [_format_blob(blob) for blob in call.inputs]
    operands += [f"{name}={_format_argument(value)}" for name, value in call.arguments.items()]
    if call.stream:
        operands.append(f"stream={_format_blob(call.stream)}")
    expression = f"{call.operator.name}({', '.join(operands)})"
    return f"{_format_blobs(call.outputs)} = {expression}" if call.outputs else expression


def _iter_lines(nodes: Iterable[Node]) -> Iterator[str]:
    for node in nodes:
        match node:
            case Call():
                yield format_call(node)
            case Break():
                yield "break"
            case Block():
                yield from _format_suite(f"block {node.name!r}:", node.body)
            case Loop():
                bound = "" if node.iteration_count is None else f" {node.iteration_count} times"
                yield from _format_suite(f"loop {node.name!r}{bound}:", node.body)
            case Branch():
                yield from _format_suite(f"if {_format_blob(node.condition)}:", node.then)
                if node.otherwise:
                    yield from _format_suite("else:", node.otherwise)
            case Parallel():
                yield "parallel:"
                for thread in node.threads:
                    yield from _indent_lines(_format_suite("thread:", [thread]))
                for reporter, seconds in node.reporters:
                    yield from _indent_lines(_format_suite(f"every {seconds:g} s:", [reporter]))


def _format_suite(heading: str, body: Iterable[Node]) -> list[str]:
    lines = list(_iter_lines(body)) or ["pass"]
    return [heading, *_indent_lines(lines)]


def _indent_lines(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def _format_instruction(cfg: ControlFlowGraph, instruction: Instruction) -> str:
    if isinstance(instruction, Apply):
        return format_call(instruction.call)
    if isinstance(instruction, ConditionalBranch):
        return f"branch {_format_blob(cfg.blob_names[instruction.reads[0]])}"
    if isinstance(instruction, LoopHeader):
        return "loop header"
    return "fork" if isinstance(instruction, Fork) else "jump"


def _format_edges(cfg: ControlFlowGraph, instruction: Instruction) -> str:
    edges = []
    for outcome, target in enumerate(instruction.targets):
        edge = "exit" if target == len(cfg.instructions) else str(target)
        if isinstance(instruction, ConditionalBranch):
            edge = f"{bool(outcome)}: {edge}"
        if freed_slots := instruction.freed_slots[outcome]:
            edge += f" (free {_format_blobs(cfg.blob_names[slot] for slot in sorted(freed_slots))})"
        edges.append(edge)
    return ", ".join(edges)


def _format_argument(value: Any) -> str:
    if isinstance(value, proto.NetDef):
        return f"<net {value.name!r}>"
    if isinstance(value, np.ndarray):
        return repr(value.item()) if value.ndim == 0 else f"{value.dtype}{list(value.shape)}"
    return reprlib.repr(value)


def _format_blobs(blobs: Iterable[str]) -> str:
    return ", ".join(map(_format_blob, blobs))


def _format_blob(blob: str) -> str:
    return blob.replace("\0", "#")
