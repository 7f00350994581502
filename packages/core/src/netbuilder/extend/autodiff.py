"""The backward pass over the program IR."""

from netbuilder.autodiff import backward_pass
from netbuilder.autodiff.backward_pass import BackwardWriter, TapeEntry, allocate_serial, backpropagate
from netbuilder.autodiff.control_flow import ActivityAnalysis, differentiate_control_flow, is_discrete

__all__ = [
    "ActivityAnalysis",
    "BackwardWriter",
    "TapeEntry",
    "allocate_serial",
    "backpropagate",
    "backward_pass",
    "differentiate_control_flow",
    "is_discrete",
]
