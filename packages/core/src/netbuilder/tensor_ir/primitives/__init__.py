"""The built-in primitives, as upper-case constants, and their parameter types.

To add a primitive, define and register it in the module for its subject. The star imports publish it. Then add one
rule to each back end and exporter; their coverage tests fail until it is there.
"""

# ruff: noqa: F403, F405
from ..leaves import CONSTANT as CONSTANT
from ..leaves import INPUT as INPUT
from ..registry import list_primitives as list_primitives
from .elementwise import *
from .export_only import *
from .indexing import *
from .linear_algebra import *
from .reduction import *
from .row_update import *
from .sequences import *
from .views import *
from .windows import *

ELEMENTWISE = frozenset(primitive for primitive in list_primitives() if isinstance(primitive, Elementwise))
UFUNCS = frozenset(primitive for primitive in ELEMENTWISE if isinstance(primitive, Ufunc))
COMPARISONS = frozenset(primitive for primitive in ELEMENTWISE if isinstance(primitive, Comparison))
OVERFLOWS = frozenset(primitive for primitive in ELEMENTWISE if isinstance(primitive, OverflowTest))
SPECIAL = frozenset(primitive for primitive in ELEMENTWISE if isinstance(primitive, SpecialFunction))
STRONG_ARITHMETIC = frozenset(primitive for primitive in ELEMENTWISE if isinstance(primitive, StrongArithmetic))
