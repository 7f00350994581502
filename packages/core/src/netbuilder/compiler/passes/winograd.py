"""Winograd rewriting: a 3x3 convolution computes 2x2 pixels with 16 multiplications in place of 36.

Its transforms subtract pixels and weights, which would turn infinity into NaN, so guards require finite operands.
"""

import math

import numpy as np

from netbuilder.tensor_ir import Node, primitives, topological_sort
from netbuilder.tracing import Tracer, apply_primitive, to_tracer

from ..blocks import Block
from ..graph_editing import redefine_node
from ..operation_costs import estimate_element_count
from ..regions import Region

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])  # along one axis
# With less, the transforms of the images, the results or the filters cost more than they save.
_MIN_CHANNELS = 16
_MIN_FILTERS = 64
_MIN_IMAGE_TILES = 32
_MIN_BATCH_TILES = 128
_MAX_CHANNELS = 256  # a panel has 16 rows for each, and must fit the L2 cache
_ASSUMED_BATCH_SIZE = 8


def rewrite_convolutions(region: Region) -> None:
    for block in region.blocks:
        if any(node.primitive is primitives.CONV for node in block.graph.nodes):
            for node in filter(_is_profitable, topological_sort(block.list_root_nodes())):
                _rewrite_convolution(block, node)


def _is_profitable(node: Node) -> bool:
    if node.primitive is not primitives.CONV:
        return False
    kernel, strides, dilations, _, group = node.params
    if (kernel, strides, dilations, group) != ((3, 3), (1, 1), (1, 1), 1):
        return False
    filter_count, channel_count, _, _ = Tracer(node.inputs[1]).shape
    tile_count = math.prod(math.ceil(size / 2) for size in Tracer(node).shape[2:])
    batch_tile_count = tile_count * estimate_element_count(node.shape[:1], _ASSUMED_BATCH_SIZE)
    return bool(
        _MIN_CHANNELS <= channel_count <= _MAX_CHANNELS
        and filter_count >= _MIN_FILTERS
        and tile_count >= _MIN_IMAGE_TILES
        and batch_tile_count >= _MIN_BATCH_TILES
    )


def _rewrite_convolution(block: Block, node: Node) -> None:
    graph = block.graph
    with graph.record_nodes():
        images, filters = map(Tracer, node.inputs)
        for operand in (filters, images):
            graph.add_guard(to_tracer(np.isfinite(np.sum(operand))).node)
        transform = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).astype(node.dtype)
        transformed = np.matmul(to_tracer(transform), np.transpose(np.reshape(filters, (-1, transform.shape[1]))))
        operands = [images, to_tracer(np.reshape(transformed, (len(transform), *filters.shape[:2])))]
        replacement = apply_primitive(primitives.WINOGRAD_CONV, operands, *node.params, shape=node.shape)
    redefine_node(block, node, replacement.node)
