"""The sampling methods of NumPy's generators, on a counter-based stream. Names and parameters are NumPy's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbuilder.primitives import (
    Array,
    ValueCategory,
    arange,
    as_array,
    as_number,
    as_size,
    get_at,
    get_category,
    require,
)

from ..random import Stream

_LOW_32_BITS = 0xFFFFFFFF
_PROBABILITY_SUM_TOLERANCE = 1e-3


def _get_sample_shape(size: Any, *parameters: Array) -> list[Any]:
    """Return `size` as a shape, or the broadcast shape of `parameters` if `size` is None."""
    if size is None:
        return list(functools.reduce(np.add, map(as_array, parameters)).shape) if parameters else []
    shape = list(map(as_size, size if isinstance(size, tuple) else [size]))
    for length in shape:
        require(length >= 0, lambda: f"negative dimensions are not allowed, got size={tuple(shape)}")
    return shape


def _convert_result(samples: Array, size: Any) -> Array:
    """Return a Python number if one sample was requested without a `size`, and otherwise an array."""
    return as_number(samples) if size is None and not samples.ndim else as_array(samples)


def _sample_location_scale(sample: Callable[..., Array], size: Any, location: Array, scale: Array) -> Array:
    shape = _get_sample_shape(size, location, scale)
    samples = location + scale * as_array(sample(shape, np.float64))
    require(
        list(samples.shape) == shape,
        lambda: f"the parameters broadcast to shape {samples.shape}, but size is {tuple(shape)}",
    )
    return _convert_result(samples, size)


def _check_scale(scale: Array) -> None:
    require((scale >= 0) | (scale != scale), lambda: f"scale must not be negative, got {np.nanmin(scale)}")


def _sample_below(stream: Stream, limit: Array, shape: list[Any]) -> Array:
    """Sample integers in `range(limit)`, as the high half of the 128-bit product of `limit` and 64 random bits."""
    bits = stream.bits(shape)
    limit = as_array(limit).astype(np.uint64)
    bits_high, bits_low = bits >> 32, bits & _LOW_32_BITS
    limit_high, limit_low = limit >> 32, limit & _LOW_32_BITS
    middle = bits_high * limit_low + ((bits_low * limit_low) >> 32)
    high = bits_high * limit_high + (middle >> 32)
    carry = (bits_low * limit_high + (middle & _LOW_32_BITS)) >> 32
    return (high + carry).astype(np.int64)


def _get_population_size(population: Array, axis: int = 0) -> Any:
    """Return the length of an array along `axis`, or the value of an integer."""
    return as_array(population).shape[axis] if as_array(population).ndim else as_size(population)


def random(stream: Stream, size: Any = None, dtype: str = "float64") -> Array:
    return _convert_result(stream.uniform(_get_sample_shape(size), np.dtype(dtype)), size)


def standard_normal(stream: Stream, size: Any = None, dtype: str = "float64") -> Array:
    return _convert_result(stream.normal(_get_sample_shape(size), np.dtype(dtype)), size)


def uniform(stream: Stream, low: Array = 0.0, high: Array = 1.0, size: Any = None) -> Array:
    return _sample_location_scale(stream.uniform, size, low, high - low)


def normal(stream: Stream, loc: Array = 0.0, scale: Array = 1.0, size: Any = None) -> Array:
    _check_scale(scale)
    return _sample_location_scale(stream.normal, size, loc, scale)


def exponential(stream: Stream, scale: Array = 1.0, size: Any = None) -> Array:
    _check_scale(scale)
    return _sample_location_scale(functools.partial(_sample_standard_exponential, stream), size, 0.0, scale)


def _sample_standard_exponential(stream: Stream, shape: list[Any], dtype: type) -> Array:
    return -np.log(1 - stream.uniform(shape, dtype))


def integers(
    stream: Stream, low: Array, high: Array = None, size: Any = None, dtype: str = "int64", endpoint: bool = False
) -> Array:
    if high is None:
        low, high = 0, low
    low = as_array(low).astype(np.int64)
    high = as_array(high).astype(np.int64)
    require(low <= high if endpoint else low < high, lambda: f"low is not below high: low={low}, high={high}")
    minimum, maximum = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1))
    is_in_range = (low >= minimum) & (high + endpoint - 1 <= maximum)
    require(is_in_range, lambda: f"low={low} and high={high} are out of bounds for {dtype}")
    offsets = _sample_below(stream, high - low + endpoint, _get_sample_shape(size, low, high))
    samples = as_array((low + offsets).astype(dtype))
    return samples[()] if size is None else samples


def randint(stream: Stream, low: Array, high: Array = None, size: Any = None, dtype: str = "int64") -> Array:
    return _convert_result(integers(stream, low, high, size, dtype), size)


def permutation(stream: Stream, x: Array, axis: int = 0) -> Array:
    order = np.argsort(stream.bits([_get_population_size(x, axis)]))
    return np.take(x, order, axis) if as_array(x).ndim else order


def choice(stream: Stream, a: Array, size: Any = None, replace: bool = True, p: Array = None) -> Array:
    population_size = _get_population_size(a)
    shape = _get_sample_shape(size)
    require(population_size > 0, lambda: f"a must have a positive size, got {population_size}")
    if p is not None:
        _check_probabilities(p, population_size)
    if not replace:
        indices = _sample_without_replacement(stream, population_size, shape, p)
    elif p is None:
        indices = _sample_below(stream, population_size, shape)
    else:
        cumulative = np.cumsum(p.astype(np.float64))
        indices = np.searchsorted(cumulative, stream.uniform(shape, np.float64) * cumulative[-1], "right")
    if get_category(a) is ValueCategory.ARRAY and a.ndim:
        return get_at(a, indices).copy()
    return _convert_result(indices, size)


def _check_probabilities(p: Array, population_size: Any) -> None:
    require(p.shape == (population_size,), lambda: f"p must have shape ({population_size},), got {p.shape}")
    require(
        (p >= 0).all() & (abs(p.astype(np.float64).sum() - 1) < _PROBABILITY_SUM_TOLERANCE),
        lambda: f"p must be non-negative and sum to 1, got minimum {p.min()} and sum {p.sum()}",
    )


def _sample_without_replacement(stream: Stream, population_size: Any, shape: list[Any], p: Array | None) -> Array:
    """Return the indices of the smallest random keys. With `p`, the keys are exponential with the rates `p`."""
    sample_count = math.prod(shape)
    candidate_count = population_size if p is None else (p > 0).sum()
    require(
        sample_count <= candidate_count,
        lambda: f"cannot take {sample_count} samples from {candidate_count} candidates with replace=False",
    )
    if p is None:
        keys = stream.bits([population_size])
    else:
        keys = _sample_standard_exponential(stream, [population_size], np.float64) / p
    return get_at(np.argsort(keys), arange(sample_count)).reshape(shape)


SAMPLERS: dict[str, Callable[..., Array]] = {
    sampler.__name__: sampler
    for sampler in (random, standard_normal, uniform, normal, exponential, integers, randint, permutation, choice)
}
