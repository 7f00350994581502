"""The values of the blobs whose stores compiled code has deferred."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder import forking
from netbuilder.compiler.blocks import Block, Exit, ExitCause
from netbuilder.tensor_ir import Node
from netbuilder.tensor_ir.evaluator import evaluate_nodes
from netbuilder.values import RemoteValue, TensorType, ValueCategory, ValueType, get_parts, to_host
from netbuilder.values.borrowing import copy_if_borrowed
from netbuilder.values.slots import BlobSlot

_evaluation_lock = forking.create_lock()


class _Recomputation:
    """Holds the inputs of one execution of `block`, which keeps later runs from updating them in place."""

    def __init__(self, block: Block, slots: Sequence[BlobSlot], demanded_slots: set[int]) -> None:
        self.inputs: dict[Node, Any] = {}
        for slot_index, loaded in block.loads.items():
            parts = get_parts(to_host(slots[slot_index].value))
            for tracer, part in zip(get_parts(loaded), parts, strict=True):
                self.inputs[tracer.node] = copy_if_borrowed(part)
        self._nodes = block.deferred_stores
        self._demanded_slots = demanded_slots
        self._results: dict[int, Any] = {}

    def compute_value(self, slot_index: int) -> Any:
        """The first call computes all values, so that reading all of them takes one pass over the net."""
        self._demanded_slots.add(slot_index)
        with _evaluation_lock, np.errstate(all="ignore"):
            if not self._results:
                results = evaluate_nodes(list(self._nodes.values()), self.inputs)
                self._results = dict(zip(self._nodes, results, strict=True))
        return np.ascontiguousarray(self._results[slot_index])


class DeferredValue(RemoteValue):
    """An array that is computed when it is first read. Later runs of its program then store it."""

    def __init__(self, tensor_type: TensorType, recomputation: _Recomputation, slot_index: int) -> None:
        super().__init__(ValueType(None, (tensor_type,)))
        self._recomputation = recomputation
        self._slot_index = slot_index

    def download(self) -> Any:
        return self._recomputation.compute_value(self._slot_index)


def store_deferred_values(block: Block, region_exit: Exit, slots: Sequence[BlobSlot], demanded_slots: set[int]) -> None:
    """Assign the deferred stores of `block`, if it has run to its end."""
    if not block.deferred_stores or region_exit.cause is not ExitCause.END:
        return
    recomputation = _Recomputation(block, slots, demanded_slots)
    sizes: dict[Any, int] = {}
    for node, array in recomputation.inputs.items():
        sizes.update(zip(node.shape, np.shape(array), strict=True))
    for slot_index, node in block.deferred_stores.items():
        shape = tuple(dim if isinstance(dim, int) else sizes[dim] for dim in node.shape)
        slots[slot_index].store(
            DeferredValue(TensorType(node.dtype, shape, ValueCategory.ARRAY), recomputation, slot_index)
        )
