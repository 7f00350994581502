"""An optimizer's step on a sparse gradient equals its step on the dense gradient, for the rows that were read."""

import numpy as np
import pytest
from models import create_model, make_id_field

from netbuilder import core, layers, workspace
from netbuilder.layers import AdagradOptimizer, AdamOptimizer, FtrlOptimizer, RmsPropOptimizer, SgdOptimizer

OPTIMIZERS = {
    "sgd": lambda: SgdOptimizer(0.1),
    "sgd with lars": lambda: SgdOptimizer(0.1, lars=0.5),
    "nesterov": lambda: SgdOptimizer(0.1, momentum=0.5),
    "momentum": lambda: SgdOptimizer(0.1, momentum=0.5, nesterov=False),
    "adagrad": lambda: AdagradOptimizer(0.3, decay=0.5, weight_decay=0.1, lars=0.5),
    "row-wise adagrad": lambda: AdagradOptimizer(0.3, decay=0.5, rowWise=True, weight_decay=0.1, counter_halflife=2),
    "adam": lambda: AdamOptimizer(0.1),
    "rectified adam": lambda: AdamOptimizer(0.1, enableRAdam=True),
    "row-wise adam": lambda: AdamOptimizer(0.1, rowWise=True),
    "adam with smart decay": lambda: AdamOptimizer(0.1, use_smart_decay=True),
    "rmsprop": lambda: RmsPropOptimizer(0.1, momentum=0.5),
    "ftrl": lambda: FtrlOptimizer(0.5, lambda1=0.01, lambda2=0.1),
}
INITIAL_TABLE = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def train_in_cell(notebook, optimizer, lookup):
    notebook.update(optimizer=optimizer, table=INITIAL_TABLE.copy(), identity=np.eye(5, dtype=np.float32))
    notebook["ids"] = np.array([[4, 1, 1], [-1, 1, 0], [2, 3, -3]])  # every row, so that the norms of lars agree
    notebook.run(f"""
        for step in range(3):
            optimizer.step((({lookup} - 1) ** 2).sum() + {lookup}[0].sum(), [table])
    """)
    return np.array(notebook["table"])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_staged_steps_equal_dense_steps(notebook, backend, name):
    sparse = train_in_cell(notebook, OPTIMIZERS[name](), "table[ids]")
    assert backend == "numpy" or not notebook.list_interpreted_in_loops()
    dense = train_in_cell(notebook, OPTIMIZERS[name](), "(identity[ids] @ table)")
    assert (sparse != INITIAL_TABLE).all()
    np.testing.assert_allclose(sparse, dense, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["nesterov", "row-wise adam"])
def test_staged_steps_on_a_gpu_equal_dense_steps(notebook, gpu, monkeypatch, name):
    sparse = train_in_cell(notebook, OPTIMIZERS[name](), "table[ids]")
    assert not notebook.list_interpreted_in_loops()
    monkeypatch.setenv("NETBUILDER_BACKEND", "numpy")
    dense = train_in_cell(notebook, OPTIMIZERS[name](), "(identity[ids] @ table)")
    np.testing.assert_allclose(sparse, dense, rtol=1e-4, atol=1e-5)


class DenseMaxNorm(layers.MaxNorm):
    """A penalty of zero makes the table's gradient dense."""

    def add_penalties(self, net, param):
        return layers.L2Norm(0.0).add_penalties(net, param)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_layer_steps_equal_dense_steps_under_a_norm_constraint(name):
    data = {"id": np.array([4, 1, 1, 4, 1, 0, 2, 3])}
    tables = []
    for regularizer in (layers.MaxNorm(1.0), DenseMaxNorm(1.0)):
        model, features, _ = create_model(OPTIMIZERS[name](), id=make_id_field(5))
        rows = model.SparseLookup(features.id, 3, weight_init=INITIAL_TABLE, regularizer=regularizer)
        model.loss = model.SumElements(model.Sigmoid(rows))
        layers.train(model, data, epochs=3, progress=False)
        tables.append(workspace.FetchBlob("sparse_lookup/w"))
    np.testing.assert_allclose(*tables, rtol=1e-4, atol=1e-5)


def test_first_adam_step_has_the_size_of_the_rate_and_skips_unread_rows(backend):
    model, features, _ = create_model(AdamOptimizer(0.1), id=make_id_field(3))
    model.loss = model.SumElements(model.SparseLookup(features.id, 1, weight_init=np.zeros((3, 1))))
    layers.train(model, {"id": np.array([1] * 50 + [2])}, progress=False)
    assert workspace.FetchBlob("sparse_lookup/w")[:, 0] == pytest.approx([0, -0.1, -0.1], rel=1e-5)


@pytest.mark.parametrize("mean", [False, True])
def test_coalesced_rows_have_the_dense_gradient(backend, mean):
    rng = np.random.default_rng(2)
    net = core.Net("coalesce")
    net.CoalesceRows(["table", "indices", "rows"], ["distinct", "totals"], mean=mean)
    for index_count in (0, 1, 9, 300):
        indices, rows = rng.integers(-20, 20, index_count), rng.normal(size=(index_count, 2))
        for name, value in {"table": np.zeros((20, 2)), "indices": indices, "rows": rows}.items():
            workspace.FeedBlob(name, value)
        workspace.RunNetOnce(net)
        dense = np.zeros((20, 2))
        np.add.at(dense, indices, rows)
        distinct, counts = np.unique(indices % 20, return_counts=True)
        np.testing.assert_array_equal(workspace.FetchBlob("distinct"), distinct)
        np.testing.assert_allclose(workspace.FetchBlob("totals"), dense[distinct] / (counts[:, None] if mean else 1))


def test_named_sparse_operators_step_once_for_each_occurrence(backend):
    net = core.Net("step")
    tables = [net.Const(np.zeros((1, 1), np.float32)) for _ in range(2)]
    net.SparseAdagrad([*tables, net.Const([0, 0]), net.Const([[1.0], [1.0]]), net.Const(-1.0)], tables, epsilon=0.0)
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob(tables[0]).item() == pytest.approx(-1 - 0.5**0.5)
