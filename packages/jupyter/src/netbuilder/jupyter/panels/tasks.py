"""The Tasks tab: the state of each thread and the depth of each queue, or after a run the time of each task."""

from collections import Counter, defaultdict

from markupsafe import Markup

from netbuilder.operators import Trait
from netbuilder.printer import StepOutline, walk_outline
from netbuilder.workspace import RunHandle

from ..formatting import format_duration
from ..inspection import Inspection
from ..markup import join_markup, render_bar, render_code, render_element, render_note, render_row, render_table
from ..panel import Panel, render_part

_QUEUE_ACCESSES = (Trait.DEQUEUES, Trait.ENQUEUES)


class TasksPanel(Panel):
    tab = "Tasks"
    part_names = ("tasks",)

    def is_available(self) -> bool:
        return has_threads(self.inspection)

    def render_layout(self) -> Markup:
        return render_part("tasks", class_="scroll")

    def render_parts(self) -> dict[str, str]:
        return {"tasks": render_tasks(self.inspection)}


def has_threads(inspection: Inspection) -> bool:
    items = (item for part in inspection.outline.parts for item in walk_outline(part))
    return any(isinstance(item, StepOutline) and (item.is_parallel or item.reporters) for item in items)


def render_tasks(inspection: Inspection) -> Markup:
    run = inspection.run
    if run is None:
        return render_note("Run the program to see its threads and queues.")
    return _render_task_times(run) if run.is_done() else _render_activity(run)


def _render_task_times(run: RunHandle) -> Markup:
    seconds: dict[str, dict[Trait | None, float]] = defaultdict(lambda: defaultdict(float))  # by task and by access
    for entry in run.profile.list_entries():
        for call in entry.calls:
            access = next(filter(call.operator.has_trait, _QUEUE_ACCESSES), None)
            seconds[call.task or "main"][access] += entry.seconds / len(entry.calls)
    rows = []
    for task, times in sorted(seconds.items()):
        cells = [format_duration(times[access]) if access in times else "" for access in (None, *_QUEUE_ACCESSES)]
        rows.append(render_row(render_code(task), *cells))
    table = render_table(["Task", "Working", "Reading queues", "Writing queues"], rows)
    return join_markup(table, render_note("Each time is the sum over a task's threads, and includes its waits."))


def _render_activity(run: RunHandle) -> Markup:
    threads, queues = run.get_activity()
    unblocked_state = "paused" if run.is_paused() else "working"
    thread_counts = Counter((thread.task, thread.blocked_operation, ", ".join(thread.peer_tasks)) for thread in threads)
    thread_rows = []
    for (task, blocked_operation, peer_tasks), count in thread_counts.items():
        if blocked_operation:
            state = render_element("span", f"waits to {blocked_operation}", class_="waiting")
        else:
            state = render_element("span", unblocked_state, class_="working")
        thread_rows.append(render_row(render_code(task), count, state, render_code(peer_tasks)))

    queue_rows = []
    for queue in queues:
        depth = [render_bar(queue.depth / queue.capacity), f"{queue.depth} of {queue.capacity}"]
        if queue.is_closed:
            depth.append(", closed")
        writers = render_code(", ".join(queue.writers))
        readers = render_code(", ".join(queue.readers))
        queue_rows.append(render_row(render_code(queue.name), depth, writers, readers))

    thread_table = render_table(["Task", "Threads", "State", "Waits for"], thread_rows)
    queue_table = render_table(["Queue", "Depth", "Written by", "Read by"], queue_rows) if queues else None
    return join_markup(thread_table, queue_table)
