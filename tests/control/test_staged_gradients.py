import numpy as np
import pytest
from cell_comparison import run_in_python

from netbuilder.control import StagingError

RNG = np.random.default_rng(0)
INPUTS = {
    "a": RNG.uniform(0.5, 2, (3, 4)),
    "b": RNG.uniform(0.5, 2, (4,)),
    "m": RNG.normal(size=(4, 5)),
    "ids": np.array([2, 0, 2]),
}


def compute_finite_differences(source, name):
    gradient = np.zeros_like(INPUTS[name])
    for index in np.ndindex(gradient.shape):
        step = np.zeros_like(gradient)
        step[index] = 1e-6
        high = run_in_python(source, **{**INPUTS, name: INPUTS[name] + step})["y"]
        low = run_in_python(source, **{**INPUTS, name: INPUTS[name] - step})["y"]
        gradient[index] = (high - low) / 2e-6
    return gradient


@pytest.mark.parametrize(
    "expression",
    [
        "a * b - b / a + a ** b + (-a) % 0.3",
        "np.exp(a) * np.log(b) + np.tanh(a * b) + np.sqrt(a) + np.sin(b) * np.cos(a) + np.log1p(a) - np.expm1(b)",
        "np.maximum(a, b) + np.minimum(a, 1) * abs(a - 1) + np.where(a > 1, a, b * b) + a.clip(0.8, 1.5)",
        "(a @ m) ** 2 + b @ m + (a @ b)[:, None] + (m.T @ a.T).T",
        "a.max(0) * b + a.min() + a.mean(1, keepdims=True) + a.prod(0) + a.std() + b.var()",
        "a.T.reshape(2, 6)[::-1, 1:5] * b + a[1] + a[-1, 2] + a[None, :2].transpose(1, 0, 2)[:, 0]",
        "a[ids] * b + a[ids, 1:2] + a[ids, ids].sum() + (b[b > 1] ** 2).sum()",
        "a * a.astype(np.int32) * float(b[0]) + sum([b, b]) + a.copy()",
    ],
)
def test_gradients_match_finite_differences(notebook, backend, expression):
    source = f"z = {expression}\ny = (z * z).sum()\n"
    notebook.update(INPUTS)
    notebook.run(source + "ga, gb = ops.gradients(y, [a, b])")
    for name in "ab":
        np.testing.assert_allclose(notebook["g" + name], compute_finite_differences(source, name), rtol=1e-5, atol=1e-5)


def test_gradients_pass_through_updates_and_rebinding(notebook, backend):
    source = "h = a * 2\nh *= b\nh[1] = b ** 2\nh[ids, 0] = a[:, 1]\nh = h * h\n"
    source += "for k in (1, 2):\n    h = np.sin(h) + k * b\ny = h.sum()\n"
    notebook.update(INPUTS)
    notebook.run(source + "h -= 5\ng = ops.gradients(y, {'a': a, 'b': b})")
    for name in "ab":
        np.testing.assert_allclose(notebook["g"][name], compute_finite_differences(source, name), rtol=1e-5, atol=1e-6)


def test_the_gradient_is_taken_at_the_values_that_produced_the_result(notebook, backend):
    notebook.run("""
        w = np.array([1.0, 2.0], np.float32)
        v = np.array([3.0])
        y = (w * w).sum() * v[0]
        w -= 10
        v = v * 0
        gw, gv = ops.gradients(y, [w, v])
    """)
    assert notebook["gw"].dtype == np.float32
    assert (notebook["gw"].tolist(), notebook["gv"].tolist()) == ([6, 12], [5])


def test_training_through_a_list_of_parameters(notebook, backend):
    notebook.update(x=RNG.normal(size=(30, 4)).astype(np.float32))
    notebook.run(
        """
        target = x @ np.arange(4, dtype=np.float32) + 2
        params = [ops.ConstantFill([], shape=[4]), ops.ConstantFill([], shape=[])]
        start = params[0].copy()
        velocity = [np.zeros(4, np.float32), np.zeros((), np.float32)]
        for step in range(400):
            loss = ((x @ params[0] + params[1] - target) ** 2).mean() + 0 * (params[0] - start).sum()
            grads = ops.gradients(loss, params)
            for p, v, g in zip(params, velocity, grads):
                v *= 0.5
                v += g
                p -= 0.1 * v
        """
    )
    np.testing.assert_allclose(notebook["params"][0], [0, 1, 2, 3], atol=1e-4)
    assert notebook["params"][1] == pytest.approx(2, abs=1e-4)
    assert notebook["grads"][0].shape == (4,)


def test_a_gradient_inside_a_branch(notebook, backend):
    notebook.run("w = np.array([2.0])\ny = (w ** 3).sum()\nw += 1\nif y > 0:\n    g = ops.gradients(y, w)")
    assert notebook["g"][0] == 12


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y = (b * 2).sum()\ng = ops.gradients(y, [w])", "no path from 'w'"),
        ("y = (w > 0).sum() * 1.0\ng = ops.gradients(y, [w])", "no path from 'w'"),
        ("y = ops.StopGradient(w).sum()\ng = ops.gradients(y, [w])", "no path from 'w'"),
        ("y = np.percentile(w, 9) + w.sum()\ng = ops.gradients(y, w)", "pass through np.percentile"),
        ("y = np.percentile(b, 9) + b.sum()\ng = ops.gradients(y, b)", "pass through np.percentile"),
        ("k = np.arange(4)\ng = ops.gradients((k * w).sum(), k)", "integers"),
        ("h = b + 0\nfor i in range(3):\n    h = h * w\n    g = ops.gradients(h.sum(), w)", "start of the loop"),
        ("h = w * 2\nfor i in range(3):\n    g = ops.gradients((h * w).sum(), w)", "start of the loop"),
        ("g = ops.gradients((w ** 3).sum(), w)\ng = ops.gradients(g.sum(), w)", "second derivatives"),
        (
            "h = w\nwhile h[0]:\n    h = h * h\ng = ops.gradients(h[0], w)\ng = ops.gradients(g @ w, w)",
            "second derivatives",
        ),
        (
            "h = w + 0\nwhile h[0]:\n    h = ops.gradients(h @ h, h)\ng = ops.gradients(h.sum(), w)",
            "second derivatives",
        ),
        ("h = b + 0\nfor i in range(2):\n    h = h + (w > 0)\ng = ops.gradients(h.sum(), w)", "no path from 'w'"),
    ],
)
def test_gradients_that_would_be_wrong_are_rejected(notebook, source, message):
    notebook.update(INPUTS)
    with pytest.raises(StagingError, match=message) as caught:
        notebook.build("w = np.ones(4)\n" + source)
    assert source.splitlines()[-1].strip() in str(caught.value)


def test_only_a_scalar_has_gradients(notebook):
    with pytest.raises(ValueError, match="sum or average it"):
        notebook.run("w = np.ones(4)\ng = ops.gradients(w * 2, w)")
