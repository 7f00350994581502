"""LLVM types, operands and constants."""

import re
import struct
from typing import Any, NamedTuple, TypeAlias

from netbuilder.extend.tensor_ir import INT64, DType

Int: TypeAlias = int | str  # an i64: a constant, or the name of a register


def format_type(dtype: DType, lanes: int = 1, in_memory: bool = False) -> str:
    """Return the LLVM type of `lanes` elements. A bool is an i1 in a register, and an i8 `in_memory`."""
    if dtype.kind == "f":
        element_type = "float" if dtype.itemsize == 4 else "double"
    elif dtype.kind == "b" and not in_memory:
        element_type = "i1"
    else:
        element_type = f"i{8 * dtype.itemsize}"
    return element_type if lanes == 1 else f"<{lanes} x {element_type}>"


class Value(NamedTuple):
    """A scalar, or a vector of `lanes` elements. It prints as an operand, with its type."""

    name: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return format_type(self.dtype, self.lanes)

    @property
    def intrinsic_suffix(self) -> str:
        """The type as it appears in the name of an intrinsic."""
        kind = "f" if self.dtype.kind == "f" else "i"
        element_type = f"{kind}{8 * self.dtype.itemsize}"
        return element_type if self.lanes == 1 else f"v{self.lanes}{element_type}"

    @property
    def is_register(self) -> bool:
        return self.name.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def make_constant(number: Any, dtype: DType, lanes: int = 1) -> Value:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", float(dtype.type(number))).hex().upper()
    elif dtype.kind == "b":
        text = "true" if number else "false"
    else:
        sign_bit = 1 << (8 * dtype.itemsize - 1)
        text = str((int(number) + sign_bit) % (2 * sign_bit) - sign_bit)
    if lanes > 1:
        text = f"splat ({format_type(dtype)} {text})"
    return Value(text, dtype, lanes)


def parse_float_constant(value: Value) -> float | None:
    """Return the number in each lane of `value`, if `make_constant` made it."""
    match = re.search(r"0x([0-9A-F]{16})", value.name)
    return float(struct.unpack(">d", bytes.fromhex(match[1]))[0]) if match else None


def to_value(integer: Int) -> Value:
    return Value(str(integer), INT64)
