"""Random sampling in staged Python: from a stream whose state is a blob, or from a NumPy generator."""

import functools
from typing import Any

import numpy as np

from netbuilder.primitives import Array, as_array

from ..definition import operator
from ..random import Stream, create_state_from_seed
from ..traits import Trait
from .calls import apply_call_pattern
from .distributions import SAMPLERS
from .objects import HostObject

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState)
GENERATOR_METHODS = frozenset([*SAMPLERS, "random_sample", "rand", "randn", "seed"])


@operator(takes="values", outputs=2, atomic=True, traits=Trait.STAGED | Trait.IMPURE | Trait.DATA_MOVEMENT)
def PyDraw(state: Any, *operands: Any, function: str, call: str) -> tuple[Array, Array]:
    """Return the result of the generator method `function`, and the next `state`. `call` is as in PyFunction."""
    if function not in SAMPLERS:
        raise ValueError(f"the generator method {function!r} is not supported")
    stream = Stream(as_array(state))
    samples = apply_call_pattern(functools.partial(SAMPLERS[function], stream), call, operands)
    return samples, stream.state


@operator(takes="values", gradient="none", traceable=False, traits=Trait.STAGED | Trait.IMPURE)
def PyGenerator(*operands: Any, function: str, call: str = "[[], {}]", random: Stream) -> HostObject:
    """Return a NumPy generator: a new `default_rng` or `RandomState`, or the `global` one of `np.random`.

    `call` is as in PyFunction. Without operands, the seed comes from the run's random stream.
    """
    if function == "global":
        return HostObject(np.random.random.__self__)  # type: ignore[attr-defined]
    if function not in ("default_rng", "RandomState"):
        raise ValueError(f"function must be 'default_rng', 'RandomState' or 'global', got {function!r}")
    create_generator = getattr(np.random, function)
    if operands:
        return HostObject(apply_call_pattern(create_generator, call, operands))
    return HostObject(create_generator(np.random.MT19937(int(random.bits([])))))


@operator(takes="values", gradient="none", traceable=False, traits=Trait.STAGED | Trait.IMPURE)
def PyGeneratorCall(generator: Any, *operands: Any, function: str, call: str) -> Any:
    """Call the method `function` of a NumPy generator, which uses NumPy's algorithms. `call` is as in PyFunction."""
    if function not in GENERATOR_METHODS:
        raise ValueError(f"the generator method {function!r} is not supported")
    result = apply_call_pattern(getattr(_unwrap_generator(generator), function), call, operands)
    return False if result is None else result


@operator(takes="values", gradient="none", traceable=False, traits=Trait.STAGED | Trait.IMPURE)
def PyStreamState(generator: Any) -> Array:
    """Return the state of a new stream for PyDraw, seeded from a NumPy generator."""
    return create_state_from_seed(int.from_bytes(_unwrap_generator(generator).bytes(8)))


def _unwrap_generator(value: Any) -> np.random.Generator | np.random.RandomState:
    generator = value.value if isinstance(value, HostObject) else value
    if not isinstance(value, HostObject) or not isinstance(generator, GENERATOR_TYPES):
        raise TypeError(f"expected a generator of np.random, but found {type(generator).__name__}")
    return generator
