"""The values of a loop nest at the current point of a function. Each is emitted where it is first needed."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

from netbuilder.extend.loops import Array, FrameWord, LoopNest
from netbuilder.extend.tensor_ir import Node, Primitive, primitives

from ..llvm.arithmetic import Arithmetic
from ..llvm.builder import Builder
from ..llvm.frame import compute_word_address
from ..llvm.function import RegionFunction
from ..llvm.values import Value, make_constant


class NestScope:
    """Maps values to registers. A value that is equal in all lanes is a scalar."""

    def __init__(self, function: RegionFunction, builder: Builder, nest: LoopNest) -> None:
        self.function = function
        self.builder = builder
        self.ops = Arithmetic(builder)
        self.nest = nest
        self.element_rules = function.element_rules
        self._registers = ChainMap[Node, Value]()
        self._pointers = ChainMap[Array, str]()

    @contextlib.contextmanager
    def enter_branch(self) -> Iterator[None]:
        """Forget what the block emits at its end, because that does not dominate the code after it."""
        self._registers = self._registers.new_child()
        self._pointers = self._pointers.new_child()
        yield
        self._registers = self._registers.parents
        self._pointers = self._pointers.parents

    def define(self, node: Node, value: Value) -> None:
        self._registers[node] = value

    def define_pointer(self, array: Array, pointer: str) -> None:
        self._pointers[array] = pointer

    def get_pointer(self, array: Array) -> str:
        if array not in self._pointers:
            self._pointers[array] = self.builder.load_pointer(compute_word_address(self.builder, array.offset))
        return self._pointers[array]

    def evaluate(self, node: Node) -> Value:
        pending = [node]
        while pending:
            current = pending[-1]
            missing = (
                [] if current in self._registers else [item for item in current.inputs if item not in self._registers]
            )
            if missing:
                pending += reversed(missing)
            elif pending.pop() not in self._registers:
                self._registers[current] = self._emit_value(current)
        return self._registers[node]

    def combine(self, combiner: Primitive, left: Value, right: Value) -> Value:
        return self.element_rules[combiner](self.ops, [left, right], left.dtype)

    def select_address(self, condition: Value, address: str) -> str:
        """Return `address`, or an address that is safe to read and write unless `condition` is true."""
        unused_address = self.builder.allocate_stack("i64")
        return self.builder.assign(f"select {condition}, ptr {address}, ptr {unused_address}")

    def _emit_value(self, node: Node) -> Value:
        builder = self.builder
        if node.primitive is primitives.CONSTANT:
            return make_constant(node.params.value, node.dtype)
        if node.inputs:
            operands = [self._registers[operand] for operand in node.inputs]
            return self.element_rules[node.primitive](self.ops, operands, node.dtype)
        source = self.nest.inputs[node]
        if isinstance(source, FrameWord):
            return self.function.read_word(source.offset, node.dtype)
        address = builder.compute_address(self.get_pointer(source.array), node.dtype, self.evaluate(source.offset).name)
        return builder.load(self.select_address(self.evaluate(source.is_in_bounds), address), node.dtype)


def find_boundary(roots: Sequence[Node], is_outside: Callable[[Node], bool]) -> list[Node]:
    """Return the values for which `is_outside` is true that `roots` use directly, apart from constants."""
    boundary = []
    pending = list(roots)
    visited = set()
    while pending:
        node = pending.pop()
        if node in visited or node.primitive is primitives.CONSTANT:
            continue
        visited.add(node)
        if is_outside(node):
            boundary.append(node)
        else:
            pending += node.inputs
    return sorted(boundary, key=lambda node: node.serial)
