"""Random sampling in staged code."""

import numpy as np
import pytest

# A sampling expression, its mean and its variance
DISTRIBUTIONS = [
    ("rng.random()", 1 / 2, 1 / 12),
    ("rng.random((2, 3), dtype=np.float32)", 1 / 2, 1 / 12),
    ("rng.uniform(-1, two)", 1 / 2, 3 / 4),
    ("rng.normal(np.ones(2), two)", 1, 4),
    ("rng.standard_normal(size=3) ** 2", 1, 2),
    ("rng.exponential(two)", 2, 4),
    ("rng.integers(6)", 2.5, 35 / 12),
    ("rng.integers(1, two, 4, np.int32, endpoint=True)", 1.5, 1 / 4),
    ("rng.integers(-(2**62), 2**62) % 2", 1 / 2, 1 / 4),
    ("rng.permutation(3)[0]", 1, 2 / 3),
    ("rng.permutation(np.eye(2))[0, 0]", 1 / 2, 1 / 4),
    ("rng.choice([1.0, 3.0])", 2, 1),
    ("rng.choice(3, (2, 2), p=[0.5, 0, 0.5])", 1, 1),
    ("rng.choice(3, 2, replace=False).sum()", 2, 2 / 3),
    ("rng.choice(3, 1, replace=False, p=[0.25, 0.75, 0])", 3 / 4, 3 / 16),
    ("np.random.rand(2, two)", 1 / 2, 1 / 12),
    ("np.random.randn()", 0, 1),
    ("np.random.randint(1, 3)", 1.5, 1 / 4),
    ("np.random.choice(two)", 1 / 2, 1 / 4),
    ("np.random.normal(size=(1,))", 0, 1),
]


@pytest.mark.parametrize(("expression", "mean", "variance"), DISTRIBUTIONS)
def test_samples_have_numpy_distribution_and_type_on_every_backend(notebook, monkeypatch, expression, mean, variance):
    source = f"log = []\nfor i in range(1500):\n    two = 2 + 0 * i\n    x = {expression}\n    log.append(x)"
    results = []
    for backend in ("numpy", "jit"):
        monkeypatch.setenv("NETBUILDER_BACKEND", backend)
        notebook.run_python("rng = np.random.default_rng(0)\nnp.random.seed(0)")
        results.append(np.array(notebook.run(source)["log"]))
    expected, actual = eval(expression, {**notebook, "two": 2}), notebook["x"]
    assert (type(actual), np.shape(actual)) == (type(expected), np.shape(expected))
    assert results[0].dtype == np.asarray(expected).dtype
    assert np.allclose(*results, rtol=1e-6) and not notebook.list_interpreted_in_loops()
    assert results[0].mean() == pytest.approx(mean, abs=4 * (variance / 1500) ** 0.5)
    assert results[0].var() == pytest.approx(variance, rel=0.25)


def test_samples_are_reproducible_only_with_a_seed(notebook):
    def collect_samples(**options):
        source = """
            start = np.random.rand(2) + rng.random(2)
            for i in range(2):
                x, y = rng.random(), np.random.rand()
        """
        notebook.run(source, **options)
        return [*notebook["start"], float(notebook["x"]), float(notebook["y"])]

    notebook.run_python("rng = np.random.default_rng()")
    assert np.not_equal(collect_samples(), collect_samples()).all()
    assert np.not_equal(collect_samples(seed=1), collect_samples(seed=2)).all()
    assert collect_samples(seed=1) == collect_samples(seed=1)


def test_seeded_generator_matches_numpy_outside_control_flow(notebook):
    notebook.run(
        "rng = np.random.default_rng(5)\nx = rng.normal(size=3)\nw = ops.Relu(x)\ny = rng.normal(w, 0)", seed=1
    )
    assert (notebook["x"] == np.random.default_rng(5).normal(size=3)).all() and (notebook["y"] == notebook["w"]).all()


def test_shuffle_updates_in_place(notebook, backend):
    notebook.run("x = np.arange(50)\nfor i in range(2):\n    np.random.shuffle(x)")
    assert sorted(notebook["x"]) == list(range(50)) != notebook["x"].tolist()
