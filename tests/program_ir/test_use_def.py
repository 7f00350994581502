import pytest
from program_ir_helpers import make_call

from netbuilder.program_ir.analysis.use_def import compute_use_defs
from netbuilder.program_ir.structured import Block, Branch, Break, Loop, Parallel, create_while_loop

WRITE_A = make_call("Relu", "x", "a")
WRITE_B = make_call("Relu", "x", "b")
READ_A = make_call("Relu", "a", "y")
EXIT = Branch("c", then=(Break(),))


def test_the_sets_are_in_program_order():
    use_defs = compute_use_defs([make_call("Add", "z x", "t"), make_call("Add", "t a", "b")])
    assert list(use_defs.reads) == ["z", "x", "t", "a"]
    assert list(use_defs.exposed_reads) == ["z", "x", "a"]
    assert list(use_defs.writes) == ["t", "b"]


@pytest.mark.parametrize(
    ("node", "definite_writes"),
    [
        (WRITE_A, "a"),
        (Branch("c", (WRITE_A,)), ""),
        (Branch("c", (WRITE_A, WRITE_B), (WRITE_A,)), "a"),
        (Block("block", (WRITE_B, EXIT, WRITE_A)), "b"),
        (Block("block", (Branch("c", (WRITE_A, Break()), (WRITE_B,)), WRITE_A)), "a"),
        (Loop("loop", (WRITE_A,), iteration_count=0), ""),
        (Loop("loop", (WRITE_A, EXIT, WRITE_B), iteration_count=2), "a"),
        (create_while_loop("loop", "c", test=(WRITE_B,), body=(WRITE_A,)), "b"),
        (Parallel((WRITE_A, WRITE_B)), "ab"),
    ],
)
def test_only_a_write_on_every_path_hides_a_later_read(node, definite_writes):
    assert compute_use_defs([node]).definite_writes == set(definite_writes)
    assert ("a" in compute_use_defs([node, READ_A]).exposed_reads) == ("a" not in definite_writes)


def test_a_write_in_another_thread_does_not_hide_a_read():
    assert "a" in compute_use_defs([Parallel((WRITE_A, READ_A))]).exposed_reads


def test_an_updated_input_is_both_read_and_written():
    use_defs = compute_use_defs([make_call("CountUp", "counter", "previous")])
    assert set(use_defs.exposed_reads) == {"counter"}
    assert set(use_defs.writes) == {"counter", "previous"}
