"""The parts of built-in operators that other operators and front ends build on."""

from netbuilder.operators.caffe2.blob_serialization import can_be_saved, serialize_blob
from netbuilder.operators.caffe2.callbacks import CALLBACK_FUNCTIONS, CALLBACKS, Callback, find_callbacks
from netbuilder.operators.caffe2.control_flow import Scope, evaluate_condition
from netbuilder.operators.caffe2.dataset_layout import DatasetLayout
from netbuilder.operators.caffe2.datasets import CheckDatasetConsistency, Cursor, ReadRows
from netbuilder.operators.caffe2.ids import Index
from netbuilder.operators.caffe2.mutexes import Mutex
from netbuilder.operators.caffe2.queues import BlobsQueue
from netbuilder.operators.caffe2.storage import Deserialize
from netbuilder.operators.caffe2.timers import Timer
from netbuilder.operators.checks import check_indices, require_type
from netbuilder.operators.confinement import CONFINED
from netbuilder.operators.context import UNCHANGED, RunContext
from netbuilder.operators.layouts import broadcast_to_channels, is_channels_last
from netbuilder.operators.python.arithmetic import PyUpdate
from netbuilder.operators.python.calls import FUNCTIONS, INTERPRETED, OPERAND, VIEWS, apply_call_pattern
from netbuilder.operators.python.distributions import SAMPLERS
from netbuilder.operators.python.guards import PyUnshared
from netbuilder.operators.python.indexing import build_index_key
from netbuilder.operators.python.lists import (
    LIST_TYPE_BY_CATEGORY,
    ArrayList,
    NumberList,
    PyAppend,
    ScalarList,
    TensorList,
    pack_scalars,
)
from netbuilder.operators.python.objects import NONE, HostObject, HostSite, NoneValue, PyFlush
from netbuilder.operators.python.random import GENERATOR_TYPES
from netbuilder.operators.python.statements import PyKeep
from netbuilder.operators.random import create_state_from_seed
from netbuilder.operators.sparse_gradient import SparseGradient
from netbuilder.operators.state import Stateful
from netbuilder.operators.stored_arguments import list_unsupported_arguments

__all__ = [
    "CALLBACKS",
    "CALLBACK_FUNCTIONS",
    "CONFINED",
    "FUNCTIONS",
    "GENERATOR_TYPES",
    "INTERPRETED",
    "LIST_TYPE_BY_CATEGORY",
    "NONE",
    "OPERAND",
    "SAMPLERS",
    "UNCHANGED",
    "VIEWS",
    "ArrayList",
    "BlobsQueue",
    "Callback",
    "CheckDatasetConsistency",
    "Cursor",
    "DatasetLayout",
    "Deserialize",
    "HostObject",
    "HostSite",
    "Index",
    "Mutex",
    "NoneValue",
    "NumberList",
    "PyAppend",
    "PyFlush",
    "PyKeep",
    "PyUnshared",
    "PyUpdate",
    "ReadRows",
    "RunContext",
    "ScalarList",
    "Scope",
    "SparseGradient",
    "Stateful",
    "TensorList",
    "Timer",
    "apply_call_pattern",
    "broadcast_to_channels",
    "build_index_key",
    "can_be_saved",
    "check_indices",
    "create_state_from_seed",
    "evaluate_condition",
    "find_callbacks",
    "is_channels_last",
    "list_unsupported_arguments",
    "pack_scalars",
    "require_type",
    "serialize_blob",
]
