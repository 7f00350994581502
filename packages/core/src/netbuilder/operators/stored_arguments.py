"""Validation of the arguments that a stored operator has and its definition does not declare.

Caffe2 ignores those, so saved nets have many. Each is an error unless it is known to change no result.
"""

from typing import Any

from netbuilder.proto import Argument, OperatorDef
from netbuilder.proto.arguments import get_argument_value

from .registry import get_operators, has_trait
from .traits import Trait

# These select an implementation, or Caffe2's model helpers add them to every operator. An operator whose result
# depends on `order` or `is_test` declares it.
_IGNORED_ON_ALL_OPERATORS = frozenset(
    [
        "algo",
        "allow_broadcast_fastpath",
        "consumed_inputs",
        "convolution_transform_strategy",
        "cudnn_exhaustive_search",
        "cudnn_state",
        "deterministic",
        "enable_tensor_core",
        "engine",
        "exhaustive_search",
        "float16_compute",
        "force_algo",
        "force_algo_dgrad",
        "force_algo_fwd",
        "force_algo_wgrad",
        "is_test",
        "net_pos",
        "order",
        "shared_buffer",
        "training_mode",
        "use_cudnn",
        "ws_nbytes_limit",
    ]
)

# For each argument, the operators on which none of its values changes a result.
_IGNORED_ON_OPERATORS = {
    "axis": ["ResizeLike", "Sum"],
    "broadcast": ["Sum", "SumReduceLike"],
    "chunk_size": ["Save"],
    "dtype": [f"GivenTensor{name}Fill" for name in ("Bool", "ByteStringToUInt8", "Double", "Int", "Int64", "String")],
    "enforce_unique_name": ["CreateBlobsQueue"],
    "field_names": ["CreateBlobsQueue"],
    "from_type": ["Cast"],
    "grad_on_w": ["WeightedSum"],
    "keep_device": ["Load"],
    "kernel": ["ChannelShuffle"],
    "max_skipped_indices": ["SparseToDenseMask"],
    "no_bias": ["Conv", "ConvTranspose"],
    "saved_fwd_blobs": ["Do"],
    "stride": ["ChannelShuffle"],
}

# The value with which an argument turns off a feature that is not implemented.
_DISABLING_VALUES: dict[str, Any] = {
    "axis_str": b"",
    "ceil_mode": 0,
    "counter_halflife": -1,
    "dtype": 1,  # float32, which the random fills produce
    "num_batches": 1,
    "num_shards": 1,
    "shard_id": 0,
    "spatial": 1,
}


def list_unsupported_arguments(op: OperatorDef) -> list[Argument]:
    """Return the arguments of `op` that its definition does not declare, and that may change its result."""
    declared = get_operators()[op.type].arguments
    return [argument for argument in op.arg if argument.name not in declared and not _can_ignore(op, argument)]


def _can_ignore(op: OperatorDef, argument: Argument) -> bool:
    name = argument.name
    if name in _IGNORED_ON_ALL_OPERATORS or op.type in _IGNORED_ON_OPERATORS.get(name, ()):
        return True
    if is_annotation(argument) or _has_disabling_value(argument):
        return True
    # A gradient operator has a copy of the arguments of its forward operator, on which they are validated.
    if op.is_gradient_op or has_trait(op, Trait.GRADIENT):
        return name in _IGNORED_ON_OPERATORS or any(name in other.arguments for other in get_operators().values())
    return False


def _has_disabling_value(argument: Argument) -> bool:
    if argument.name not in _DISABLING_VALUES or argument.HasField("t"):
        return False
    return bool(get_argument_value(argument) == _DISABLING_VALUES[argument.name])


def is_annotation(argument: Argument) -> bool:
    """Return whether `argument` is metadata for the runtime, such as `(observer)`."""
    return argument.name.startswith("(")
