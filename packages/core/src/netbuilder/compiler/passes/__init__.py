"""The compiler passes, one in each module."""
