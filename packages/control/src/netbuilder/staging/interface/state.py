"""The state that runs of a staged program mutate in Python objects, as tensors for a checkpoint."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netbuilder.extend.operators import GENERATOR_TYPES, TensorList, pack_scalars
from netbuilder.extend.runtime import is_numeric_array, is_scalar

from .description import Interface


def _list_changing_inputs(interface: Interface, objects: list[Any]) -> Iterator[tuple[str, int]]:
    """Yield the blob and the source index of each input that a run may change."""
    blobs = {shared.blobs[0] for shared in interface.arrays if shared.is_written}
    blobs.update(shared.blob for shared in interface.lists)
    for blob, source_index in interface.inputs.items():
        if blob in blobs or blob in interface.carried_blobs or isinstance(objects[source_index], GENERATOR_TYPES):
            yield blob, source_index


def read_state(interface: Interface) -> dict[str, Any]:
    """Return the state by blob name. A value that no tensor can hold is None."""
    objects, values = interface.read_objects(), {}
    for blob, source_index in _list_changing_inputs(interface, objects):
        values[interface.get_blob_name(blob)] = _encode_state(objects[source_index])
    for state in interface.states:
        values.update(state.read_values(interface, objects))
    return values


def write_state(interface: Interface, values: Mapping[str, Any]) -> None:
    """Restore a result of `read_state` into the Python objects."""
    objects = interface.read_objects()
    for blob, source_index in _list_changing_inputs(interface, objects):
        value, target = values.get(interface.get_blob_name(blob)), objects[source_index]
        if value is None:
            continue
        if isinstance(target, GENERATOR_TYPES):
            _set_generator_state(target, json.loads(value.tobytes()))
        elif isinstance(value, TensorList):
            target[:] = value.to_list()
        elif blob in interface.carried_blobs:
            interface.replace_object(objects, source_index, value)
        else:
            np.copyto(target, value)
    for state in interface.states:
        state.write_values(interface, objects, values)


def _encode_state(item: Any) -> Any:
    if isinstance(item, GENERATOR_TYPES):
        state = item.bit_generator.state if isinstance(item, np.random.Generator) else item.get_state(legacy=False)
        return np.frombuffer(json.dumps(state, default=np.ndarray.tolist).encode(), np.uint8)
    if type(item) is list:
        return pack_scalars(item)
    return item if is_scalar(item) or is_numeric_array(item) else None


def _set_generator_state(generator: np.random.Generator | np.random.RandomState, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)
