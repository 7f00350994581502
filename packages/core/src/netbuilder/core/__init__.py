"""Building programs: blobs, nets, steps and plans."""

from netbuilder.proto import TensorProto
from netbuilder.proto.arguments import MakeArgument

from .blob import BlobReference, ScopedBlobReference
from .context import NamingContext
from .net import Net, Program
from .net_binding import clone_and_bind_net
from .net_gradients import GradientSlice
from .operator import CreateOperator, CreatePythonOperator, IsOperator
from .plan import Plan, to_plan
from .scope import (
    CurrentDeviceScope,
    CurrentNameScope,
    DeviceOption,
    DeviceScope,
    EmptyDeviceScope,
    EmptyNameScope,
    NameScope,
    ScopedName,
    device_option_equal,
)
from .step import ExecutionStep, execution_step, scoped_execution_step, to_execution_step


class DataType:
    """The codes of element types, for arguments such as `dtype` and `to`."""

    FLOAT = TensorProto.FLOAT
    DOUBLE = TensorProto.DOUBLE
    FLOAT16 = TensorProto.FLOAT16
    INT8 = TensorProto.INT8
    INT16 = TensorProto.INT16
    INT32 = TensorProto.INT32
    INT64 = TensorProto.INT64
    UINT8 = TensorProto.UINT8
    UINT16 = TensorProto.UINT16
    BOOL = TensorProto.BOOL
    STRING = TensorProto.STRING
    BYTE = TensorProto.BYTE
    UNDEFINED = TensorProto.UNDEFINED


__all__ = [
    "BlobReference",
    "CreateOperator",
    "CreatePythonOperator",
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "ExecutionStep",
    "GradientSlice",
    "IsOperator",
    "MakeArgument",
    "NameScope",
    "NamingContext",
    "Net",
    "Plan",
    "Program",
    "ScopedBlobReference",
    "ScopedName",
    "clone_and_bind_net",
    "device_option_equal",
    "execution_step",
    "scoped_execution_step",
    "to_execution_step",
    "to_plan",
]
