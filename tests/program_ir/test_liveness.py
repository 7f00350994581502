import pytest
from program_ir_helpers import generate_net, make_call, make_cfg

from netbuilder.program_ir.analysis.liveness import compute_liveness
from netbuilder.program_ir.analysis.use_def import compute_use_defs
from netbuilder.program_ir.cfg import decode_slot_mask, encode_slot_mask
from netbuilder.program_ir.from_proto import build_net_ir
from netbuilder.program_ir.structured import create_while_loop


def decode_blobs(cfg, mask):
    return {cfg.blob_names[slot] for slot in decode_slot_mask(mask)}


def test_a_blob_is_live_from_its_write_to_its_last_read():
    cfg = make_cfg(make_call("Relu", "x", "t"), make_call("Add", "t w", "y"))
    live = compute_liveness(cfg, live_at_exit=encode_slot_mask([cfg.blob_names.index("y")]))
    assert [decode_blobs(cfg, mask) for mask in live[1:]] == [{"x", "w"}, {"t", "w"}, {"y"}]


def test_liveness_follows_back_edges():
    last_call = make_call("Relu", "t", "c")
    cfg = make_cfg(create_while_loop("loop", "c", (), (make_call("Relu", "x", "t"), last_call)))
    pc = next(pc for pc, instruction in enumerate(cfg.instructions) if getattr(instruction, "call", None) is last_call)
    assert decode_blobs(cfg, compute_liveness(cfg)[pc]) == {"t", "x"}


def test_a_predicate_can_ignore_the_reads_of_dead_instructions():
    def has_live_result(instruction, live_after):
        return bool(encode_slot_mask(instruction.writes) & live_after)

    cfg = make_cfg(make_call("Relu", "x", "t"), make_call("Relu", "t", "unused"), make_call("Relu", "w", "y"))
    live = compute_liveness(cfg, encode_slot_mask([cfg.blob_names.index("y")]), has_live_result)
    assert decode_blobs(cfg, live[0]) == {"w"}


@pytest.mark.parametrize("seed", range(20))
def test_the_live_blobs_at_the_entry_are_the_exposed_reads(seed):
    nodes = build_net_ir(generate_net(seed).Proto())[2:]  # without the initialization of `u` and `v`
    cfg = make_cfg(*nodes)
    assert decode_blobs(cfg, compute_liveness(cfg)[0]) == set(compute_use_defs(nodes).exposed_reads)
