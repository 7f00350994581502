import pytest

from netbuilder import core, proto
from netbuilder.program_ir.analysis.residuals import SavedResiduals, find_saved_residuals


def make_do(scope_blob, ops, is_gradient=False, **arguments):
    blobs = ["x", scope_blob]
    net = proto.NetDef(op=ops)
    op = core.CreateOperator("Do", blobs, blobs, net=net, inner_blobs=["x"], outer_blobs_idx=[0], **arguments)
    op.is_gradient_op = is_gradient
    return op


@pytest.mark.parametrize(("copies_inputs", "saved_inputs"), [(True, ["x"]), (False, [])])
def test_only_what_the_gradient_reads_is_saved(copies_inputs, saved_inputs):
    forward_ops = [core.CreateOperator("Sqr", "x", "square"), core.CreateOperator("Relu", "square", "unread")]
    backward_ops = [core.CreateOperator("Mul", ["x", "square"], "gradient")]
    ops = [
        make_do("scope", forward_ops, copy_external_blobs=copies_inputs),
        make_do("scope_without_gradient", forward_ops),
        make_do("scope", backward_ops, is_gradient=True),
    ]
    assert find_saved_residuals([proto.NetDef(op=ops)]) == {"scope": SavedResiduals(saved_inputs, ["square"])}
