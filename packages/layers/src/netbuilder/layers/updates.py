"""One update of one parameter: the interface between an optimizer and the net that it adds operators to."""

from typing import Any, Literal

import numpy as np

from netbuilder.core import BlobReference, DataType, EmptyDeviceScope, GradientSlice, Net, ScopedBlobReference

Extent = Literal["elements", "pairs", "rows", "one"]  # the shape of a state blob; see the operator OptimizerState


class Update:
    """An update of `param` in `net`, whose state `init_net` fills.

    For a sparse gradient, `grad` has the rows at `indices`. For a dense one, `indices` is None.
    """

    def __init__(self, net: Net, init_net: Net, param: BlobReference, gradient: Any) -> None:
        self.net = net
        self.param = param
        self.indices: Any = gradient.indices if isinstance(gradient, GradientSlice) else None
        self.grad: Any = gradient.values if isinstance(gradient, GradientSlice) else gradient
        self._init_net = init_net

    @property
    def is_sparse(self) -> bool:
        return self.indices is not None

    @property
    def index_inputs(self) -> list[Any]:
        """The inputs that the sparse form of an update operator has in addition to those of the dense form."""
        return [self.indices] if self.is_sparse else []

    @property
    def rank(self) -> int | None:
        """The rank of the parameter, if it is known."""
        fills = (op for op in self._init_net.Proto().op if self.param.name in op.output)
        return next((len(argument.ints) for op in fills for argument in op.arg if argument.name == "shape"), None)

    @property
    def is_table(self) -> bool:
        """Whether the net looks up rows of the parameter, even if another use makes its gradient dense."""
        return any(op.type == "GatherGradient" and op.input[1] == self.param.name for op in self.net.Proto().op)

    def index_table_rows(self) -> None:
        """Convert the dense gradient of a table to a sparse one that lists every row."""
        if not self.is_sparse and self.is_table:
            self.indices = list_all_rows(self.net, self.param)

    def get_step_counter(self) -> Any:
        """Return the blob that counts the steps. All parameters of a net share it."""
        counter = ScopedBlobReference("optimizer_iteration")
        with EmptyDeviceScope():  # the counter belongs to no layer
            if not self._init_net.BlobIsDefined(counter):
                self._init_net.ConstantFill([], counter, shape=[1], value=0, dtype=DataType.INT64)
            if not self.net.BlobIsDefined(counter):
                self.net.Iter(counter, counter)
        return counter

    def count_previous_steps(self) -> Any:
        """Return the number of steps before this one. The step counter includes this one, as schedules expect."""
        return self.net.Sub([self.get_step_counter(), self.net.Const([1], dtype=np.int64)])

    def create_state(self, name: str, extent: Extent = "elements", dtype: int | None = None) -> Any:
        """Return a blob that is initialized with zeros and persists between steps."""
        net = self._init_net
        state = net.NextBlob(f"{self.param}_{name}")
        shape_source = net.ReduceBackSum(net.Flatten(self.param)) if extent == "rows" else self.param
        dtype_argument: dict[str, Any] = {"keep_dtype": True} if dtype is None else {"dtype": dtype}
        return net.ConstantFill(shape_source, state, extra_shape=[2] if extent == "pairs" else None, **dtype_argument)

    def read_hyperparameter(self, value: Any) -> Any:
        """Return the blob of the variable that `value` comes from, if there is one, or else `value`."""
        return value

    def add_operator(self, op_type: str, inputs: list[Any], outputs: list[Any], arguments: dict[str, Any]) -> None:
        """Add the operator of the update, with the hyperparameters `arguments`."""
        self.net.add_operator(op_type, inputs, outputs, arguments)

    def create_temporary(self, name: str) -> Any:
        return self.net.NextBlob(f"{self.param}_{name}")

    def cast_to_param_dtype(self, blob: Any) -> Any:
        """Return the float32 `blob` in the parameter's dtype, which in a net of layers is float32 too."""
        return blob


def list_all_rows(net: Net, param: Any) -> Any:
    """Return a blob with the index of every row of `param`."""
    return net.Range(net.Shape(param, axes=[0]))
