"""Renders block plans and kernel IR as the text of an LLVM module."""
