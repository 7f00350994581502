"""The exception that an export raises."""

from netbuilder.errors import NetBuilderError


class ExportError(NetBuilderError, ValueError):
    """Raised when a program cannot be exported as an ONNX model."""
