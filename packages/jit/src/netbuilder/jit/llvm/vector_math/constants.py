"""Mathematical constants, with more digits than a float has, for `split_constant`."""

import decimal
from fractions import Fraction

_CONTEXT = decimal.Context(prec=60)

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
LOG_2 = Fraction(_CONTEXT.ln(2))
LOG_10 = Fraction(_CONTEXT.ln(10))
