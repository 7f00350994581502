"""The gradient of loops and branches, on the structured IR.

The forward pass gains calls that count how far it gets, and that push onto tapes the values which the backward pass
needs. A body runs its nodes cyclically until a `Break`, so the count is enough to visit them again in reverse,
whichever exit was taken. Each active blob has an adjoint: the gradient of the value that the blob holds at that point.
"""

from .activity import ActivityAnalysis, is_discrete
from .recording import Environment
from .reversal import ControlFlowGradient, differentiate_control_flow

__all__ = ["ActivityAnalysis", "ControlFlowGradient", "Environment", "differentiate_control_flow", "is_discrete"]
