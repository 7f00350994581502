"""Operators that create random tensors, or seed the random stream. Shapes are specified as for the other fills."""

import math
from typing import Any

import numpy as np

from netbuilder.primitives import Array, as_array, check_room, require
from netbuilder.proto.tensors import decode_dtype

from ..checks import check_dtypes, check_positive
from ..definition import operator
from ..random import Stream, create_state_from_seed
from ..traits import Trait
from .fill_shapes import Sizes, resolve_fill_shape


def _resolve_bounds(low: Array, high: Array, min_argument: Any, max_argument: Any) -> tuple[Array, Array]:
    """Return the inputs `low` and `high` as scalars if they are given, and otherwise the arguments."""
    require((low is None) == (high is None), "the input low is given without the input high; pass both or neither")
    if low is None:
        low, high = min_argument, max_argument
    else:
        check_dtypes(low, high)
        low, high = low.reshape(()), high.reshape(())
    require(low <= high, lambda: f"min ({low}) must not exceed max ({high})")
    return low, high


@operator(gradient="none", traits=Trait.FILL | Trait.SHARDABLE_FILL)
def UniformFill(
    like: Array = None,
    low: Array = None,
    high: Array = None,
    *,
    shape: Sizes = (),
    min: float = 0.0,
    max: float = 1.0,
    input_as_shape: bool = False,
    extra_shape: Sizes = (),
    random: Stream,
) -> Array:
    """Sample floats uniformly between `min` and `max`, or between the inputs `low` and `high`."""
    low, high = _resolve_bounds(low, high, min, max)
    width = high - low
    return low + width * random.uniform(resolve_fill_shape(like, shape, input_as_shape, extra_shape), np.float32)


@operator(gradient="none", traits=Trait.FILL)
def UniformIntFill(
    like: Array = None,
    low: Array = None,
    high: Array = None,
    *,
    shape: Sizes = (),
    min: int = 0,
    max: int = 1,
    input_as_shape: bool = False,
    extra_shape: Sizes = (),
    random: Stream,
) -> Array:
    """Sample int32 values uniformly from `min` to `max` inclusive, or from the input `low` to the input `high`."""
    low, high = (bound.astype(np.int64) for bound in _resolve_bounds(low, high, np.int32(min), np.int32(max)))
    fractions = random.uniform(resolve_fill_shape(like, shape, input_as_shape, extra_shape), np.float64)
    return (low + (fractions * (high - low + 1)).astype(np.int64)).astype(np.int32)


@operator(gradient="none", traits=Trait.FILL | Trait.SHARDABLE_FILL)
def GaussianFill(
    like: Array = None,
    *,
    shape: Sizes = (),
    mean: float = 0.0,
    std: float = 1.0,
    input_as_shape: bool = False,
    extra_shape: Sizes = (),
    random: Stream,
) -> Array:
    """Sample float32 values from a normal distribution."""
    check_positive(std, "std")
    return mean + std * random.normal(resolve_fill_shape(like, shape, input_as_shape, extra_shape), np.float32)


@operator(gradient="none", traits=Trait.FILL | Trait.SHARDABLE_FILL)
def XavierFill(
    like: Array = None, *, shape: Sizes = (), input_as_shape: bool = False, extra_shape: Sizes = (), random: Stream
) -> Array:
    """Sample float32 values uniformly within ±sqrt(3 / fan_in). fan_in is the product of all sizes but the first."""
    sizes = resolve_fill_shape(like, shape, input_as_shape, extra_shape)
    fan_in = math.prod(sizes[1:]) or 1
    return (3 / fan_in) ** 0.5 * (2 * random.uniform(sizes, np.float32) - 1)


@operator(gradient="none", traits=Trait.FILL)
def MSRAFill(
    like: Array = None, *, shape: Sizes = (), input_as_shape: bool = False, extra_shape: Sizes = (), random: Stream
) -> Array:
    """Sample normal float32 values with variance 2 / fan_out. fan_out is the product of all sizes but the second."""
    sizes = resolve_fill_shape(like, shape, input_as_shape, extra_shape)
    require(len(sizes) >= 2, lambda: f"the shape needs at least two axes, got {list(sizes)}")
    fan_out = math.prod((sizes[0], *sizes[2:])) or 1
    return (2 / fan_out) ** 0.5 * random.normal(sizes, np.float32)


@operator(gradient="none", traceable=False, traits=Trait.FILL)
def UniqueUniformFill(
    like: Array = None,
    avoid: Array = None,
    *,
    min: int,
    max: int,
    dtype: int = 2,
    shape: Sizes = (),
    input_as_shape: bool = False,
    extra_shape: Sizes = (),
    random: Stream,
) -> Array:
    """Sample distinct integers uniformly from `min` to `max` inclusive, except those in `avoid`.

    The default `dtype` is int32.
    """
    sizes = resolve_fill_shape(like, shape, input_as_shape, extra_shape)
    excluded = np.unique(() if avoid is None else avoid)
    excluded_offsets = excluded[(excluded >= min) & (excluded <= max)].astype(np.int64) - min
    candidate_count = max - min + 1 - len(excluded_offsets)
    require(
        math.prod(sizes) <= candidate_count,
        lambda: f"cannot sample {math.prod(sizes)} of the {candidate_count} values from min={min} to max={max}",
    )
    check_room(sizes, np.int64)
    ranks = np.random.default_rng(int(random.bits(()))).choice(candidate_count, sizes, replace=False)
    skipped_counts = np.searchsorted(excluded_offsets - np.arange(len(excluded_offsets)), ranks, side="right")
    return np.asarray(min + ranks + skipped_counts).astype(decode_dtype(dtype))


@operator(outputs=0, traits=Trait.AUXILIARY)
def SeedRandom(offset: Array = None, *, seed: int = 0, random: Stream) -> tuple[()]:
    """Reset the random stream of this thread and its children from `seed` and the integer `offset`."""
    state = create_state_from_seed(seed)
    random.state = state if offset is None else as_array(state + offset.astype(np.uint64))
    return ()


@operator()
def SplitRandom(*, random: Stream) -> Array:
    """Return a random uint64 scalar. The runtime seeds the stream of a concurrent thread with it."""
    return random.bits(())
