"""The structured IR and the control-flow graph of a program, with their analyses."""

from netbuilder.program_ir import structured
from netbuilder.program_ir.analysis.input_types import infer_input_type
from netbuilder.program_ir.analysis.liveness import compute_liveness
from netbuilder.program_ir.analysis.type_inference import infer_output_types
from netbuilder.program_ir.analysis.use_def import compute_use_defs
from netbuilder.program_ir.cfg import (
    Apply,
    ConditionalBranch,
    ControlFlowGraph,
    Fork,
    Instruction,
    LoopHeader,
    LoopSpan,
    contains_slot,
    encode_slot_mask,
)
from netbuilder.program_ir.from_proto import (
    INSERTED_OPERATOR_NAME,
    OBSERVER_ARGUMENT,
    OBSERVERS,
    RANDOM_STREAM_PREFIX,
    TEMPORARIES_ARGUMENT,
    build_call,
    build_net_ir,
    build_structured_ir,
    create_call,
    is_loop_step,
    list_temporaries,
)
from netbuilder.program_ir.lowering import Executable, lower_to_cfg
from netbuilder.program_ir.passes.copy_coalescing import coalesce_copies
from netbuilder.program_ir.passes.dead_code import eliminate_dead_code
from netbuilder.program_ir.passes.insertion import insert_nodes
from netbuilder.program_ir.passes.renaming import rename_blobs
from netbuilder.program_ir.printer import format_cfg, format_nodes
from netbuilder.program_ir.structured import (
    Block,
    Body,
    Branch,
    Break,
    Call,
    Loop,
    Node,
    Origin,
    demangle_name,
    walk_calls,
)
from netbuilder.program_ir.to_proto import build_operator_protos

__all__ = [
    "INSERTED_OPERATOR_NAME",
    "OBSERVERS",
    "OBSERVER_ARGUMENT",
    "RANDOM_STREAM_PREFIX",
    "TEMPORARIES_ARGUMENT",
    "Apply",
    "Block",
    "Body",
    "Branch",
    "Break",
    "Call",
    "ConditionalBranch",
    "ControlFlowGraph",
    "Executable",
    "Fork",
    "Instruction",
    "Loop",
    "LoopHeader",
    "LoopSpan",
    "Node",
    "Origin",
    "build_call",
    "build_net_ir",
    "build_operator_protos",
    "build_structured_ir",
    "coalesce_copies",
    "compute_liveness",
    "compute_use_defs",
    "contains_slot",
    "create_call",
    "demangle_name",
    "eliminate_dead_code",
    "encode_slot_mask",
    "format_cfg",
    "format_nodes",
    "infer_input_type",
    "infer_output_types",
    "insert_nodes",
    "is_loop_step",
    "list_temporaries",
    "lower_to_cfg",
    "rename_blobs",
    "structured",
    "walk_calls",
]
