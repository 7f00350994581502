"""Calls of NumPy's inner loops for generalized ufuncs on matrices."""

from collections.abc import Sequence

from netbuilder.extend.compiler import Load
from netbuilder.extend.tensor_ir import INT64

from .builder import Builder
from .expressions import Evaluator, Point, VectorIndex, make_point
from .kernel_writer import KernelWriter
from .loops import emit_nested_loops
from .values import Int


def emit_gufunc_call(writer: KernelWriter, core_sizes: Sequence[Int]) -> None:
    """Call the loop that has the name of the kernel's primitive, on batches of matrices that are views of memory.

    `core_sizes` are the distinct sizes in the signature of the gufunc. One call covers the last batch axis.
    """
    builder = writer.builder
    root = writer.kernel.root
    item_size = root.dtype.itemsize
    batch_size = writer.sizes[-3] if len(writer.sizes) > 2 else 1
    for outer_indices in emit_nested_loops(builder, writer.sizes[:-3]):
        origin = make_point(*outer_indices, *(0 for _ in writer.sizes[-3:]))
        pointers = []
        batch_strides: list[Int] = []
        core_strides: list[Int] = []
        for operand_index in [*range(len(root.inputs)), None]:
            pointer, strides = _locate_view(writer, operand_index, origin)
            byte_strides = [builder.multiply(stride, item_size) for stride in [0, *strides][-3:]]
            pointers.append(pointer)
            batch_strides.append(byte_strides[0])
            core_strides += byte_strides[1:]
        arrays = [
            _emit_array(builder, "ptr", pointers),
            _emit_array(builder, "i64", [batch_size, *core_sizes]),
            _emit_array(builder, "i64", batch_strides + core_strides),
        ]
        builder.call("void", f"numpy_{root.primitive.name}_{root.dtype.name}", *arrays, "ptr null")


def _locate_view(writer: KernelWriter, operand_index: int | None, origin: Point) -> tuple[str, list[Int]]:
    """Return the address at `origin` of an operand, or for None of the result, and its strides in elements."""
    scope = writer.scope
    root = writer.kernel.root
    # A vector along an axis has the stride of that axis as the step of its offset.
    points = [
        (*origin[:axis], VectorIndex(index.base, step=1), *origin[axis + 1 :]) for axis, index in enumerate(origin)
    ]
    if operand_index is None:
        pointer = writer.outputs[root]
        offsets = [Evaluator(scope).compute_offset(root.shape, point) for point in points]
    else:
        operand = writer.kernel.operands[operand_index]
        load = operand.value
        assert isinstance(load, Load)
        pointer = scope.pointers[load.array]
        evaluators = [Evaluator(scope, operand.variables, point) for point in points]
        offsets = [evaluator.evaluate_offset(load.shape, load.indices) for evaluator in evaluators]
    return writer.builder.compute_address(pointer, root.dtype, offsets[0].base), [offset.step for offset in offsets]


def _emit_array(builder: Builder, type_text: str, words: Sequence[Int]) -> str:
    """Store `words` on the stack, and return their address as an operand."""
    pointer = builder.allocate_stack(f"[{len(words)} x {type_text}]")
    for index, word in enumerate(words):
        builder.emit(f"store {type_text} {word}, ptr {builder.compute_address(pointer, INT64, index)}")
    return f"ptr {pointer}"
