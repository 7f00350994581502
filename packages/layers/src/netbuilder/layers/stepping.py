"""`optimizer.step(loss, params)` in staged Python, where the optimizer keeps its own state."""

import json
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netbuilder.control import StagingError, ops
from netbuilder.core import DataType
from netbuilder.extend.operators import SparseGradient
from netbuilder.staging import (
    Connection,
    Session,
    StagedValue,
    compute_gradients,
    find_float_variable,
    get_active_session,
    make_operator,
    map_leaves,
)

from .updates import Extent, Update

StateValues = dict[str, Any]  # the state for one parameter, such as its moments, by name


class OptimizerState:
    """An optimizer's state for each parameter, between runs. A run that creates the optimizer resets it."""

    def __init__(self) -> None:
        self._by_array: dict[int, tuple[weakref.ref[Any], StateValues]] = {}
        self._by_blob: dict[str, StateValues] = {}
        if session := get_active_session():
            session.extensions[self] = _BuildBindings(session.emitter.get_insertion_point())

    def __getstate__(self) -> tuple[list[tuple[Any, StateValues]], dict[str, StateValues]]:
        return [(reference(), values) for reference, values in self._by_array.values()], self._by_blob

    def __setstate__(self, state: tuple[list[tuple[Any, StateValues]], dict[str, StateValues]]) -> None:
        array_entries, self._by_blob = state
        self._by_array = {}
        for array, values in array_entries:
            self.set_values(array, None, values)

    def get_values(self, array: Any, blob_name: str | None) -> StateValues:
        """Return the state for the parameter `array`, or if that is None, for the one in a named blob."""
        if array is not None:
            return self._by_array.get(id(array), (None, {}))[1]
        return self._by_blob.get(blob_name, {}) if blob_name else {}

    def set_values(self, array: Any, blob_name: str | None, values: StateValues) -> None:
        if array is not None:
            entries = self._by_array  # the callback must not keep `self` alive
            key = id(array)
            entries[key] = weakref.ref(array, lambda _: entries.pop(key, None)), values
        if blob_name:
            self._by_blob[blob_name] = values

    def create_updates(self, loss: Any, params: Any) -> Iterator[Update]:
        """Yield an update for each distinct parameter, and increment its step counter when the caller resumes."""
        session = get_active_session()
        if session is None:
            raise StagingError(
                "Optimizer.step requires staged Python. For a net, call optimizer(net, init_net, param, grad)"
            )
        leaves: list[Any] = []
        map_leaves(session, params, leaves.append)
        distinct_params = tuple({id(leaf): leaf for leaf in leaves}.values())
        for param, gradient in zip(distinct_params, compute_gradients(session, loss, distinct_params), strict=True):
            update = _StagedUpdate(session, self._get_binding(session, param), param, gradient)
            yield update
            counter = update.get_step_counter()
            ops.Iter(counter, counter)

    def _get_binding(self, session: Session, param: StagedValue) -> "_StateBinding":
        bindings: _BuildBindings = session.extensions.setdefault(self, _BuildBindings(None))
        blob = session.emitter.get_blob(param)
        key = param.merged_slot or param
        if key not in bindings.by_param:
            source_index = param.source.index if param.source and param.shared else None
            binding = bindings.by_param[key] = _StateBinding(self, blob, source_index, bindings.creation_point)
            session.interface.states.append(binding)
        return bindings.by_param[key]


class _BuildBindings:
    """The state bindings of one optimizer in one staging session."""

    def __init__(self, creation_point: Any) -> None:
        self.creation_point = creation_point  # None if the optimizer exists before the run
        self.by_param: dict[Any, _StateBinding] = {}


