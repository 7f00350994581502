from program_ir_helpers import assert_nodes_match, make_call

from netbuilder.program_ir.passes.insertion import insert_nodes
from netbuilder.program_ir.structured import Branch


def test_nodes_are_found_by_identity_at_any_depth():
    nested_call = make_call("Relu", "x", "x")
    branch = Branch("c", then=(nested_call, make_call("Relu", "x", "x")))
    before = {branch: [make_call("Sin", "x", "a")]}
    after = {nested_call: [make_call("Sin", "x", "b")]}
    expected = """
        a = Sin(x)
        if c:
            x = Relu(x)
            b = Sin(x)
            x = Relu(x)
    """
    assert_nodes_match(insert_nodes((branch,), before, after), expected)
