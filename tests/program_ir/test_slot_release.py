from program_ir_helpers import dedent_text, make_call, make_cfg

from netbuilder.program_ir.analysis.liveness import compute_liveness
from netbuilder.program_ir.passes.slot_release import mark_dead_slots
from netbuilder.program_ir.printer import format_cfg
from netbuilder.program_ir.structured import Branch


def test_a_scratch_slot_is_freed_on_each_edge_where_it_dies():
    nodes = [make_call("Relu", "x", "t"), Branch("c", then=(make_call("Relu", "t", "unused"),))]
    cfg = make_cfg(*nodes, private="t unused")
    cfg.live_masks = compute_liveness(cfg)
    mark_dead_slots(cfg)
    assert format_cfg(cfg) == dedent_text("""
        0: jump -> 1
        1: t = Relu(x) -> 2
        2: branch c -> False: exit (free t), True: 3
        3: unused = Relu(t) -> 4 (free t, unused)
        4: jump -> exit
    """)
