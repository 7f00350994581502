from program_ir_helpers import dedent_text, make_call, make_cfg, make_constant

from netbuilder.program_ir.analysis.liveness import compute_liveness
from netbuilder.program_ir.passes.jump_threading import skip_dead_flag_stores, thread_jumps
from netbuilder.program_ir.printer import format_cfg
from netbuilder.program_ir.structured import Branch, Break

# `if c: break`, as steps express it.
BREAK_THROUGH_FLAG = (
    Branch("c", then=(make_constant("stop", True),), otherwise=(make_constant("stop", False),)),
    Branch("stop", then=(Break(),)),
    make_call("Relu", "x", "y"),
)


def test_a_branch_on_a_known_flag_is_bypassed():
    cfg = make_cfg(*BREAK_THROUGH_FLAG, private="stop")
    thread_jumps(cfg)
    assert format_cfg(cfg) == dedent_text("""
        0: jump -> 1
        1: branch c -> False: 4, True: 2
        2: stop = Constant(value=True, kind='number') -> exit
        4: stop = Constant(value=False, kind='number') -> 8
        8: y = Relu(x) -> exit
    """)


def test_the_stores_of_a_dead_flag_are_skipped():
    cfg = make_cfg(*BREAK_THROUGH_FLAG, private="stop")
    thread_jumps(cfg)
    cfg.live_masks = compute_liveness(cfg)
    skip_dead_flag_stores(cfg)
    assert format_cfg(cfg) == dedent_text("""
        0: jump -> 1
        1: branch c -> False: 8, True: exit
        8: y = Relu(x) -> exit
    """)


def test_a_visible_blob_is_not_a_flag():
    cfg = make_cfg(*BREAK_THROUGH_FLAG)
    thread_jumps(cfg)
    assert "branch stop" in format_cfg(cfg)


def test_a_flag_that_differs_between_paths_is_tested():
    set_flag, test_flag, relu = BREAK_THROUGH_FLAG
    cfg = make_cfg(set_flag, relu, test_flag, relu, private="stop")
    thread_jumps(cfg)
    assert "branch stop" in format_cfg(cfg)
