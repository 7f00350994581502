"""The results of operators with state, windows or randomness."""

import itertools
import math

import numpy as np
import pytest
from net_helpers import feed_blobs, fetch_lists

from netbuilder import core, workspace
from netbuilder.control import NetBuilder, ops, staged

pytestmark = pytest.mark.usefixtures("backend")


def run_operator(op_type, *inputs, outputs=1, **arguments):
    net = core.Net("n")
    names = [f"in{index}" for index in range(len(inputs))]
    feed_blobs(**dict(zip(names, inputs, strict=True)))
    results = getattr(net, op_type)(names, outputs, **arguments)
    workspace.RunNetOnce(net)
    return workspace.FetchBlob(results) if outputs == 1 else workspace.FetchBlobs(results)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 1e-13)])
def test_erf_matches_math_erf(dtype, tolerance):
    x = np.array([*np.linspace(-7, 7, 999), 1e-20, np.inf, np.nan], dtype)
    np.testing.assert_allclose(run_operator("Erf", x), list(map(math.erf, x)), rtol=tolerance)


def test_conv_is_a_sum_over_windows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2, 31, 30))
    w = rng.normal(size=(3, 2, 3, 2))
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    expected = np.zeros((40, 3, 16, 16))
    for row, column in itertools.product(range(16), repeat=2):
        window = padded[..., 2 * row : 2 * row + 3, 2 * column : 2 * column + 2]
        expected[..., row, column] = np.einsum("nchw,mchw->nm", window, w)
    np.testing.assert_allclose(run_operator("Conv", x, w, stride=2, pad=1), expected, atol=1e-12)


def test_pooling_rounds_size_up_and_excludes_padding():
    x = np.arange(1.0, 5).reshape(1, 1, 4)
    assert run_operator("MaxPool", -x, kernel=3, stride=2, legacy_pad=3).tolist() == [[[-1, -3]]]
    assert run_operator("AveragePool", x, kernel=2, stride=2, pad=1).tolist() == [[[1, 2.5, 4]]]


def test_sparse_optimizer_updates_once_per_occurrence():
    param = np.ones(2)
    moment = np.zeros(2)
    grads = np.array([1.0, 2, 3])
    lr = np.array([-0.1])
    actual = run_operator("SparseAdagrad", param, moment, np.array([1, 0, 1]), grads, lr, outputs=2, epsilon=0.0)
    np.testing.assert_allclose(actual, [[0.9, 0.9 - 0.3 / 10**0.5], [4, 10]])


def test_in_place_update_changes_no_copy_and_nothing_on_error():
    feed_blobs(table=np.ones(3), moment=np.zeros(3), rows=np.array([0]), grad=np.ones(1), lr=np.array([-1.0]))
    net = core.Net("n")
    net.Copy("table", "before")
    net.SparseAdagrad(["table", "moment", "rows", "grad", "lr"], ["table", "moment"], epsilon=0.0)
    workspace.RunNetOnce(net)
    assert fetch_lists("before", "table") == [[1, 1, 1], [0, 1, 1]]
    feed_blobs(rows=np.array([1, 3]), grad=np.ones(2))
    with pytest.raises(IndexError, match="index 3"):
        workspace.RunNetOnce(net)
    assert fetch_lists("table", "moment") == [[0, 1, 1], [1, 0, 0]]


def test_sparse_gradients_are_summed_and_stay_sparse():
    feed_blobs(table=np.ones((5, 1)), a=np.array([0, 3]), b=np.array([3]), lengths=np.int32([2]), unused=np.ones(2))
    net = core.Net("n")
    net.ZeroGradient("unused", [])
    total = net.Add([net.SparseLengthsMean(["table", "a", "lengths"]), net.Gather(["table", "b"])])
    gradients = net.AddGradientOperators([total])
    workspace.RunNetOnce(net)
    indices, values = fetch_lists(*gradients["table"])
    assert sorted(zip(indices, values, strict=True)) == [(0, [0.5]), (3, [0.5]), (3, [1])]
    assert fetch_lists(gradients["unused"]) == [[0, 0]]


