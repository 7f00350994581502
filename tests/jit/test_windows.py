"""Compiled convolutions and pooling equal the interpreter's, and a net's deferred blobs can still be read."""

import os
import random
import signal

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.jit import executor
from netbuilder.jit.llvm.target import Target
from netbuilder.values import RemoteValue

SEEDS = range(int(os.environ.get("NETBUILDER_TEST_PROGRAMS", "14")))
TARGETS = [Target(64, 32), Target(32, 16), Target(16, 32)]


def generate_window_arguments(generator, sizes):
    kernels = [generator.choice([1, 1, 2, 3, 3, 5, 7]) for _ in sizes]
    dilations = [generator.choice([1, 1, 1, 2]) for _ in sizes]
    pads = [generator.choice([0, 0, 1, 3]) for _ in sizes * 2]
    for axis, size in enumerate(sizes):
        pads[axis] += max(dilations[axis] * (kernels[axis] - 1) + 1 - size, 0)
    strides = [generator.choice([1, 1, 1, 2, 3, 4]) for _ in sizes]
    return generator.choice(
        [
            {"kernels": [1] * len(sizes)},
            *[{"kernels": kernels, "strides": strides, "dilations": dilations, "pads": pads}] * 4,
        ]
    )


def generate_net(seed):
    """Return a net of a convolution, a residual block and a pooling, and its inputs."""
    generator = random.Random(seed)
    sizes = [generator.choice([1, 5, 7, 16, 19, 35]) for _ in range(generator.choice([1, 2, 2, 2]))]
    group = generator.choice([1, 1, 2, 5])
    channel_count = generator.choice([1, 3, 8])
    filter_count = group * generator.choice([1, 2, 4, 7, 13, 32])
    window = generate_window_arguments(generator, sizes)
    shapes = {
        "x": [generator.choice([1, 2, 5]), group * channel_count, *sizes],
        "w": [filter_count, channel_count, *window["kernels"]],
        "b": [filter_count],
        "v": [filter_count, filter_count, *[1] * len(sizes)],
    }
    rng = np.random.default_rng(seed)
    dtype = generator.choice([np.float32, np.float32, np.float64])
    net = core.Net(f"net{seed}")
    net.Relu(net.Conv(["x", "w", "b"], "conv", group=group, **window), "relu")
    net.Sum([net.Conv(["relu", "v"], "branch"), "relu"], "sum")
    pooling = generate_window_arguments(generator, [1] * len(sizes))
    if generator.random() < 0.5:
        net.MaxPool("sum", "y", **pooling)
    else:
        net.AveragePool("sum", "y", count_include_pad=generator.random() < 0.3, **pooling)
    return net, {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


def create_workspace(backend, net, inputs):
    blobs = workspace.Workspace(backend)
    for name, array in inputs.items():
        blobs.feed(name, array)
    blobs.create_net(net)
    blobs.run_net(net.Name())
    return blobs


def assert_equal_blobs(actual, expected, names):
    for name in names:
        expected_array = expected.fetch(name)
        scale = np.abs(expected_array[np.isfinite(expected_array)]).max(initial=1)
        tolerance = 100 * np.finfo(expected_array.dtype).eps * scale
        np.testing.assert_allclose(actual.fetch(name), expected_array, atol=tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_nets(seed, monkeypatch):
    monkeypatch.setattr(executor, "detect_host_target", lambda: TARGETS[seed % len(TARGETS)])
    net, inputs = generate_net(seed)
    actual, expected = (create_workspace(backend, net, inputs) for backend in ("jit", "numpy"))
    assert not actual.explain(net).interpreted
    assert_equal_blobs(actual, expected, ["y", "conv", "relu", "branch", "sum"])


@pytest.mark.parametrize(
    ("image_shape", "pads", "target"),
    [
        ((2, 16, 13, 37), [1, 1, 1, 1], TARGETS[0]),
        ((4, 19, 4, 70), [0, 2, 0, 0], TARGETS[1]),
        ((3, 16, 12, 12), [2, 0, 1, 3], TARGETS[0]),
    ],
)
def test_winograd_convolution(image_shape, pads, target, monkeypatch):
    monkeypatch.setattr(executor, "detect_host_target", lambda: target)
    net = core.Net(f"winograd{sum(pads)}")
    net.Relu(net.Conv(["x", "w"], "conv", pads=pads), "y")
    rng = np.random.default_rng(0)
    shapes = {"x": image_shape, "w": (67, image_shape[1], 3, 3)}
    inputs = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    for pixel in (1, np.inf):
        inputs["x"][0, 0, 2, 2] = pixel
        actual, expected = (create_workspace(backend, net, inputs) for backend in ("jit", "numpy"))
        assert_equal_blobs(actual, expected, ["y", "conv"])
    assert "winograd_conv" in actual.explain(net).format_ir(after="Winograd rewriting")


@pytest.fixture
def small_model():
    net = core.Net("small")
    net.MaxPool(net.Relu(net.Conv(["x", "w"], "conv", pad=1), "relu"), "y", kernel=2, stride=2)
    rng = np.random.default_rng(0)
    return net, {"x": rng.normal(size=(2, 3, 12, 12)), "w": rng.normal(size=(8, 3, 3, 3))}


def test_deferred_blob_has_the_value_of_its_run_and_is_stored_once_it_is_read(small_model):
    net, inputs = small_model
    actual, expected = (create_workspace(backend, net, inputs) for backend in ("jit", "numpy"))
    assert isinstance(actual.peek_remote("conv"), RemoteValue)
    actual.feed("x", inputs["x"] + 1)
    actual.run(core.CreateOperator("Scale", "w", "w", scale=3.0))
    assert_equal_blobs(actual, expected, ["conv"])

    actual.run_net(net.Name())
    assert type(actual.peek_remote("conv")) is np.ndarray
    assert isinstance(actual.peek_remote("relu"), RemoteValue)
    assert isinstance(create_workspace("jit", net, inputs).peek_remote("conv"), RemoteValue)


def test_batch_size_can_change(small_model):
    net, inputs = small_model
    actual = create_workspace("jit", net, inputs)
    for batch_size in (1, 3, 0, 4):
        inputs["x"] = np.random.default_rng(batch_size).normal(size=(batch_size, 3, 12, 12))
        inputs["x"][:1, 0, 5, 5] = np.nan
        actual.feed("x", inputs["x"])
        actual.run_net(net.Name())
        assert_equal_blobs(actual, create_workspace("numpy", net, inputs), ["y", "relu"])


def test_consumer_that_varies_along_one_spatial_axis(small_model):
    _, inputs = small_model
    net = core.Net("rows")
    net.Add([net.Conv(["x", "w"]), "offsets"], "y", broadcast=1, axis=2)
    inputs["offsets"] = np.arange(10.0)
    assert_equal_blobs(*(create_workspace(backend, net, inputs) for backend in ("jit", "numpy")), ["y"])


def test_interrupt_abandons_a_long_net_and_leaves_its_blobs_unchanged(monkeypatch):
    net = core.Net("deep")
    images = "x"
    for layer in range(4):
        images = net.Conv([images, "w"], f"layer{layer}", pad=2)
    shapes = {"x": (2, 64, 56, 56), "w": (64, 64, 5, 5)}
    blobs = create_workspace("jit", net, {name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
    blobs.feed("layer3", 7)
    set_abort_test = executor.NativeExecutor.set_abort_test

    def interrupt_at_first_test(native_executor, should_abort):
        def interrupt_and_test():
            signal.raise_signal(signal.SIGINT)
            return should_abort()

        set_abort_test(native_executor, should_abort and interrupt_and_test)

    monkeypatch.setattr(executor.NativeExecutor, "set_abort_test", interrupt_at_first_test)
    with pytest.raises(KeyboardInterrupt):
        blobs.run_net(net.Name())
    assert blobs.fetch("layer3") == 7
    monkeypatch.undo()
    blobs.run_net(net.Name())
    assert blobs.fetch("layer3").shape == shapes["x"]
