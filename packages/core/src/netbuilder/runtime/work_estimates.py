"""The cost model of tiering. Its unit of work is the interpreter's overhead for one operator."""

import math

from netbuilder.compiler.blocks import Block
from netbuilder.compiler.regions import Region
from netbuilder.tensor_ir import primitives

ELEMENTS_PER_OPERATOR = 2000  # the array elements whose processing costs one unit
ENTRY_COST = 10  # of one transfer to native code and back
COMPILE_COST = 1500  # of each region
COMPILE_COST_PER_OPERATOR = 100

_ASSUMED_DYNAMIC_SIZE = 100
_BLOB_TRANSFER_COST = 0.5


def estimate_savings(region: Region) -> float:
    """Return the approximate work that one execution of each block saves if `region` is compiled."""
    return sum(map(_estimate_block_savings, region.blocks))


def _estimate_block_savings(block: Block) -> float:
    """Return the overhead of the operators and the memory traffic that fusion removes, less the cost of transfers."""
    element_count = sum(
        math.prod(size if isinstance(size, int) else _ASSUMED_DYNAMIC_SIZE for size in node.shape)
        for node in block.graph.nodes
        if node.primitive in primitives.ELEMENTWISE
    )
    transfer_cost = _BLOB_TRANSFER_COST * (len(block.loads) + len(block.stores))
    return len(block.covered_pcs) + element_count / ELEMENTS_PER_OPERATOR - transfer_cost
