from program_ir_helpers import assert_nodes_match, make_call, make_constant

from netbuilder.program_ir.passes.dead_code import eliminate_dead_code
from netbuilder.program_ir.structured import Branch


def test_a_dead_chain_is_removed_across_nets_and_branches():
    first = (make_constant("a", 1), make_call("PyAssign", "x", "y"))
    second = (make_call("PyAssign", "a", "b"), Branch("c", then=(make_call("Relu", "b", "g", is_gradient=True),)))
    first, second = eliminate_dead_code([first, second], temporaries={"a", "b", "g"})
    expected = """
        y = PyAssign(x)
        if c:
            pass
    """
    assert_nodes_match(first + second, expected)


def test_a_call_that_may_fail_keeps_its_inputs():
    body = (make_constant("a", 0), make_call("PyOperator", "x a", "b", op="truediv"))
    assert eliminate_dead_code([body], temporaries={"a", "b"}) == [body]


def test_a_condition_counts_as_a_read():
    constant = make_constant("c", True)
    (body,) = eliminate_dead_code([(constant, Branch("c"))], temporaries={"c"})
    assert body[0] is constant


def test_only_the_unset_of_an_unused_blob_is_removed():
    body = (make_call("Unset", "", "a"), make_call("PyAssign", "x", "b"))
    assert eliminate_dead_code([body], temporaries=(), unused_blobs={"a", "b"}) == [body[1:]]
