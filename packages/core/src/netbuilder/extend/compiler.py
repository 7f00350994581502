"""What a back end implements, and the regions, schedules and block plans that it receives."""

from netbuilder.compiler.accesses import is_slice_update
from netbuilder.compiler.blocks import Block, Exit, ExitCause
from netbuilder.compiler.codegen import cost_model
from netbuilder.compiler.codegen.block_plan import (
    AllocationBarrier,
    BlobStore,
    BlockPlan,
    Edge,
    Guard,
    Hoisting,
    KernelCall,
    PlanOptions,
    PlanStep,
    SideExit,
)
from netbuilder.compiler.codegen.buffer_allocation import BufferPool
from netbuilder.compiler.codegen.cost_model import CostModel, estimate_element_count
from netbuilder.compiler.codegen.evaluator import ExpressionEvaluator
from netbuilder.compiler.codegen.frame_layout import (
    BUFFER_WORDS,
    CAPACITY,
    DATA,
    LOST,
    UNSET,
    UNTOUCHED,
    FrameSlot,
    read_scalar,
    write_scalar,
)
from netbuilder.compiler.codegen.kernel_ir import (
    AffineIndex,
    Expression,
    IndexTerm,
    IndexValue,
    Indices,
    IndirectIndex,
    KernelIR,
    Load,
    LoopVariable,
    Operation,
    Reduction,
    RowAccess,
    RowUpdate,
    Scalar,
    ScalarAssignment,
    Store,
    make_indices,
    merge_by_axes,
    split_by_axes,
)
from netbuilder.compiler.codegen.kernel_lowering import ExpressionBuilder, create_domain
from netbuilder.compiler.codegen.region_plan import RegionPlan, plan_region
from netbuilder.compiler.codegen.wavefronts import Stage, Wavefront, find_wavefronts
from netbuilder.compiler.matmul_operands import has_contiguous_rows
from netbuilder.compiler.printer import format_region, format_schedule
from netbuilder.compiler.regions import Region
from netbuilder.compiler.schedule import MatmulLayout, RowTiling, get_storage_node
from netbuilder.runtime.backends import Backend, CompiledRegion, RegionExecutor, list_backend_names, select_backend

__all__ = [
    "BUFFER_WORDS",
    "CAPACITY",
    "DATA",
    "LOST",
    "UNSET",
    "UNTOUCHED",
    "AffineIndex",
    "AllocationBarrier",
    "Backend",
    "BlobStore",
    "Block",
    "BlockPlan",
    "BufferPool",
    "CompiledRegion",
    "CostModel",
    "Edge",
    "Exit",
    "ExitCause",
    "Expression",
    "ExpressionBuilder",
    "ExpressionEvaluator",
    "FrameSlot",
    "Guard",
    "Hoisting",
    "IndexTerm",
    "IndexValue",
    "Indices",
    "IndirectIndex",
    "KernelCall",
    "KernelIR",
    "Load",
    "LoopVariable",
    "MatmulLayout",
    "Operation",
    "PlanOptions",
    "PlanStep",
    "Reduction",
    "Region",
    "RegionExecutor",
    "RegionPlan",
    "RowAccess",
    "RowTiling",
    "RowUpdate",
    "Scalar",
    "ScalarAssignment",
    "SideExit",
    "Stage",
    "Store",
    "Wavefront",
    "cost_model",
    "create_domain",
    "estimate_element_count",
    "find_wavefronts",
    "format_region",
    "format_schedule",
    "get_storage_node",
    "has_contiguous_rows",
    "is_slice_update",
    "list_backend_names",
    "make_indices",
    "merge_by_axes",
    "plan_region",
    "read_scalar",
    "select_backend",
    "split_by_axes",
    "write_scalar",
]
