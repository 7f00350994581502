"""The builder for the body of a CUDA function."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from netbuilder.extend.tensor_ir import DType, Node, Primitive, Shape, primitives

from .syntax import Int, add, format_literal, format_type, multiply, select_counter_type

THREADS_PER_BLOCK = 256
# In a device function, the number of the current thread and the number of threads.
THREAD_NUMBER = f"block * {THREADS_PER_BLOCK} + threadIdx.x"
THREAD_COUNT = f"blocks * {THREADS_PER_BLOCK}"

Point: TypeAlias = tuple[Int, ...]  # an index for each axis
# Formats an elementwise primitive, given its operands, the dtype of the last one and that of its result.
ElementRule: TypeAlias = Callable[[Sequence[str], DType, DType], str]


class Source:
    """The body of a function, and its parameters, which are expressions on the frame `f`.

    `addresses` has the address of each realized node, including scalars. A source that will be placed inside `outer`
    uses other variable names than that one.
    """

    def __init__(
        self,
        addresses: Mapping[Node, str],
        element_rules: Mapping[Primitive, ElementRule],
        outer: "Source | None" = None,
    ) -> None:
        self.addresses = addresses
        self.element_rules = element_rules
        self.lines: list[str] = []
        self.parameters: dict[str, str] = {}  # the declaration for each argument
        self.accessed_addresses: set[str] = set()
        self.local_scalars: dict[Node, str] = {}  # those that it has computed itself
        self._name_counter: Iterator[int] = outer._name_counter if outer else itertools.count()
        self._known_offsets: dict[tuple[Shape, Point], str] = {}  # those that are in scope
        self._deferred_stores: list[str] | None = None
        self._indent_level = 1

    def format_compound_statement(self) -> list[str]:
        """Return the source for use inside another function, with its parameters as local variables."""
        declarations = [f"  {declaration} = {argument};" for argument, declaration in self.parameters.items()]
        return ["{", *declarations, *self.lines, "}"]

    # Statements

    def emit(self, *lines: str) -> None:
        self.lines += ["  " * self._indent_level + line for line in lines]

    def declare(self, initializer: Int, type_text: str = "const i64") -> str:
        """Emit a variable, and return its name."""
        name = self._create_name()
        self.emit(f"{type_text} {name} = {initializer};")
        return name

    def emit_store(self, element: str, value: str) -> None:
        if self._deferred_stores is None:
            self.emit(f"{element} = {value};")
        else:
            self._deferred_stores.append(f"{element} = {value};")

    @contextlib.contextmanager
    def emit_braces(self, header: str, suffix: str = "") -> Iterator[None]:
        self.emit(f"{header} {{")
        outer_offsets = dict(self._known_offsets)
        self._indent_level += 1
        yield
        self._indent_level -= 1
        self._known_offsets = outer_offsets
        self.emit("}" + suffix)

    @contextlib.contextmanager
    def emit_loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[str]:
        name = self._create_name()
        with self.emit_braces(f"for ({select_counter_type(stop)} {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield name

    def emit_grid_stride_loop(self, count: Int) -> contextlib.AbstractContextManager[str]:
        return self.emit_loop(THREAD_NUMBER, count, THREAD_COUNT)

    def emit_unrolled_loop(
        self, start: Int, stop: Int, step: Int, emit_body: Callable[[str], None], unroll_factor: int
    ) -> None:
        """Emit a loop of independent iterations. Unrolled ones load before any stores, so latencies overlap."""
        if unroll_factor > 1:
            start = self.declare(start, select_counter_type(stop))
            condition = f"{start} + {unroll_factor - 1} * {step} < {stop}"
            with self.emit_braces(f"for (; {condition}; {start} += {unroll_factor} * {step})"):
                self._deferred_stores = stores = list[str]()
                for offset in range(unroll_factor):
                    emit_body(self.declare(f"{start} + {offset} * {step}", "const auto"))
                self._deferred_stores = None
                self.emit(*stores)
        with self.emit_loop(start, stop, step) as index:
            emit_body(index)

    # Values of the frame

    def get_pointer(self, address: str, dtype: DType) -> str:
        type_text = format_type(dtype)
        return self._add_parameter(f"{type_text}* const", f"({type_text}*)({address})", address)

    def get_scalar(self, node: Node) -> str:
        if node in self.local_scalars:
            return self.local_scalars[node]
        if node.primitive is primitives.CONSTANT:
            return f"({format_literal(node.params.value, node.dtype)})"
        type_text = format_type(node.dtype)
        address = self.addresses[node]
        return self._add_parameter(f"const {type_text}", f"*({type_text}*)({address})", address)

    def get_sizes(self, shape: Shape) -> list[Int]:
        return [dim if isinstance(dim, int) else self.get_scalar(dim) for dim in shape]

    def count_elements(self, shape: Shape) -> Int:
        return multiply(*self.get_sizes(shape))

    def _add_parameter(self, type_text: str, argument: str, address: str) -> str:
        self.accessed_addresses.add(address)
        if argument not in self.parameters:
            self.parameters[argument] = f"{type_text} {self._create_name()}"
        return self.parameters[argument].rpartition(" ")[2]

    def _create_name(self) -> str:
        return f"v{next(self._name_counter)}"

    # Row-major arrays

    def unravel_offset(self, offset: str, shape: Shape) -> Point:
        sizes = self.get_sizes(shape)
        indices: list[Int] = []
        for axis, size in enumerate(sizes):
            stride = multiply(*sizes[axis + 1 :]) or 1
            if size in (0, 1):
                indices.append(0)
            elif axis == 0:
                indices.append(self.declare(f"{offset} / {stride}"))
            else:
                indices.append(self.declare(f"{offset} / {stride} % {size}"))
        point = tuple(indices)
        self._known_offsets[shape, point] = offset
        return point

    def compute_offset(self, shape: Shape, point: Point) -> Int:
        if (shape, point) in self._known_offsets:
            return self._known_offsets[shape, point]
        offset: Int = 0
        for index, size in zip(point, self.get_sizes(shape), strict=True):
            offset = add(multiply(offset, size), index)
        return offset

    def format_element(self, address: str, dtype: DType, shape: Shape, point: Point) -> str:
        """Return the element at `point` of the array at `address`, as an lvalue."""
        return f"{self.get_pointer(address, dtype)}[{self.compute_offset(shape, point)}]"
