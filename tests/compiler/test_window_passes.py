"""The passes on convolutions: Winograd rewriting, store deferral, and the fusion of their consumers."""

import dataclasses
import itertools

import numpy as np
import pytest
from compiler_inputs import get_blob_names, trace_program

from netbuilder import core, workspace
from netbuilder.compiler.codegen.region_plan import plan_region
from netbuilder.compiler.passes.store_deferral import defer_stores
from netbuilder.compiler.passes.winograd import rewrite_convolutions
from netbuilder.jit.rules import PLAN_OPTIONS
from netbuilder.tensor_ir import primitives

_net_numbers = itertools.count()


def trace_layer(channel_count=2, image_size=12, stride=1, updates_filters=False):
    net = core.Net(f"layer{next(_net_numbers)}")
    net.Conv(["x", "w"], "conv", pad=1, stride=stride)
    net.Relu(net.SpatialBN(["conv", "scale", "scale", "scale", "scale"], "normalized", is_test=1), "y")
    if updates_filters:
        net.Scale("w", "w", scale=0.5)
    shapes = {"x": (1, channel_count, image_size, image_size), "w": (64, channel_count, 3, 3), "scale": (64,)}
    for name, shape in shapes.items():
        workspace.FeedBlob(name, np.ones(shape, np.float32))
    return dataclasses.replace(trace_program(net), demanded_slots=frozenset())


@pytest.mark.parametrize(("image_size", "stride", "is_rewritten"), [(24, 1, True), (8, 1, False), (48, 2, False)])
def test_winograd_rewriting_guards_both_operands(image_size, stride, is_rewritten):
    region = trace_layer(16, image_size, stride)
    rewrite_convolutions(region)
    graph = region.blocks[0].graph
    assert any(node.primitive is primitives.WINOGRAD_CONV for node in graph.nodes) == is_rewritten
    assert len(graph.guards) == 2 * is_rewritten


@pytest.mark.parametrize(("updates_filters", "expected"), [(False, {"conv", "normalized"}), (True, set())])
def test_store_deferral_keeps_the_results_and_needs_unchanged_inputs(updates_filters, expected):
    region = trace_layer(updates_filters=updates_filters)
    defer_stores(region)
    assert get_blob_names(region, region.blocks[0].deferred_stores) == expected


def test_normalization_and_activation_are_fused_into_the_convolution():
    region = trace_layer()
    defer_stores(region)
    (plan,) = plan_region(region, PLAN_OPTIONS).blocks.values()
    (kernel,) = (call.kernel for call in plan.kernel_calls if len(call.kernel.shape) == 4 and call.kernel.shape[-1] > 1)
    assert kernel.root.primitive is primitives.CONV
    assert [node.primitive for node in kernel.stored] == [primitives.MAXIMUM]
