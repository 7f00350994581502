"""Run-time values, and their tracers, have the expected types."""

import numpy as np
import pytest

from netbuilder.tensor_ir import Graph
from netbuilder.tracing import create_placeholder
from netbuilder.values import Composite, RemoteValue, assemble_parts, get_parts, get_value_type, to_host


class Pair(Composite):
    description = "a pair"


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (True, "bool"),
        (1.5, "float"),
        (np.int32(1), "int32[]"),
        (np.ones((2, 3), np.float32), "float32[2, 3]"),
        (Pair(np.ones(2), 7), "a pair"),
    ],
)
def test_placeholder_has_the_type_of_the_value(value, expected_text):
    value_type = get_value_type(value)
    assert str(value_type) == expected_text
    assert get_value_type(assemble_parts(value_type.container, get_parts(value))) == value_type
    with Graph().record_nodes():
        assert get_value_type(create_placeholder(value_type)) == value_type
        assert get_value_type(create_placeholder(value_type.layout)) == value_type.layout


def test_widening_makes_only_the_differing_sizes_dynamic():
    assert str(get_value_type(np.ones((2, 3))).widen(get_value_type(np.ones((4, 3))))) == "float64[?, 3]"


@pytest.mark.parametrize("value", [np.ones(2, np.float16), np.array(["a"], object), {}])
def test_unsupported_value_is_not_traceable(value):
    assert not get_value_type(value).is_traceable


def test_remote_value_is_downloaded_once_and_only_on_demand():
    downloads = []

    class Remote(RemoteValue):
        def download(self):
            downloads.append(np.arange(3))
            return downloads[-1]

    value = Remote(get_value_type(np.arange(3)))
    assert str(get_value_type(value)) == "int64[3]"
    assert not downloads
    assert to_host(value).tolist() == np.asarray(value).tolist() == [0, 1, 2]
    assert len(downloads) == 1
