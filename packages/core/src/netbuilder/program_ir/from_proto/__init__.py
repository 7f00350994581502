"""Validation of protos, and their conversion to the structured IR."""

from .calls import build_call, create_call
from .conventions import (
    INSERTED_OPERATOR_NAME,
    OBSERVER_ARGUMENT,
    OBSERVERS,
    RANDOM_STREAM_PREFIX,
    TEMPORARIES_ARGUMENT,
    is_loop_step,
    list_temporaries,
)
from .nets import build_net_ir, build_node
from .scope_inlining import inline_scopes
from .steps import build_structured_ir

__all__ = [
    "INSERTED_OPERATOR_NAME",
    "OBSERVERS",
    "OBSERVER_ARGUMENT",
    "RANDOM_STREAM_PREFIX",
    "TEMPORARIES_ARGUMENT",
    "build_call",
    "build_net_ir",
    "build_node",
    "build_structured_ir",
    "create_call",
    "inline_scopes",
    "is_loop_step",
    "list_temporaries",
]
