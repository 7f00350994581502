"""Operators that call Python functions. A net holds only a token, so a file cannot contain code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder.primitives import as_array
from netbuilder.proto import OperatorDef, tensors

from ..context import UNCHANGED, RunContext
from ..definition import UNBOUNDED, operator
from ..gradient_rule import GradientRule
from ..traits import Trait
from .callbacks import get_callback


class Tensor:
    """An input or an output of a Python operator, with Caffe2's interface. It copies the blob's value on first use."""

    def __init__(self, value: Any = None) -> None:
        self._value = value
        self._is_copied = False

    @property
    def data(self) -> NDArray[Any]:
        """The array. A write to it changes an output, and never an input."""
        if self._value is None:
            raise ValueError("this output has no value yet; call feed, init or reshape first")
        if not self._is_copied:
            self.feed(as_array(self._value))
        array: NDArray[Any] = self._value
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def fetch(self) -> NDArray[Any]:
        return self.data.copy()

    def feed(self, value: Any) -> None:
        self._value = tensors.as_tensor(value)
        self._is_copied = True

    def init(self, shape: Sequence[int], dtype: int) -> None:
        """Set the value to zeros of `shape` and `dtype`, which is a `core.DataType`."""
        self.feed(np.zeros(shape, tensors.decode_dtype(dtype)))

    def reshape(self, shape: Sequence[int]) -> None:
        """Change the shape. If the element count changes, or there is no value, the new value is zeros."""
        previous = np.zeros(0, np.float32) if self._value is None else self.data
        self.feed(previous.reshape(shape) if previous.size == np.prod(shape) else np.zeros(shape, previous.dtype))


class _BlobProxy:
    """A blob of the running workspace, with Caffe2's interface."""

    def __init__(self, run: RunContext, name: str) -> None:
        self._run = run
        self._name = name

    def fetch(self) -> NDArray[Any]:
        return np.array(as_array(self._run.peek(self._name)))

    def feed(self, value: Any) -> None:
        self._run.put(self._name, tensors.as_tensor(value))


class _WorkspaceProxy:
    """The third argument of a function that is registered with `pass_workspace`."""

    def __init__(self, run: RunContext) -> None:
        self._run = run

    @property
    def blobs(self) -> dict[str, _BlobProxy]:
        return {name: self.create_blob(name) for name in self._run.names()}

    def create_blob(self, name: str) -> _BlobProxy:
        return _BlobProxy(self._run, str(name))


def _call_function(function: Any, pass_workspace: bool, values: Sequence[Any], run: RunContext) -> tuple[Any, ...]:
    """Call a registered `function` on the input `values`, and return the values of the outputs."""
    inputs = list(map(Tensor, values))
    inputs_by_name = dict(zip(run.inputs, inputs, strict=True))
    outputs = [inputs_by_name.get(name) or Tensor() for name in run.outputs]
    with run.idle():
        if isinstance(function, tuple):
            build_function, arguments, keywords = function
            function = run.state(lambda: build_function(*arguments, **keywords))
        if pass_workspace:
            function(inputs, outputs, _WorkspaceProxy(run))
        else:
            function(inputs, outputs)
    return tuple(output.fetch() if output._is_copied else UNCHANGED for output in outputs)


@operator(takes="values", outputs=(0, UNBOUNDED), traits=Trait.CALLS_CALLBACK)
def Python(*inputs: Any, token: str, run: RunContext) -> tuple[Any, ...]:
    """Call the function that `Net.Python` registered under `token`, with the input and output tensors."""
    callback = get_callback(token)
    return _call_function(callback.function, callback.pass_workspace, inputs, run)


@operator(takes="values", outputs=(0, UNBOUNDED), traits=Trait.CALLS_CALLBACK, forward=Python)
def PythonGradient(*inputs: Any, token: str, run: RunContext) -> tuple[Any, ...]:
    """Call the gradient function of `token`, with the forward inputs, the outputs and the outputs' gradients."""
    callback = get_callback(token)
    return _call_function(callback.gradient, callback.pass_workspace, inputs, run)


def _make_python_rule(op: OperatorDef) -> GradientRule | None:
    token = next(argument.s.decode() for argument in op.arg if argument.name == "token")
    callback = get_callback(token)
    if callback.gradient is None:
        return None
    seeded_indices = range(len(op.output)) if callback.gradient_outputs is None else callback.gradient_outputs
    wrt_indices = range(len(op.input)) if callback.gradient_inputs is None else callback.gradient_inputs
    reads = ("i*", "o*", *(f"g{index}" for index in seeded_indices))
    return GradientRule(PythonGradient.name, reads, tuple(wrt_indices), requires_all_outputs=True)


Python.gradient = _make_python_rule
