"""The errors and the control-flow signals of staging."""

from netbuilder.errors import BuildError


class StagingError(BuildError):
    """Staged code that cannot be given the meaning that it has in Python."""


class Unstageable(Exception):
    """The innermost statement has to run as Python. With `needs_whole_function`, so does the function around it."""

    def __init__(self, reason: str, needs_whole_function: bool = False) -> None:
        super().__init__(reason)
        self.needs_whole_function = needs_whole_function


class Unsupported(Unstageable):
    """No operator implements this call or operation on these operands, so it becomes a host call."""

    is_final = False  # operators have been emitted for it, so the whole statement has to become the host call

    def make_final(self) -> "Unsupported":
        self.is_final = True
        return self


class ConcretizationError(Unsupported):
    """A run-time value was needed at build time."""

    def __init__(self, blob: str) -> None:
        super().__init__(f"{blob.rpartition('/')[2]!r} is a run-time value, but a build-time constant is required here")


class ConcretizationSignal(BaseException):
    """Code outside the evaluator asked for the value of a blob at build time. `except Exception` does not catch it."""


class Restart(BaseException):
    """A decision has changed, so staging starts again."""


def describe_failure(error: BaseException) -> str:
    """Return the reason for running code as Python, given the `error` that staging it raised."""
    if isinstance(error, ConcretizationSignal):
        return f"it requires the build-time value of {str(error).rpartition('/')[2]!r}"
    return str(error) if isinstance(error, Unstageable) else f"staging it raised {type(error).__name__}: {error}"
