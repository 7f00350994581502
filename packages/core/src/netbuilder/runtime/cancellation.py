"""Cooperative cancellation of the threads of a run."""


class Cancelled(BaseException):
    """Unwinds a thread whose run was stopped, or whose sibling failed."""


class CancellationToken:
    """Requests that threads exit at their next safepoint. Setting a token also sets its children."""

    def __init__(self) -> None:
        self.is_set = False
        self.children: list[CancellationToken] = []

    def set(self) -> None:
        self.is_set = True
        for child in list(self.children):
            child.set()
