"""How a backward pass calls the gradient operator of a forward operator."""

from typing import NamedTuple


class GradientRule(NamedTuple):
    """The type, inputs and outputs of a gradient operator.

    Attributes:
        type: The name of the gradient operator.
        reads: Its inputs. `i0` is the forward operator's first input, `o0` its first output, and `g0` the gradient of
            that output. `i*` stands for all inputs, and `o*` for all outputs.
        writes: For each of its outputs, the index of the forward input whose gradient that is.
        requires_all_outputs: Whether it must have all of these outputs, even those that are unused.
        flags: The boolean arguments that it has set, in addition to the arguments of the forward operator.
        row_indices_input: If set, its first output has only the rows of input 0 that this forward input lists.
        fallback_rule: The rule to use if a gradient is requested that this rule does not compute.
    """

    type: str
    reads: tuple[str, ...]
    writes: tuple[int, ...]
    requires_all_outputs: bool = False
    flags: tuple[str, ...] = ()
    row_indices_input: int | None = None
    fallback_rule: "GradientRule | None" = None
