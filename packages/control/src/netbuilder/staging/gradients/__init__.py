"""`ops.gradients`: the adapter from staged code to `netbuilder.autodiff`."""

from .backward_pass import compute_gradients
from .parameters import map_leaves

__all__ = ["compute_gradients", "map_leaves"]
