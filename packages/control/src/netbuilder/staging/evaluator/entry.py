"""The entry point of the evaluator, which closes the recursion between expressions, calls and statements."""

import functools

from ..object_model import Holder
from ..session import Session
from ..syntax import SourceFile
from . import builder_calls, calls, expressions, statements
from .frame import Frame


class _EvaluatorFrame(Frame):
    evaluate_expression = expressions.evaluate_expression
    stage_call = calls.stage_call
    execute_block = statements.execute_block


def create_entry_frame(session: Session, source_file: SourceFile, namespace: Holder) -> Frame:
    """Return the outermost frame of `session`, with `namespace` for its globals."""
    frame = _EvaluatorFrame(session, source_file, namespace)
    session.call_staged = functools.partial(builder_calls.stage_callback, frame)
    return frame