class _StateBinding:
    """The blobs that hold the state for one parameter during a run. It implements `PersistentState`."""

    def __init__(self, owner: OptimizerState, param_blob: str, source_index: int | None, creation_point: Any) -> None:
        self._owner = owner
        self._param_blob = param_blob
        self._source_index = source_index
        self._is_restored = creation_point is None
        self.creation_point = creation_point
        self.blobs_by_name: dict[str, str] = {}
        self.blobs = [param_blob]

    def get_blob(self, session: Session, name: str) -> str:
        if name not in self.blobs_by_name:
            blob = session.create_state_blob((id(self._owner), self._param_blob, name), name)
            self.blobs_by_name[name] = blob
            self.blobs.append(blob)
            if self.creation_point:
                session.emitter.insertions[self.creation_point].append(make_operator("Unset", [], [blob]))
        return self.blobs_by_name[name]

    def _find_values(self, interface: Any, objects: list[Any]) -> StateValues:
        if not self._is_restored:
            return {}
        array = None if self._source_index is None else objects[self._source_index]
        return self._owner.get_values(array, self._find_blob_name(interface))

    def _find_blob_name(self, interface: Any) -> str | None:
        return None if self._param_blob in interface.internal_blobs else interface.get_blob_name(self._param_blob)

    def read_values(self, interface: Any, objects: list[Any]) -> StateValues:
        values = self._find_values(interface, objects)
        return {blob: values.get(name) for name, blob in self.blobs_by_name.items()}

    def write_values(self, interface: Any, objects: list[Any], values_by_blob: Mapping[str, Any]) -> None:
        array = None if self._source_index is None else objects[self._source_index]
        values = {name: values_by_blob.get(blob) for name, blob in self.blobs_by_name.items()}
        self._owner.set_values(array, self._find_blob_name(interface), values)

    def load(self, connection: Connection) -> None:
        values = self._find_values(connection.interface, connection.objects)
        for name, blob in self.blobs_by_name.items():
            if name in values:  # with no other reference to it, the run can update it in place
                connection.cells[blob].value = values.pop(name)

    def store(self, connection: Connection) -> None:
        values = {name: connection.cells[blob].value for name, blob in self.blobs_by_name.items()}
        array = connection.find_object(self._param_blob, self._source_index)
        self._owner.set_values(array, self._find_blob_name(connection.interface), values)


class _StagedUpdate(Update):
    """An update in staged code, whose state is in the blobs of a `_StateBinding`."""

    def __init__(self, session: Session, binding: _StateBinding, param: StagedValue, gradient: StagedValue) -> None:
        self.net = ops.net()
        self.param = param
        self.indices = None
        self.grad = gradient
        self._session = session
        self._binding = binding
        self._type = session.emitter.get_tensor_type(param)
        if getattr(session.emitter.get_abstract_value(gradient), "container", None) is SparseGradient:
            _, self.indices, self.grad = ops.JoinRows(gradient)

    @property
    def rank(self) -> int | None:
        return None if self._type is None else len(self._type.shape)

    @property
    def is_table(self) -> bool:
        # Staged code does not control whether a gradient is sparse, so any matrix counts as a table.
        return self.rank is not None and self.rank > 1

    def get_step_counter(self) -> Any:
        return self.create_state("steps", "one", DataType.INT64)

    def count_previous_steps(self) -> Any:
        return self.get_step_counter()  # the counter is incremented after the step

    def create_state(self, name: str, extent: Extent = "elements", dtype: int | None = None) -> Any:
        state = self._session.emitter.get_named_value(self._binding.get_blob(self._session, name))
        return ops.OptimizerState([self.param, state], state, extent=extent, dtype=dtype)

    def read_hyperparameter(self, value: Any) -> Any:
        variable = find_float_variable(self._session, value)
        return value if variable is None else variable

    def add_operator(self, op_type: str, inputs: list[Any], outputs: list[Any], arguments: dict[str, Any]) -> None:
        values = {name: self.read_hyperparameter(value) for name, value in arguments.items()}
        variables = {name: value for name, value in values.items() if isinstance(value, StagedValue)}
        if variables:
            constants = {name: value for name, value in values.items() if name not in variables}
            arguments = {"op": op_type, "variables": list(variables), "constants": json.dumps(constants, default=int)}
            op_type, inputs = "PyOptimizerStep", [*inputs, *variables.values()]
        super().add_operator(op_type, inputs, outputs, arguments)

    def create_temporary(self, name: str) -> Any:
        emitter = self._session.emitter
        return emitter.get_value(emitter.create_blob(name))

    def cast_to_param_dtype(self, blob: Any) -> Any:
        return ops.Cast(blob, to=DataType.DOUBLE) if self._type and self._type.dtype == np.float64 else blob
