from program_ir_helpers import assert_nodes_match, dedent_text, make_call, make_cfg

from netbuilder.program_ir.printer import format_cfg
from netbuilder.program_ir.structured import Loop, Parallel

THREADS = Parallel(
    threads=(Loop("train", (make_call("Scale", "x", "x", scale=0.5),), iteration_count=3),),
    reporters=((make_call("Print", "x"), 0.25),),
)


def test_threads_in_the_structured_ir():
    expected = """
        parallel:
            thread:
                loop 'train' 3 times:
                    x = Scale(x, scale=0.5)
            every 0.25 s:
                Print(x)
    """
    assert_nodes_match([THREADS], expected)


def test_threads_in_the_control_flow_graph():
    assert format_cfg(make_cfg(THREADS)) == dedent_text("""
        0: jump -> 1
        1: fork -> exit
            thread:
                0: jump -> 1
                1: loop#-2 = Constant(value=0, kind='number') -> 2
                2: loop#-3 = Constant(value=3, kind='number') -> 3
                3: loop header -> 4
                4: loop#-4, loop#-2 = CountPass(loop#-2, loop#-3) -> 5
                5: branch loop#-4 -> False: 8, True: 6
                6: jump -> exit
                8: x = Scale(x, scale=0.5) -> 9
                9: jump -> 3
            every 0.25 s:
                0: jump -> 1
                1: Print(x) -> exit
    """)
