"""The magics, and the inspector that shows programs and their runs."""

from .sliders import bind

__all__ = ["bind"]
