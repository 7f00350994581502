import dataclasses

import pytest
from program_ir_helpers import make_call, make_step_ir

from netbuilder import proto
from netbuilder.program_ir.lowering import lower_to_cfg
from netbuilder.program_ir.structured import Block, Branch, Break, Parallel
from netbuilder.program_ir.verifier import InvalidProgramError, verify_cfg, verify_structured_ir

RELU = make_call("Relu", "x", "x")
DRAW = make_call("UniformFill", "", "x")
SEEDED_DRAW = dataclasses.replace(DRAW, stream="stream")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Block("block", (Parallel((Branch("x", then=(Break(),)),)),)), "no enclosing Block or Loop in its thread"),
        (dataclasses.replace(RELU, inputs=()), r"`x = Relu\(\)` does not match its operator"),
        (make_call("If", "x", then_net=proto.NetDef()), "must be a Branch or a Loop"),
        (make_call("Do", "x", "x", net=proto.NetDef()), "must be a Block"),
        (make_call("Relu", "missing", "x"), r"\['missing'\] are not declared"),
        (DRAW, "undeclared stream None"),
        (Parallel((SEEDED_DRAW, SEEDED_DRAW)), "2 concurrent threads share the stream 'stream'"),
    ],
)
def test_invalid_structured_ir_is_rejected(node, message):
    with pytest.raises(InvalidProgramError, match=message):
        verify_structured_ir(make_step_ir(node, existing="x", streams={"stream": None}))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("targets", [2, 3], r"targets \[2, 3\], expected 1"),
        ("targets", [9], "target 9, outside 0 to 3"),
        ("targets", [0], "back edge to pc 0"),
        ("writes", (7,), "accesses slot 7"),
        ("reads", (0, 2), "live mask"),
        ("freed_slots", [(1,)], "frees 't'"),
    ],
)
def test_an_invalid_graph_is_rejected(field, value, message):
    step_ir = make_step_ir(make_call("Relu", "x", "t"), make_call("Relu", "t", "y"), private="t")
    cfg = lower_to_cfg(step_ir).cfg
    verify_cfg(cfg)
    setattr(cfg.instructions[1], field, value)
    with pytest.raises(InvalidProgramError, match=message):
        verify_cfg(cfg)
