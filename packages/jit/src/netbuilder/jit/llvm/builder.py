"""The builder for the text of one LLVM function."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from netbuilder.extend.tensor_ir import DType

from .values import Int, Value, format_type

_PREFETCH_DISTANCE = 16  # iterations
_MAX_PREFETCH_BYTES = 512
_CACHE_LINE_BYTES = 64


class Builder:
    def __init__(self) -> None:
        self.prologue: list[str] = []  # the entry block
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}  # an ordered set
        self._name_counter = itertools.count()

    def create_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._name_counter)}"

    def emit(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def assign(self, instruction: str) -> str:
        """Emit `instruction`, and return the register that holds its result."""
        name = self.create_name("%v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def call(self, result_type: str, function: str, *operands: object) -> str:
        """Declare and call the external `function`. Each operand prints as its type and its name."""
        types = [operand.type if isinstance(operand, Value) else str(operand).partition(" ")[0] for operand in operands]
        self.declarations[f"declare {result_type} @{function}({', '.join(types)})"] = None
        instruction = f"call {result_type} @{function}({', '.join(map(str, operands))})"
        if result_type != "void":
            return self.assign(instruction)
        self.emit(instruction)
        return ""

    @contextlib.contextmanager
    def emit_in_prologue(self) -> Iterator[None]:
        body = self.lines
        self.lines = self.prologue
        yield
        self.lines = body

    # Control flow

    def emit_label(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def branch(self, condition: str, true_label: str, false_label: str, is_likely: bool = False) -> None:
        weights = ", !prof !0" if is_likely else ""
        self.emit(f"br i1 {condition}, label %{true_label}, label %{false_label}{weights}")

    def jump_unless(self, condition: str, label: str) -> None:
        """Jump to `label` in the unlikely case that `condition` is false."""
        next_label = self.create_name("ok")
        self.branch(condition, next_label, label, is_likely=True)
        self.emit_label(next_label)

    @contextlib.contextmanager
    def emit_if(self, condition: str) -> Iterator[None]:
        body_label = self.create_name("then")
        end_label = self.create_name("end.if")
        self.branch(condition, body_label, end_label)
        self.emit_label(body_label)
        yield
        self.jump(end_label)
        self.emit_label(end_label)

    # Memory

    def allocate_stack(self, type_text: str) -> str:
        name = self.create_name("%s")
        self.prologue.append(f"  {name} = alloca {type_text}")
        return name

    def create_variable(self, initial: Value) -> "Variable":
        variable = Variable(self, self.allocate_stack(initial.type), initial)
        variable.store(initial)
        return variable

    def compute_address(self, pointer: str, dtype: DType, offset: Int) -> str:
        if offset == 0:
            return pointer
        return self.assign(f"getelementptr {format_type(dtype, in_memory=True)}, ptr {pointer}, i64 {offset}")

    def load(self, address: str, dtype: DType, lanes: int = 1) -> Value:
        memory_type = format_type(dtype, lanes, in_memory=True)
        name = self.assign(f"load {memory_type}, ptr {address}, align 1")
        if dtype.kind == "b":
            name = self.assign(f"icmp ne {memory_type} {name}, zeroinitializer")
        return Value(name, dtype, lanes)

    def load_pointer(self, address: str) -> str:
        return self.assign(f"load ptr, ptr {address}")

    def store(self, value: Value, address: str) -> None:
        memory_type = format_type(value.dtype, value.lanes, in_memory=True)
        name = self.assign(f"zext {value} to {memory_type}") if value.dtype.kind == "b" else value.name
        self.emit(f"store {memory_type} {name}, ptr {address}, align 1")

    def copy_bytes(self, destination: str, source: str, byte_count: Int) -> None:
        operands = [f"ptr {destination}", f"ptr {source}", f"i64 {byte_count}", "i1 false"]
        self.call("void", "llvm.memcpy.p0.p0.i64", *operands)

    def compute_prefetch_index(self, index: Int, length: Int) -> Int:
        """Return the iteration whose data to prefetch in iteration `index` of `length`."""
        return self.minimum(self.add(index, _PREFETCH_DISTANCE), self.add(length, -1))

    def prefetch(self, address: str, byte_count: int, cache_level: int = 1) -> None:
        """Prefetch the first cache lines of `byte_count` bytes."""
        for offset in range(0, min(byte_count, _MAX_PREFETCH_BYTES), _CACHE_LINE_BYTES):
            line_address = self.assign(f"getelementptr i8, ptr {address}, i64 {offset}")
            self.call("void", "llvm.prefetch.p0", f"ptr {line_address}", "i32 0", f"i32 {4 - cache_level}", "i32 1")

    # Vectors

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.is_register:
            return Value(f"splat ({value})", value.dtype, lanes)
        vector = self.insert_lane(Value("poison", value.dtype, lanes), value, 0)
        return self.shuffle(vector, vector, [0] * lanes)

    def shuffle(self, first: Value, second: Value, mask: Sequence[int]) -> Value:
        if len(mask) == 1:
            return self.extract_lane(first, mask[0])
        mask_text = ", ".join(f"i32 {lane}" for lane in mask)
        name = self.assign(f"shufflevector {first}, {second}, <{len(mask)} x i32> <{mask_text}>")
        return Value(name, first.dtype, len(mask))

    def extract_lane(self, vector: Value, lane: int) -> Value:
        if vector.lanes == 1:
            return vector
        return Value(self.assign(f"extractelement {vector}, i32 {lane}"), vector.dtype)

    def insert_lane(self, vector: Value, element: Value, lane: int) -> Value:
        return vector._replace(name=self.assign(f"insertelement {vector}, {element}, i32 {lane}"))

    def repeat_lanes(self, value: Value, lanes: int) -> Value:
        """Return a vector of `lanes` elements that repeats those of `value`."""
        if value.lanes in (1, lanes):
            return self.splat(value, lanes)
        return self.shuffle(value, value, [lane % value.lanes for lane in range(lanes)])

    def transpose_vectors(self, rows: Sequence[Value]) -> list[Value]:
        """Return the columns of a square matrix of vectors, whose size is a power of two."""
        size = len(rows)
        result = list(rows)
        for power in range(size.bit_length() - 1):
            bit = 1 << power
            low_mask = [size + lane - bit if lane & bit else lane for lane in range(size)]
            high_mask = [lane + bit for lane in low_mask]
            for row in range(size):
                if not row & bit:
                    pair = result[row], result[row + bit]
                    result[row] = self.shuffle(*pair, low_mask)
                    result[row + bit] = self.shuffle(*pair, high_mask)
        return result

    # Index arithmetic, with constant folding

    def add(self, left: Int, right: Int) -> Int:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if right == 0:
            return left
        if left == 0:
            return right
        return self.assign(f"add nsw i64 {left}, {right}")

    def subtract(self, left: Int, right: Int) -> Int:
        return self.add(left, self.multiply(right, -1))

    def multiply(self, *factors: Int) -> Int:
        product: Int = 1
        for factor in factors:
            if isinstance(product, int) and isinstance(factor, int):
                product *= factor
            elif 0 in (product, factor):
                product = 0
            elif product == 1:
                product = factor
            elif factor != 1:
                product = self.assign(f"mul nsw i64 {product}, {factor}")
        return product

    def divide(self, dividend: Int, divisor: Int) -> Int:
        if isinstance(dividend, int) and isinstance(divisor, int):
            return dividend // divisor
        return dividend if divisor == 1 else self.assign(f"udiv i64 {dividend}, {divisor}")

    def minimum(self, left: Int, right: Int) -> Int:
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right)
        return self.call_integer_intrinsic("smin", left, right)

    def call_integer_intrinsic(self, name: str, left: Int, right: Int) -> str:
        return self.call("i64", f"llvm.{name}.i64", f"i64 {left}", f"i64 {right}")

    def round_down(self, size: Int, multiple: int) -> Int:
        if isinstance(size, int):
            return size - size % multiple
        if multiple == 1:
            return size
        remainder = self.assign(f"urem i64 {size}, {multiple}")
        return self.assign(f"sub i64 {size}, {remainder}")


class Variable:
    """A stack slot, which LLVM promotes to a register."""

    def __init__(self, builder: Builder, address: str, prototype: Value) -> None:
        self._builder = builder
        self._address = address
        self._prototype = prototype

    def load(self) -> Value:
        name = self._builder.assign(f"load {self._prototype.type}, ptr {self._address}")
        return self._prototype._replace(name=name)

    def store(self, value: Value) -> None:
        self._builder.emit(f"store {value}, ptr {self._address}")
