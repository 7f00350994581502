import numpy as np
from program_ir_helpers import make_call, make_constant

from netbuilder import proto
from netbuilder.autodiff.control_flow import ActivityAnalysis
from netbuilder.program_ir.structured import Branch, Loop
from netbuilder.values import get_value_type

FLOATS = get_value_type(np.zeros(3))


def analyze_loop(*body, local_blobs=(), **input_types):
    return ActivityAnalysis(Loop("loop", body), input_types, local_blobs)


def test_dependences_follow_the_back_edge():
    activity = analyze_loop(make_call("Sin", "a", "y"), make_call("Mul", "x w", "a"), a=FLOATS, x=FLOATS, w=FLOATS)
    assert activity.find_varied(["x"]) == {"x", "a", "y"}
    assert activity.find_useful(["y"]) == {"y", "a", "x", "w"}


def test_integers_and_stopped_gradients_are_not_varied():
    cast = make_call("Cast", "x", "index", to=proto.TensorProto.INT64)
    activity = analyze_loop(cast, make_call("StopGradient", "x", "stopped"), x=FLOATS)
    assert activity.find_varied(["x"]) == {"x"}


def test_a_float_input_stays_varied_if_a_branch_assigns_it_an_integer():
    activity = analyze_loop(Branch("c", then=(make_constant("x", 1),)), make_call("PyAssign", "x", "y"), x=FLOATS)
    assert activity.find_varied(["x"]) == {"x", "y"}


def test_a_constant_is_local_and_has_one_writer():
    calls = [make_constant(blob, 1) for blob in ("once", "twice", "twice", "outer")]
    activity = analyze_loop(*calls, local_blobs={"once", "twice"})
    assert activity.constants == {"once"}
    assert activity.types["once"] == 1
    assert activity.types["twice"] == get_value_type(1)
