from program_ir_helpers import assert_nodes_match, make_call

from netbuilder.program_ir.passes.renaming import rename_blobs
from netbuilder.program_ir.structured import create_while_loop


def test_conditions_and_nested_calls_are_renamed():
    loop = create_while_loop("loop", "c", test=(make_call("LT", "x w", "c"),), body=(make_call("Sqr", "x", "x"),))
    expected = """
        loop 'loop':
            C = LT(X, W)
            if C:
                pass
            else:
                break
            X = Sqr(X)
    """
    assert_nodes_match(rename_blobs((loop,), str.upper), expected)
