"""Creating operators."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.errors import BuildError, NetBuilderError, append_source_location, combine_error_types
from netbuilder.operators import get_operators
from netbuilder.operators.caffe2.callbacks import Callback, register_callback
from netbuilder.proto import tensors
from netbuilder.proto.arguments import MakeArgument, get_argument_value

from .blob import get_scoped_blob_name, to_list
from .context import build_context, join_names
from .resource_ownership import retain_for_message


def IsOperator(op_type: str) -> bool:
    return op_type in get_operators()


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: proto.DeviceOption | None = None,
    arg: Iterable[proto.Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> proto.OperatorDef:
    """Return an operator, validated against its definition if the type is registered. `kwargs` are its arguments."""
    source_location = build_context.get_source_location() if debug_info is None else debug_info
    definition = get_operators().get(operator_type)
    random_seed = kwargs.pop("random_seed", None)
    try:
        if definition:
            definition.check_argument_names(kwargs)
            if build_context.is_evaluating and "is_test" in definition.arguments and arg is None:
                kwargs["is_test"] = True
        input_names = _get_scoped_names(inputs)
        output_names = _get_scoped_names(outputs)
        arguments = list(arg or ())
        arguments += [MakeArgument(key, value) for key, value in kwargs.items() if value is not None]
        op = proto.OperatorDef(
            type=operator_type,
            input=input_names,
            output=output_names,
            name=name or None,
            control_input=None if control_input is None else _get_scoped_names(control_input),
            device_option=device_option or build_context.device_scope,
            arg=arguments or None,
            engine=engine,
            debug_info=source_location,
        )
        if random_seed is not None:
            op.device_option.random_seed = random_seed
        if definition:
            definition.check_call(input_names, output_names)
            definition.convert_arguments({argument.name: get_argument_value(argument) for argument in arguments})
    except (TypeError, ValueError, NetBuilderError) as error:
        message = append_source_location(source_location, str(error))
        raise combine_error_types(BuildError, type(error))(message) from None
    return op


def _get_scoped_names(blobs: Any) -> list[str]:
    return list(map(get_scoped_blob_name, to_list(blobs)))


def register_python_function(
    f: Any,
    grad_f: Any = None,
    pass_workspace: bool = False,
    grad_output_indices: Sequence[int] | None = None,
    grad_input_indices: Sequence[int] | None = None,
) -> tuple[str, Callback]:
    """Return the token of a `Python` operator, and the callback that must stay alive until a net has the operator."""
    function = f[0] if isinstance(f, tuple) else f
    if not callable(function):
        message = f"a Python operator needs a function for f, got {f!r}"
        raise combine_error_types(BuildError, TypeError)(
            append_source_location(build_context.get_source_location(), message)
        )
    function_name = getattr(function, "__name__", type(function).__name__)
    name = join_names(build_context.get_builder_name(), function_name)
    return register_callback(name, Callback(f, grad_f, pass_workspace, grad_output_indices, grad_input_indices))


def CreatePythonOperator(
    f: Any, inputs: Any, outputs: Any, grad_f: Any = None, pass_workspace: bool = False, **kwargs: Any
) -> proto.OperatorDef:
    """Return an operator that calls `f`. See `Net.Python`."""
    token, callback = register_python_function(f, grad_f, pass_workspace)
    op = CreateOperator("Python", inputs, outputs, token=token, **kwargs)
    retain_for_message(op, {token: callback})
    return op


_FILL_TYPES_BY_DTYPE = {
    "bool": "GivenTensorBoolFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "float32": "GivenTensorFill",
    "object": "GivenTensorStringFill",
}


def describe_fill_operator(array: np.ndarray[Any, Any]) -> tuple[str, dict[str, Any]]:
    """Return the type and arguments of an operator that produces exactly `array`, preferring Caffe2's operators."""
    if array.dtype.name in _FILL_TYPES_BY_DTYPE:
        return _FILL_TYPES_BY_DTYPE[array.dtype.name], {"shape": array.shape, "values": array.ravel()}
    return "Constant", {"value": tensors.encode_tensor(array)}
