"""Sorts along the last axis. They call NumPy's own functions, so ties and NaN are ordered as in the interpreter."""

from netbuilder.extend.compiler import get_storage_node
from netbuilder.extend.tensor_ir import INT64, primitives

from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_loop
from ..llvm.values import to_value


def emit_sort(writer: KernelWriter) -> None:
    builder = writer.builder
    node = writer.kernel.root
    (keys,) = node.inputs
    keys_pointer = writer.scope.pointers[get_storage_node(keys)]
    *outer_sizes, length = writer.sizes
    function = f"numpy_{'stable' if node.params.is_stable else ''}{node.primitive.name}_{keys.dtype.name}"
    for row in emit_loop(builder, 0, builder.multiply(*outer_sizes)):
        offset = builder.multiply(row, length)
        row_keys = builder.compute_address(keys_pointer, keys.dtype, offset)
        row_result = builder.compute_address(writer.outputs[node], node.dtype, offset)
        if node.primitive is primitives.SORT:
            builder.copy_bytes(row_result, row_keys, builder.multiply(length, node.dtype.itemsize))
            arrays = [f"ptr {row_result}"]
        else:
            for index in emit_loop(builder, 0, length):
                builder.store(to_value(index), builder.compute_address(row_result, INT64, index))
            arrays = [f"ptr {row_keys}", f"ptr {row_result}"]
        status = builder.call("i32", function, *arrays, f"i64 {length}", "ptr null")
        builder.jump_unless(builder.assign(f"icmp eq i32 {status}, 0"), writer.scope.get_out_of_memory_label())
