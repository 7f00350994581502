"""Observing a running program: side effects on its blobs, watches, breakpoints, and checks for NaN."""

from netbuilder.extend.runtime import CancellationToken

from .breakpoints import Breakpoint, break_at
from .conditions import PauseCondition, pause_when
from .curves import Curve, Series
from .effects import callback, subscribe, unsubscribe
from .history import History, Replay, get_history, record_history
from .numerics import NumericsCheck, NumericsError, check_numerics
from .watches import Trace, list_traces, transfer_watches, watch

__all__ = [
    "Breakpoint",
    "CancellationToken",
    "Curve",
    "History",
    "NumericsCheck",
    "NumericsError",
    "PauseCondition",
    "Replay",
    "Series",
    "Trace",
    "break_at",
    "callback",
    "check_numerics",
    "get_history",
    "list_traces",
    "pause_when",
    "record_history",
    "subscribe",
    "transfer_watches",
    "unsubscribe",
    "watch",
]
