"""The protobuf messages, which are wire-compatible with Caffe2's."""

from .netbuilder_pb2 import PROTO_CPU as CPU
from .netbuilder_pb2 import PROTO_CUDA as CUDA
from .netbuilder_pb2 import (
    Argument,
    BlobProto,
    DeviceOption,
    DeviceTypeProto,
    ExecutionStep,
    NetDef,
    OperatorDef,
    PlanDef,
    TensorProto,
    TensorProtos,
)

__all__ = [
    "CPU",
    "CUDA",
    "Argument",
    "BlobProto",
    "DeviceOption",
    "DeviceTypeProto",
    "ExecutionStep",
    "NetDef",
    "OperatorDef",
    "PlanDef",
    "TensorProto",
    "TensorProtos",
]
