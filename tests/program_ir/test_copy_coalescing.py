import random

import numpy as np
import pytest
from program_ir_helpers import assert_nodes_match, make_call, run_net

from netbuilder import proto
from netbuilder.program_ir.passes.copy_coalescing import coalesce_copies
from netbuilder.program_ir.structured import Branch
from netbuilder.program_ir.to_proto import build_operator_protos

PRODUCER = make_call("Relu", "x", "t")
COPY = make_call("PyAssign", "t", "x")
READ_SOURCE = make_call("Sqr", "t", "y")


def test_a_chain_of_copies_is_coalesced():
    body = (PRODUCER, make_call("PyAssign", "t", "u"), make_call("PyAssign", "u", "x"), READ_SOURCE)
    (body,) = coalesce_copies([body], {"t", "u"})
    expected = """
        x = Relu(x)
        y = Sqr(x)
    """
    assert_nodes_match(body, expected)


@pytest.mark.parametrize(
    "bodies",
    [
        [(PRODUCER, make_call("Sqr", "x", "y"), COPY)],
        [(PRODUCER, make_call("Sqr", "w", "x"), COPY)],
        [(PRODUCER, COPY, make_call("Sqr", "w", "x"), READ_SOURCE)],
        [(PRODUCER, Branch("c", then=(make_call("Sqr", "x", "y"),)), COPY)],
        [(READ_SOURCE, PRODUCER, COPY)],
        [(make_call("Relu", "t", "t"), COPY)],
        [(PRODUCER, PRODUCER, COPY)],
        [(PRODUCER, COPY), (READ_SOURCE,)],
    ],
    ids=[
        "old target is read",
        "target is written before the copy",
        "target is written while the source is live",
        "old target is read in a branch",
        "source is read before its write",
        "source is read by its writer",
        "source has two writers",
        "source is read in another net",
    ],
)
def test_interfering_blobs_are_not_coalesced(bodies):
    assert coalesce_copies(bodies, {"t"}) == bodies


@pytest.mark.parametrize("seed", range(20))
def test_coalescing_preserves_the_results(seed):
    rng = random.Random(seed)
    inputs = {"a": np.array([0.5]), "b": np.array([0.25]), "c": np.array([2.0])}
    temporaries = []
    body = []
    for index in range(12):
        operands = " ".join(rng.choices([*inputs, *temporaries[-2:]], k=2))
        temporaries.append(f"t{index}")
        body.append(make_call(rng.choice(["Add", "Sub"]), operands, temporaries[-1]))
        body.append(make_call("PyAssign", rng.choice(temporaries[-2:]), rng.choice("abc")))

    (coalesced,) = coalesce_copies([tuple(body)], temporaries)
    assert len(coalesced) < len(body)
    expected = run_net(proto.NetDef(op=build_operator_protos(body)), inputs, "abc")
    assert run_net(proto.NetDef(op=build_operator_protos(coalesced)), inputs, "abc") == expected
