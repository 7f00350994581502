"""The rules that lower NumPy's functions and Python's operators to primitives, by subject.

A rule has the name and the parameter names of the function that it lowers, because staged calls are bound to its
signature. Importing this package registers all rules.
"""

from . import (  # noqa: F401
    comparison,
    counting,
    diagonals,
    einsum,
    linear_algebra,
    numerical,
    python_math,
    python_operators,
    rearranging,
    sorting,
    statistics,
)