def test_staged_code_differentiates_lookup_weights():
    @staged
    def compute_weight_gradient(table, weights, ids, lengths):
        return ops.gradients(ops.SparseLengthsWeightedSum([table, weights, ids, lengths]).sum(), weights)

    assert compute_weight_gradient(np.array([2.0, 3, 5]), np.ones(2), np.array([2, 0]), np.int32([2])).tolist() == [
        5,
        2,
    ]


def test_dropout_preserves_mean():
    y, mask = run_operator("Dropout", np.ones(20_000), outputs=2, ratio=0.25, random_seed=1)
    assert np.array_equal(y, mask / 0.75)
    assert abs(y.mean() - 1) < 0.02


def test_unique_uniform_fill_excludes_avoided_values():
    samples = run_operator("UniqueUniformFill", np.zeros(4), np.int32([4, 6, 99]), min=3, max=8)
    assert samples.dtype == np.int32
    assert sorted(samples) == [3, 5, 7, 8]


def test_index_assigns_ids_until_frozen(tmp_path):
    workspace.ResetWorkspace(tmp_path)
    net = core.Net("n")
    index = net.LongIndexCreate([], max_elements=3)
    first = net.IndexGet([index, net.Const([7, 9, 7])])
    net.Save(net.IndexFreeze(index, index), [], db="index")
    second = net.IndexGet([net.Load([], "loaded", db="index", source_blob_names=[str(index)]), net.Const([9, 5])])
    workspace.RunNetOnce(net)
    assert fetch_lists(first, second) == [[1, 2, 1], [2, 0]]


def test_window_collector_keeps_last_rows():
    window, cursor = run_operator(
        "LastNWindowCollector", np.arange(2), np.int32(2), np.arange(2, 4), outputs=2, num_to_collect=3
    )
    assert (window.tolist(), cursor) == ([3, 1, 2], 1)


@pytest.mark.parametrize("has_ids", [False, True])
def test_reservoir_sample_is_uniform(has_ids, tmp_path):
    workspace.ResetWorkspace(tmp_path)
    init = core.Net("init")
    net = core.Net("n")
    state = ["sample", "seen", "index_by_id", "sample_ids"] if has_ids else ["sample", "seen"]
    feed_blobs(sample=np.zeros(0, int), seen=np.array(0), sample_ids=np.zeros(0, int))
    init.CreateMutex([], "mutex")
    init.CreateMap([], "index_by_id")
    ids = ["rows", "index_by_id", "sample_ids"] if has_ids else []
    net.ReservoirSampling(["sample", "seen", "rows", "mutex", *ids], state, num_to_collect=500)
    net.Save(state, [], db="state")
    net.Load([], state, db="state")
    workspace.current().seed(0)
    workspace.RunNetOnce(init)
    for batch in np.arange(10_000).reshape(10, -1):
        feed_blobs(rows=np.repeat(batch, 2) if has_ids else batch)
        workspace.RunNetOnce(net)
    sample = workspace.FetchBlob("sample")
    assert len(set(sample)) == 500
    if has_ids:
        assert workspace.current().peek("index_by_id") == {key: index for index, key in enumerate(sample)}
    else:
        assert abs(sample.mean() - 5000) < 400


def test_summarize_returns_statistics():
    np.testing.assert_allclose(
        run_operator("Summarize", np.float32([1, 2, 6]), outputs=1), [1, 6, 3, 7**0.5], rtol=1e-6
    )


def test_auto_backend_compiles_long_loop_with_convolution():
    ws = workspace.Workspace("auto")
    with NetBuilder() as builder:
        image = ops.Const(np.ones((1, 1, 2, 2)))
        count = ops.Const(0)
        with ops.loop(3):
            ops.Conv([image, image])
            with ops.loop(20_000):
                ops.Add([count, ops.Const(1)], count)
    ws.run(builder)
    explanation = ws.explain(builder)
    assert ws.fetch(count) == 60_000
    assert explanation.compiled
    assert not explanation.interpreted_in_loops


def test_auto_backend_interprets_unrolled_convolution_outside_loops():
    ws = workspace.Workspace("auto")
    net = core.Net("model")
    ws.feed("image", np.ones((1, 8, 64, 64), "f"))
    net.Relu(net.Conv(["image", "image"]))
    for _ in range(130):
        ws.run(net)
    assert not ws.explain(net).compiled
    assert "no kernel" in ws.explain(net).interpreted[0].reason
