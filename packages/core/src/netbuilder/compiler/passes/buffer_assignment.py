"""Buffer assignment: which members of a kernel are stored, and which of them overwrite a buffer that is dead."""

from netbuilder.tensor_ir import FusionClass, Node, primitives

from ..accesses import collect_reads, get_origin, has_loop_carried_dependence, is_slice_update
from ..schedule import GuardStep, Kernel, Schedule, get_storage_node


def assign_buffers(schedule: Schedule) -> None:
    """Set `schedule.last_read`, and `stored`, `input_output_aliases` and `border_copies` of the kernels."""
    outputs = set(schedule.outputs)
    for step in schedule.steps:
        schedule.last_read.update({source: step for source in step.reads if source.shape and source not in outputs})

    live_across_iterations = _find_hoisted_nodes_read_in_loop(schedule)
    remaining_guard_count = sum(isinstance(step, GuardStep) for step in schedule.steps)
    for step in schedule.steps:
        if isinstance(step, GuardStep):
            remaining_guard_count -= 1
        elif isinstance(step, Kernel):
            step.stored = _list_stored_members(schedule, step, outputs)
            dead_buffers = _list_dead_buffers(schedule, step, can_overwrite_inputs=remaining_guard_count == 0)
            _donate_buffers(schedule, step, [node for node in dead_buffers if node not in live_across_iterations])
            step.border_copies = [member for member in step.stored if _copies_border(schedule, step, member)]


def _list_stored_members(schedule: Schedule, kernel: Kernel, outputs: set[Node]) -> list[Node]:
    """A slice update whose readers are all forwarded within its kernel needs no buffer."""
    stored: list[Node] = []
    for member in reversed(kernel.members):
        is_read_later = member in outputs or member in schedule.last_read
        is_updated = any(other.base is member for other in stored)
        if member.shape and (is_read_later or is_updated or (member.base and not is_slice_update(member))):
            stored.append(member)
    return stored[::-1]


def _copies_border(schedule: Schedule, kernel: Kernel, member: Node) -> bool:
    if not member.base or member in kernel.input_output_aliases:
        return False
    return member in schedule.dense_updates or get_storage_node(member.base) not in schedule.realized


def _find_hoisted_nodes_read_in_loop(schedule: Schedule) -> set[Node]:
    """A read inside the loop recurs after every hoisted kernel has run, whatever the order of their steps."""
    loop_steps = [step for step in schedule.steps if not (isinstance(step, Kernel) and step.is_hoisted)]
    loop_steps += [kernel for kernel in schedule.kernels if kernel.members[0] in schedule.options.memoized_nodes]
    return schedule.hoisted.intersection(source for step in loop_steps for source in step.reads)


def _list_dead_buffers(schedule: Schedule, kernel: Kernel, can_overwrite_inputs: bool) -> list[Node]:
    """Return the buffers that `kernel` is the last to read, and in which no point reads what another would write."""
    updated_in_place = _find_bases_updated_in_place(schedule, kernel) if schedule.options.fuses_slices else set()
    dead_buffers = []
    for source, is_aligned in kernel.reads.items():
        if not (is_aligned or source in updated_in_place) or schedule.last_read.get(source) is not kernel:
            continue
        if source.primitive is primitives.CONSTANT or (source in schedule.hoisted) != kernel.is_hoisted:
            continue
        is_donatable = can_overwrite_inputs and source in schedule.options.donatable_inputs
        if source.primitive is not primitives.INPUT or is_donatable:
            dead_buffers.append(source)
    return dead_buffers


def _find_bases_updated_in_place(schedule: Schedule, kernel: Kernel) -> set[Node]:
    """Return the arrays outside `kernel` that its slice updates can overwrite without a loop-carried dependence."""
    origins = {member: get_origin(member, kernel.members) for member in kernel.stored if is_slice_update(member)}
    if not origins:
        return set()
    reads = collect_reads(kernel.members, schedule.realized)
    for member in filter(is_slice_update, kernel.members):  # a read that is not forwarded goes to the origin
        reads[get_origin(member, kernel.members)] |= reads[member]
    conflicting_origins = {
        origin
        for update, origin in origins.items()
        if any(has_loop_carried_dependence(update, access) for access in reads[origin])
    }
    return set(origins.values()) - conflicting_origins


def _donate_buffers(schedule: Schedule, kernel: Kernel, dead_buffers: list[Node]) -> None:
    for member in reversed(kernel.stored):
        if member.base and member.base in kernel.members:
            kernel.input_output_aliases[member] = member.base
            continue
        donor = next((buffer for buffer in dead_buffers if _can_overwrite(kernel, member, buffer)), None)
        if donor is not None:
            kernel.input_output_aliases[member] = donor
            dead_buffers.remove(donor)
            del schedule.last_read[donor]


def _can_overwrite(kernel: Kernel, member: Node, buffer: Node) -> bool:
    if member.base:
        return buffer is get_storage_node(member.base)
    is_elementwise = member.primitive.fusion_class is FusionClass.ELEMENTWISE
    return is_elementwise and kernel.reads[buffer] and buffer.dtype == member.dtype
