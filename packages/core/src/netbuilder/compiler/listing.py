"""The text of a region's IR after each pass, which `explain` shows."""

import threading
from collections.abc import Callable

from netbuilder.program_ir.printer import format_cfg

from .codegen.block_plan import BlockPlan
from .codegen.printer import format_block_plan
from .loops.nest import LoopNest
from .loops.printer import format_nest
from .observers import observe_passes
from .pipeline import build_region
from .printer import format_region, format_schedule
from .regions import Region
from .schedule import Schedule


def format_passes(region: Region, compile_region: Callable[[Region], object]) -> dict[str, str]:
    """Compile `region` again with `compile_region`, a back end's method. Return the IR after each pass, by its name."""
    listings = {"lowering": [format_cfg(region.cfg)]}
    thread_id = threading.get_ident()

    def record_listing(pass_name: str, ir: object) -> None:
        if threading.get_ident() == thread_id:
            listings.setdefault(pass_name, []).append(_format_ir(ir))

    entry = region.blocks[0]
    with observe_passes(record_listing):
        compile_region(
            build_region(region.cfg, region.span, entry.pc, entry.entry_types, region.placement, region.demanded_slots)
        )
    return {pass_name: "\n\n".join(parts) for pass_name, parts in listings.items()}


def _format_ir(ir: object) -> str:
    if isinstance(ir, Region):
        return format_region(ir)
    if isinstance(ir, Schedule):
        return format_schedule(ir)
    if isinstance(ir, LoopNest):
        return format_nest(ir)
    if isinstance(ir, str):
        return ir
    assert isinstance(ir, BlockPlan), f"no printer for {type(ir).__name__}"
    return format_block_plan(ir)
