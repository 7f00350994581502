"""Compiling regions, with a cache for each control-flow graph."""

import dataclasses
import warnings

from netbuilder.compiler.abstract_values import TypeEnvironment, join_environments
from netbuilder.compiler.blocks import Block, Exit, ExitCause
from netbuilder.compiler.pipeline import build_region
from netbuilder.compiler.regions import Region
from netbuilder.program_ir.cfg import ControlFlowGraph

from .backends import BackendSelection
from .compilation_state import CompilationState, CompilationUnit
from .work_estimates import ENTRY_COST, estimate_savings


class CodeCache:
    """Provides the compilation units of `cfg` for the back end of `selection`."""

    def __init__(self, cfg: ControlFlowGraph, selection: BackendSelection, state: CompilationState) -> None:
        assert selection.backend
        self._cfg = cfg
        self._selection = selection
        self._backend = selection.backend
        self._state = state

    def get_unit(self, span: range, pc: int, entry_types: TypeEnvironment) -> CompilationUnit:
        """Return a unit for `span` that can be entered at `pc` with `entry_types`. Compile it on a cache miss."""
        selection = self._selection
        entry_types = self._generalize_types(pc, entry_types)
        options = (self._backend, selection.compile_eagerly, selection.has_direct_entry, selection.placement)
        slots = self._state.demanded_slots.get(self._cfg)
        demanded_slots = None if slots is None else frozenset(slots)
        key = (options, span, pc, tuple(entry_types.items()), demanded_slots)
        unit: CompilationUnit | None = self._cfg.compilation_cache.get(key)
        if unit is None:
            unit = self._compile_region(
                build_region(self._cfg, span, pc, entry_types, selection.placement, demanded_slots)
            )
            self._cfg.compilation_cache.add(key, unit)
        return unit

    def _generalize_types(self, pc: int, entry_types: TypeEnvironment) -> TypeEnvironment:
        """Return `entry_types`, with a dynamic size wherever an earlier compilation at `pc` had another size."""
        history = self._state.compiled_entry_types.setdefault(self._cfg, {}).setdefault(pc, [])
        for earlier_types in history:
            if earlier_types.keys() != entry_types.keys():
                continue
            joined_types = join_environments(earlier_types, entry_types)
            if joined_types == earlier_types:
                return earlier_types
            if joined_types is not None:
                entry_types = joined_types
        history.append(entry_types)
        return entry_types

    def _compile_region(self, region: Region) -> CompilationUnit:
        if len(region.blocks) == 1 and not region.blocks[0].covered_pcs:
            return CompilationUnit(region, self._backend, None)
        if not self._selection.compile_eagerly and self._has_unrolled_windows_outside_loops(region):
            return self._make_interpreted_unit(
                region, "a convolution or a pooling near it has no kernel for its shapes"
            )
        if not self._is_worth_compiling(region):
            reason = "it is between interpreted operators, and entering native code would cost more than it saves"
            return self._make_interpreted_unit(region, reason)
        try:
            return CompilationUnit(region, self._backend, self._backend.compile(region))
        except Exception as error:  # the interpreter gives the same results, so the run continues there
            reason = f"the {self._backend.name} back end failed with {error!r}"
            warnings.warn(f"{reason}, so this code is interpreted", RuntimeWarning, stacklevel=1)
            return self._make_interpreted_unit(region, reason)

    def _has_unrolled_windows_outside_loops(self, region: Region) -> bool:
        blocks = (block for block in region.blocks if self._cfg.instructions[block.pc].loop is None)
        return any(block.graph.has_unrolled_windows for block in blocks)

    def _is_worth_compiling(self, region: Region) -> bool:
        if self._selection.compile_eagerly or region.has_loop:
            return True
        is_whole_program = region.blocks[0].pc == 0 and all(
            region_exit.cause is not ExitCause.UNSUPPORTED for region_exit in region.iter_exits()
        )
        return (self._selection.has_direct_entry and is_whole_program) or estimate_savings(region) > ENTRY_COST

    def _make_interpreted_unit(self, region: Region, reason: str) -> CompilationUnit:
        """Return a unit that exits at its entry, and that records `reason` for each instruction of `region`."""
        entry = region.blocks[0]
        pcs = [entry.pc, *(pc for block in region.blocks for pc in block.covered_pcs)]
        block = Block(entry.pc, entry.entry_types, successors=[Exit(pc, ExitCause.DEOPTIMIZE, reason) for pc in pcs])
        return CompilationUnit(dataclasses.replace(region, blocks=[block]), self._backend, None)
