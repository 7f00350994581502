"""Regularizers: penalty terms of the loss, and constraints that are applied after each update."""

from typing import Any

from netbuilder.core import BlobReference, GradientSlice, Net

from .updates import list_all_rows


class Regularizer:
    """The base class, which adds neither a penalty nor a constraint."""

    def add_penalties(self, net: Net, param: BlobReference) -> list[BlobReference]:
        """Add the operators of the penalty terms for `param`, and return their blobs."""
        return []

    def add_constraint(self, net: Net, param: BlobReference, gradient: Any) -> None:
        """Add the operators that constrain `param` after its update."""


class _LpNorm(Regularizer):
    p: int

    def __init__(self, reg_lambda: float) -> None:
        if not reg_lambda >= 0:
            raise ValueError(f"reg_lambda must be non-negative, got {reg_lambda}")
        self.reg_lambda = reg_lambda

    def add_penalties(self, net: Net, param: BlobReference) -> list[BlobReference]:
        penalty = net.NextBlob(f"{param}_l{self.p}_regularization")
        return [net.Scale(net.LpNorm(param, p=self.p), penalty, scale=float(self.reg_lambda))]


class L1Norm(_LpNorm):
    """Adds `reg_lambda * sum(abs(param))` to the loss."""

    p = 1


class L2Norm(_LpNorm):
    """Adds `reg_lambda * sum(param ** 2)` to the loss."""

    p = 2


class MaxNorm(Regularizer):
    """After each update, scales the rows that it changed down to an L2 norm of at most `norm`."""

    def __init__(self, norm: float = 1.0) -> None:
        if not norm > 0:
            raise ValueError(f"norm must be positive, got {norm}")
        self.norm = norm

    def add_constraint(self, net: Net, param: BlobReference, gradient: Any) -> None:
        if isinstance(gradient, GradientSlice):
            row_indices = net.NormalizeRowIndices([param, gradient.indices])
        else:
            row_indices = list_all_rows(net, param)
        net.SparseNormalize([param, row_indices], param, use_max_norm=True, norm=float(self.norm))
