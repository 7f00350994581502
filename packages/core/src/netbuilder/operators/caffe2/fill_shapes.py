"""The shape of a fill, which comes from its arguments or from an input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from netbuilder.primitives import Array, as_size, require

from ..checks import check_rank

Sizes = Sequence[int]


class ShapeArguments(NamedTuple):
    """The arguments that specify the shape of a fill."""

    shape: Sizes = ()
    input_as_shape: bool = False
    extra_shape: Sizes = ()


def resolve_fill_shape(like: Array | None, shape: Sizes, input_as_shape: bool, extra_shape: Sizes) -> tuple[Any, ...]:
    """Return `shape`, or the shape of `like` (its values with `input_as_shape`) followed by `extra_shape`."""
    if like is None:
        if input_as_shape or extra_shape:
            raise ValueError(f"input_as_shape={input_as_shape} and extra_shape={list(extra_shape)} need an input")
        sizes = tuple(shape)
    elif shape:
        raise ValueError(f"specify either an input or a shape, not both; got shape={list(shape)}")
    elif input_as_shape:
        check_rank(like, 1, "with input_as_shape, the input")
        sizes = (*(as_size(like[axis]) for axis in range(like.shape[0])), *extra_shape)
    else:
        sizes = (*like.shape, *extra_shape)
    for size in sizes:
        require(size >= 0, lambda: f"the shape {list(sizes)} has a negative size")
    return sizes
