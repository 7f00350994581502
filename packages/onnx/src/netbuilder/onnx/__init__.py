"""Export of programs as ONNX models."""

from typing import TYPE_CHECKING, Any

from .errors import ExportError

__all__ = ["ExportError", "export"]

if TYPE_CHECKING:
    from .model import export
else:

    def __getattr__(name: str) -> Any:
        if name == "export":  # the entry point is in this package, and must not import onnx
            from .model import export

            return export
        raise AttributeError(f"module 'netbuilder.onnx' has no attribute {name!r}")
