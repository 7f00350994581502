"""Running a `%%netbuilder` cell as a coroutine. While it awaits, the kernel handles clicks but no other cell."""

import asyncio
import contextlib
import contextvars
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from netbuilder.extend.runtime import adopt_context, interrupts

from . import front_end

_BLOCKING_CALL = "get_ipython().run_cell_magic('netbuilder', "
_AWAITED_CALL = "await get_ipython().find_cell_magic('netbuilder').run_async("
# A statement of its own, which IPython runs outside a coroutine. One would convert `StopIteration` to `RuntimeError`.
_RESULT_CALL = "get_ipython().find_cell_magic('netbuilder').take_result()\n"
_EMPTY_BODY_SUFFIX = ", '')"  # `run_cell_magic` rejects such a cell
_EVENT_LOOP_ITERATIONS = 10  # a message takes several to get from the socket to its handler


class CellAwaiter:
    """Rewrites a cell to await its magic, and gives that cell the interrupts and the context of an ordinary one."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._started_request_id: str | None = None
        self._final_context: contextvars.Context | None = None
        self._was_interrupted = False
        shell.input_transformers_post.append(self._transform_cell)
        shell.events.register("pre_execute", self._record_request)
        shell.events.register("post_execute", self._adopt_final_context)

    # The transformation

    def _transform_cell(self, lines: list[str]) -> list[str]:
        code = "".join(lines)
        is_magic_call = len(lines) == 1 and code.startswith(_BLOCKING_CALL) and code.rstrip().endswith(")")
        if is_magic_call and not code.rstrip().endswith(_EMPTY_BODY_SUFFIX) and self._can_await():
            return [f"{_AWAITED_CALL}{code.removeprefix(_BLOCKING_CALL).rstrip()}\n", _RESULT_CALL]
        return lines

    def _can_await(self) -> bool:
        shell = self._shell
        is_nested = self._get_request_id() == self._started_request_id  # as under `%%time` or `%run`
        return (
            front_end.is_interactive(shell)
            and not is_nested
            and front_end.dispatches_messages_during_await(shell)
            and shell.autoawait
            and shell.loop_runner is shell.loop_runner_map["asyncio"][0]
            and threading.current_thread() is threading.main_thread()
        )

    def _get_request_id(self) -> str | None:
        header: dict[str, str] = front_end.get_request(self._shell).get("header", {})
        return header.get("msg_id")

    def _record_request(self) -> None:
        self._started_request_id = self._get_request_id()

    # The awaited cell

    @contextlib.contextmanager
    def enter_cell(self) -> Iterator[None]:
        """Make an interrupt raise `KeyboardInterrupt` in the block. The kernel's handler would cancel the coroutine."""
        kernel_handler = signal.signal(signal.SIGINT, self._handle_interrupt)
        try:
            with _acknowledge_widget_updates(self._shell.kernel):
                yield
        finally:
            signal.signal(signal.SIGINT, kernel_handler)
            self._final_context = contextvars.copy_context()

    def _handle_interrupt(self, _signal_number: int, _frame: FrameType | None) -> None:
        self._was_interrupted = True
        raise KeyboardInterrupt

    async def dispatch_messages(self) -> None:
        """Let the kernel handle the pending messages. The caller defers interrupts."""
        self._was_interrupted = False
        for _ in range(_EVENT_LOOP_ITERATIONS):
            await asyncio.sleep(0)
        if self._was_interrupted:  # it was raised in a message handler, and the kernel has discarded it
            interrupts.call_interruptibly(signal.raise_signal, signal.SIGINT)

    def _adopt_final_context(self) -> None:
        """Keep the context variables that the cell has set, because its task had a copy of the kernel's context."""
        context, self._final_context = self._final_context, None
        if context is not None:
            adopt_context(context)


@contextlib.contextmanager
def _acknowledge_widget_updates(kernel: Any) -> Iterator[None]:
    """Publish the status "idle" for each update of a widget, which the kernel omits while a cell awaits.

    A widget in the browser sends no further update, even after the cell, until it has received that status.
    """
    cell_request = kernel.get_parent()
    handle_message = kernel.shell_handlers["comm_msg"]

    def handle_and_acknowledge(stream: Any, identities: Any, message: dict[str, Any]) -> None:
        try:
            handle_message(stream, identities, message)
        finally:
            if message["content"].get("data", {}).get("method") == "update":
                for state, parent in (("idle", message), ("busy", cell_request)):
                    kernel.session.send(kernel.iopub_socket, "status", {"execution_state": state}, parent=parent)

    kernel.shell_handlers["comm_msg"] = handle_and_acknowledge
    try:
        yield
    finally:
        kernel.shell_handlers["comm_msg"] = handle_message
