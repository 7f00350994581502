"""Allocation-guard insertion, which keeps a block atomic when it runs out of memory."""

from netbuilder.tensor_ir import topological_sort

from ..schedule import Schedule


def insert_allocation_guards(schedule: Schedule) -> None:
    """Schedule the allocation hazards of the results like guards, so that they precede the overwriting of any input."""
    if not schedule.options.guards_allocations:
        return
    hazards = {hazard for node in topological_sort(schedule.results) for hazard in node.allocation_hazards}
    hazards.difference_update(topological_sort(schedule.guards))
    schedule.guards += sorted(hazards, key=lambda node: node.serial)
