"""Counter-based random numbers: each is a hash of a key and its index, so all back ends generate the same ones."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.primitives import Array, arange, as_array, map_row_chunks

STATE_INCREMENT = 0x9E3779B97F4A7C15  # that of SplitMix64


def _hash_bits(bits: Array) -> Array:
    """Apply the finalizer of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def create_state_from_seed(seed: int) -> Array:
    """Return the initial state of the stream with this `seed`."""
    return _hash_bits(np.array([seed % 2**64], np.uint64)).reshape(())


class Stream:
    """The random number generator of one operator call. Each sample advances `state`, a uint64 scalar."""

    def __init__(self, state: Array) -> None:
        self.state = state

    def bits(self, shape: Sequence[Any]) -> Array:
        """Sample uniform uint64 values."""
        return self._sample_array(shape, lambda bits: bits)

    def uniform(self, shape: Sequence[Any], dtype: DTypeLike) -> Array:
        """Sample uniform floats in [0, 1)."""
        return self._sample_array(shape, functools.partial(_convert_to_uniform, dtype))

    def normal(self, shape: Sequence[Any], dtype: DTypeLike) -> Array:
        """Sample floats from the standard normal distribution."""
        return self._sample_array(shape, functools.partial(_convert_to_normal, dtype), key_count=2)

    def _sample_array(self, shape: Sequence[Any], convert: Callable[..., Array], key_count: int = 1) -> Array:
        """Return `convert` applied to `key_count` arrays of random bits."""
        keys = []
        for _ in range(key_count):
            self.state = as_array(self.state + np.uint64(STATE_INCREMENT))
            keys.append(_hash_bits(self.state))
        if not len(shape):
            return as_array(convert(*(as_array(_hash_bits(key)) for key in keys)))

        def sample_elements(indices: Array) -> Array:
            return convert(*(_hash_bits(key + indices.astype(np.uint64) * np.uint64(STATE_INCREMENT)) for key in keys))

        return map_row_chunks(sample_elements, arange(math.prod(shape))).reshape(shape)


def _convert_to_uniform(dtype: DTypeLike, bits: Array) -> Array:
    """Use the high bits as the significand of a float in [0, 1)."""
    precision, integer_dtype = (24, np.int32) if dtype == np.float32 else (53, np.int64)
    significand = (bits >> (64 - precision)).astype(integer_dtype)
    return significand.astype(dtype) * 2.0**-precision


def _convert_to_normal(dtype: DTypeLike, radius_bits: Array, angle_bits: Array) -> Array:
    """Apply the Box-Muller transform."""
    radius = np.sqrt(-2 * np.log(1 - _convert_to_uniform(dtype, radius_bits)))
    angle = math.pi * (_convert_to_uniform(dtype, angle_bits) - 0.5)
    # The Taylor series of sin(angle) / angle is faster than the C library, and identical on all back ends.
    angle_squared = angle * angle
    sinc = 0.0
    degree = 13 if dtype == np.float32 else 21
    for power in range(degree, 0, -2):
        sinc = 1 / math.factorial(power) - angle_squared * sinc
    return radius * angle * sinc
