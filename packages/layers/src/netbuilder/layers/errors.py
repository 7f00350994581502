"""The errors that are raised while a model is built."""

from netbuilder.errors import BuildError, append_source_location, combine_error_types
from netbuilder.extend.building import build_context


def make_model_error(
    message: str, error_type: type[Exception] = AssertionError, source_location: str | None = None
) -> Exception:
    """Return a `BuildError` that is also an `error_type`. `source_location` defaults to the user's current line."""
    if source_location is None:
        source_location = build_context.get_source_location()
    return combine_error_types(BuildError, error_type)(append_source_location(source_location, message))
