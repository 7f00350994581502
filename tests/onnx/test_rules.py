"""The exporter has a rule for each primitive."""

import numpy as np
import pytest
from exported import export_cell

from netbuilder.onnx import ExportError
from netbuilder.onnx.rules import RULES
from netbuilder.tensor_ir import FusionClass, primitives


def test_each_primitive_has_a_rule():
    computed = [primitive for primitive in primitives.list_primitives() if primitive.fusion_class != FusionClass.LEAF]
    assert [primitive for primitive in computed if primitive not in RULES] == [
        primitives.WINOGRAD_CONV
    ]  # a pass makes it


@pytest.mark.parametrize(
    ("expression", "primitive_name"),
    [
        ("np.linalg.inv(x)", "solve"),
        ("math.erfc(x[0, 0])", "erfc"),
        ("math.gamma(x[0, 0])", "gamma"),
        ("math.lgamma(x[0, 0])", "lgamma"),
    ],
)
def test_unsupported_primitive_is_named_in_the_error(expression, primitive_name):
    with pytest.raises(ExportError, match=f"ONNX has no operator for {primitive_name}"):
        export_cell(f"import math\nresult = {expression}", ["result"], x=np.eye(2))
