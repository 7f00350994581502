"""The `update_rows` primitive: a loop that updates one row of each table for each index, in order."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netbuilder.values import Array

from ..core import FusionClass, Node, Primitive, Shape, StaticShape, check_invariant
from ..dtypes import INT64, DType
from ..evaluator import evaluate_nodes
from ..graph import Graph
from ..registry import register_primitive


@dataclasses.dataclass(eq=False)
class RowUpdateBody:
    """The loop body of `update_rows`.

    The inputs of the primitive are the tables, the per-index operands, the indices, the loop-invariant values, and an
    index vector for each gathered operand. In iteration `i`, `graph` receives row `indices[i]` of each table, row `i`
    of each per-index operand, and the loop-invariant values. For a gathered operand, element `i` of its index vector
    selects the row.
    """

    function: Callable[..., Sequence[Array]]  # the function from which `graph` was traced
    graph: Graph
    table_count: int
    rows: list[Node]  # the inputs of `graph` for the tables and the per-index operands
    invariants: list[Node]  # the inputs of `graph` for the loop-invariant values
    gathered_operands: list[int]  # indices into `rows`
    results: list[Node]  # the new values of the first `len(results)` rows


class UpdateRowsParams(NamedTuple):
    body: RowUpdateBody
    result_index: int


class _UpdateRows(Primitive):
    """Input `result_index` after the loop. All nodes with the same body are results of one loop."""

    fusion_class = FusionClass.UPDATE
    params_type = UpdateRowsParams
    input_count = None

    def infer_dtype(self, inputs: Sequence[Node], params: UpdateRowsParams) -> DType:
        return inputs[params.result_index].dtype

    def infer_shape(self, inputs: Sequence[Node], params: UpdateRowsParams) -> Shape:
        return inputs[params.result_index].shape

    def verify_operands(self, node: Node) -> None:
        body, result_index = node.params
        input_count = len(body.rows) + 1 + len(body.invariants) + len(body.gathered_operands)
        check_invariant(len(node.inputs) == input_count, f"it has {len(node.inputs)} inputs, expected {input_count}")
        check_invariant(result_index < len(body.results), f"the body has no result {result_index}")
        indices = node.inputs[len(body.rows)]
        is_valid = indices.dtype == INT64 and len(indices.shape) == 1
        check_invariant(is_valid, f"the indices are {indices.dtype}{list(indices.shape)}, expected an int64 vector")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        body, result_index = node.params
        arrays = [np.array(operand) for operand in operands[: len(body.rows)]]
        indices, *remaining = operands[len(body.rows) :]
        inputs = dict(zip(body.invariants, remaining, strict=False))
        for operand_index, row_indices in zip(body.gathered_operands, remaining[len(body.invariants) :], strict=True):
            arrays[operand_index] = arrays[operand_index][row_indices]

        for iteration, index in enumerate(indices):
            keys = [[index if n < body.table_count else iteration] for n in range(len(arrays))]
            for row, array, key in zip(body.rows, arrays, keys, strict=True):
                inputs[row] = array[key]
            for array, key, value in zip(arrays, keys, evaluate_nodes(body.results, inputs), strict=False):
                array[key] = value
        return arrays[result_index]

    def get_base(self, node: Node) -> Node:
        result_index: int = node.params.result_index
        return node.inputs[result_index]


UPDATE_ROWS = register_primitive(_UpdateRows("update_rows"))
