"""`NetBuilder` and its blocks, on which `staging`, `tasks`, `data` and `control` are built."""

from .blocks import Block
from .builder import NetBuilder, get_current_builder, make_build_error

__all__ = ["Block", "NetBuilder", "get_current_builder", "make_build_error"]
