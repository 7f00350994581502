"""Traced indexing agrees with NumPy on random keys, with static and with dynamic sizes."""

import numpy as np
import pytest
from traced_graphs import trace_function

from netbuilder.primitives import add_at, get_at, set_at


def generate_key(rng, shape):
    """Return a key of any kind. Some keys have indices that are out of bounds."""
    items = []
    for size in shape[: rng.integers(len(shape) + 1)]:
        start, stop = (rng.choice([None, int(rng.integers(-6, 7))]) for _ in range(2))
        options = [
            slice(start, stop, int(rng.choice([1, 1, 2, -1, -3]))),
            int(rng.integers(-size, size + 1)),
            rng.integers(-size, size, 2),
            rng.integers(-size, size, (3, 1)),
            rng.permutation(size) < 2,
        ]
        items.append(options[rng.integers(len(options))])
    if rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), None)
    if len(items) >= len(shape) and rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), ...)
    return tuple(items)


@pytest.mark.parametrize("has_dynamic_sizes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_keys_match_numpy(seed, has_dynamic_sizes):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        x = rng.normal(size=rng.integers(2, 5, 3))
        key = generate_key(rng, x.shape)
        functions = [
            lambda x, key=key: get_at(x, key),
            lambda x, key=key: set_at(x, key, -get_at(x, key)),
            lambda x, key=key: add_at(x, key, 1.5),
        ]
        try:
            x[key]
        except IndexError:
            assert_key_is_rejected(functions[0], x, has_dynamic_sizes)
            continue
        for function in functions:
            trace = trace_function(function, x, has_dynamic_sizes=has_dynamic_sizes)
            assert trace.evaluate_guards(x), key
            np.testing.assert_array_equal(trace.evaluate_output(x), function(x), strict=True, err_msg=str(key))


def assert_key_is_rejected(function, x, has_dynamic_sizes):
    """Assert that tracing raises, or that a guard fails."""
    try:
        trace = trace_function(function, x, has_dynamic_sizes=has_dynamic_sizes)
    except IndexError:
        return
    assert not trace.evaluate_guards(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, -4], "index -4 is out of bounds for axis 1 with size 3"),
        (lambda x: x[0, 0, 0], "too many indices for an array of rank 2: got 3"),
        (lambda x: x[1.5], "indices must be integers or booleans, got float64"),
    ],
)
def test_error_names_the_invalid_index(function, message):
    with pytest.raises(IndexError, match=message):
        trace_function(function, np.ones((2, 3)))
