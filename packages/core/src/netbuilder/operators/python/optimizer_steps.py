"""An optimizer's update whose hyperparameters are variables of a cell, so that they can change during a run."""

import json
from collections.abc import Sequence
from typing import Any

from netbuilder.primitives import as_array

from ..caffe2 import optimizers, sparse_optimizers
from ..definition import UNBOUNDED, operator
from ..traits import Trait

_UPDATE_OPERATORS = {
    update.name: update
    for update in (
        optimizers.Adagrad,
        optimizers.Adam,
        optimizers.Ftrl,
        optimizers.MomentumSGDUpdate,
        optimizers.RmsProp,
        sparse_optimizers.RowWiseSparseAdagrad,
        sparse_optimizers.RowWiseSparseAdam,
        sparse_optimizers.SmartDecaySparseAdam,
        sparse_optimizers.SparseAdagrad,
        sparse_optimizers.SparseAdam,
        sparse_optimizers.SparseFtrl,
        sparse_optimizers.SparseMomentumSGDUpdate,
    )
}


@operator(takes="values", outputs=(1, UNBOUNDED), gradient="none", atomic=True, traits=Trait.STAGED | Trait.IMPURE)
def PyOptimizerStep(*inputs: Any, op: str, variables: Sequence[str], constants: str) -> tuple[Any, ...]:
    """Apply the operator `op`. The last inputs are its arguments `variables`; `constants` has the rest, as JSON."""
    if op not in _UPDATE_OPERATORS:
        raise ValueError(f"op must be one of {', '.join(_UPDATE_OPERATORS)}, got {op!r}")
    operand_count = len(inputs) - len(variables)
    arguments = json.loads(constants) | dict(zip(variables, inputs[operand_count:], strict=True))
    return tuple(map(as_array, _UPDATE_OPERATORS[op](*map(as_array, inputs[:operand_count]), **arguments)))
