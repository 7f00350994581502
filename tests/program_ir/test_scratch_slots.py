from program_ir_helpers import make_call, make_cfg

from netbuilder.program_ir.analysis.scratch_slots import compute_scratch_masks
from netbuilder.program_ir.cfg import decode_slot_mask
from netbuilder.program_ir.structured import Parallel


def test_a_scratch_slot_is_hidden_and_belongs_to_one_thread():
    threads = (make_call("Add", "shared first", "visible"), make_call("Relu", "shared", "second"))
    root = make_cfg(Parallel(threads))
    masks = compute_scratch_masks(list(root.iter_thread_graphs()), {"shared", "first", "second"})
    assert [[root.blob_names[slot] for slot in decode_slot_mask(mask)] for mask in masks] == [[], ["first"], ["second"]]
