"""The rules that translate each primitive into ONNX operators, by subject."""

from . import elementwise, indexing, reductions, unsupported, where, windows  # noqa: F401 (they register rules)
from .table import RULES

__all__ = ["RULES"]
