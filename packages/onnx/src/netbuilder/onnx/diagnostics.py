"""The collection of everything that prevents an export, for a single error message."""

from .errors import ExportError

_MAX_REPORTED_LOCATIONS = 3


class Diagnostics:
    def __init__(self) -> None:
        self._locations: dict[tuple[str, str], dict[str, None]] = {}  # an ordered set for each subject and reason

    def report_unsupported(self, subject: str, reason: str, source_location: str = "") -> None:
        self._locations.setdefault((subject, reason), {})[source_location] = None

    def raise_errors(self, program_name: str) -> None:
        """Raise `ExportError` if anything has been reported."""
        if not self._locations:
            return
        lines = [f"{program_name!r} cannot be exported to ONNX:"]
        for (subject, reason), locations in self._locations.items():
            lines.append(f"  {subject}: {reason}")
            lines += [f"    at {location}" for location in locations if location][:_MAX_REPORTED_LOCATIONS]
            if len(locations) > _MAX_REPORTED_LOCATIONS:
                lines.append(f"    and {len(locations) - _MAX_REPORTED_LOCATIONS} more")
        raise ExportError("\n".join(lines))
