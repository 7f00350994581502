"""Conversion between blob values and `BlobProto` messages, in Caffe2's format where that has one."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, ValueCategory, as_array, get_category
from netbuilder.proto import BlobProto, TensorProtos, tensors
from netbuilder.values import RemoteValue

from .collectors import Map
from .counters import Counter
from .datasets import Cursor, is_packed
from .ids import Index
from .mutexes import Mutex

_CHUNK_SIZE = 1_000_000  # the maximum number of tensor elements in one database record

# The values of `BlobProto.type`.
_TENSOR_TYPE = "Tensor"
_COUNTER_TYPE = "std::unique_ptr<Counter<int64_t>>"
_MUTEX_TYPE = "std::unique_ptr<std::mutex>"
_CURSOR_TYPE = "std::unique_ptr<TreeCursor>"
_INDEX_TYPE = "std::unique_ptr<caffe2::IndexBase>"
_MAP_TYPE_PREFIX = "(std::unordered_map<"
_MAP_TYPE = f"{_MAP_TYPE_PREFIX}int64_t, int32_t>)"
_PACKED_ROWS_TYPE = "netbuilder::PackedRows"

# The values of `BlobProto.content` for a tensor that is not an array.
_NUMBER_MARKER = b"NUMBER"
_SCALAR_MARKER = b"SCALAR"
_MARKER_BY_CATEGORY = {ValueCategory.NUMBER: _NUMBER_MARKER, ValueCategory.SCALAR: _SCALAR_MARKER}


def can_be_saved(value: Any) -> bool:
    value_type = (value.type.container or np.ndarray) if isinstance(value, RemoteValue) else type(value)
    return issubclass(value_type, int | float | Counter | Mutex | Cursor | Index | Map) or hasattr(value_type, "shape")


def serialize_blob(name: str, value: Any) -> bytes:
    """Return `value` as one serialized `BlobProto`."""
    element_count = math.prod(getattr(value, "shape", ()))
    ((_, serialized),) = encode_records(name, value, chunk_size=element_count or 1)
    return serialized


def encode_records(name: str, value: Any, chunk_size: int = _CHUNK_SIZE) -> Iterator[tuple[bytes, bytes]]:
    """Yield the key and the serialized `BlobProto` of each database record of the blob `name`."""
    blob = _encode_object(value)
    if blob is not None:
        blob.name = name
        yield name.encode(), blob.SerializeToString()
    elif can_be_saved(value):
        for index, chunk in enumerate(_encode_tensor_chunks(name, value, chunk_size)):
            yield f"{name}#%{index}".encode(), chunk.SerializeToString()
    else:
        raise TypeError(f"{name!r} is {getattr(value, 'description', 'an object')}, which cannot be saved")


def decode_blob(name: str, chunks: Sequence[BlobProto]) -> Any:
    """Return the value of the blob `name`, given all of its records."""
    blob = chunks[0]
    if blob.type == _TENSOR_TYPE:
        return _decode_tensor_chunks(name, chunks)
    if blob.type == _COUNTER_TYPE:
        return Counter(tensors.decode_tensor(blob.tensor).astype(np.int64).ravel()[0])
    if blob.type == _MUTEX_TYPE:
        return Mutex()
    if blob.type == _CURSOR_TYPE:
        return _decode_cursor(blob)
    if blob.type == _INDEX_TYPE:
        return _decode_index(blob)
    if blob.type.startswith(_MAP_TYPE_PREFIX):
        return _decode_map(blob)
    if blob.type == _PACKED_ROWS_TYPE:
        return _decode_packed_rows(blob)
    raise TypeError(f"blob {name!r} has the type {blob.type!r}, which cannot be loaded")


def _encode_object(value: Any) -> BlobProto | None:
    """Return the message for a `value` that is not a plain tensor, or None if no such type matches."""
    if isinstance(value, Counter):
        return BlobProto(type=_COUNTER_TYPE, tensor=tensors.encode_for_caffe2(np.array([value.parts[0]])))
    if isinstance(value, Mutex):
        return BlobProto(type=_MUTEX_TYPE, content=b"")
    if isinstance(value, Cursor):
        return _encode_cursor(value)
    if isinstance(value, Index):
        return _encode_index(value)
    if isinstance(value, Map):
        return _encode_map(value)
    if is_packed(value):
        return _encode_packed_rows(value)
    return None


def _encode_tensor_chunks(name: str, value: Any, chunk_size: int) -> Iterator[BlobProto]:
    array = as_array(value)
    elements = array.ravel()
    marker = _MARKER_BY_CATEGORY.get(get_category(value))
    for begin in range(0, array.size or 1, chunk_size):
        chunk = elements[begin : begin + chunk_size]
        tensor = tensors.encode_for_caffe2(chunk)
        tensor.dims[:] = array.shape
        tensor.segment.begin = begin
        tensor.segment.end = begin + len(chunk)
        yield BlobProto(name=name, type=_TENSOR_TYPE, tensor=tensor, content=marker)


def _decode_tensor_chunks(name: str, chunks: Sequence[BlobProto]) -> Any:
    shape = tuple(chunks[0].tensor.dims)
    problem = f"blob {name!r} has parts missing, or is stored twice"
    parts = []
    element_count = 0
    for tensor in sorted((chunk.tensor for chunk in chunks), key=lambda tensor: tensor.segment.begin):
        if tensor.HasField("segment"):
            if tensor.segment.begin != element_count:
                raise ValueError(f"{problem}: a chunk begins at element {tensor.segment.begin}, not {element_count}")
            tensor.dims[:] = [tensor.segment.end - tensor.segment.begin]
        parts.append(tensors.decode_tensor(tensor).ravel())
        element_count += len(parts[-1])
    if element_count != math.prod(shape):
        raise ValueError(f"{problem}: it has {element_count} elements for the shape {list(shape)}")
    array = np.concatenate(parts).reshape(shape)
    if chunks[0].content == _NUMBER_MARKER:
        return array.item()
    return array[()] if chunks[0].content == _SCALAR_MARKER else array


def _encode_cursor(cursor: Cursor) -> BlobProto:
    fields = list(cursor.layout.fields)
    joined_fields = "".join(f"{field} " for field in fields)
    position = tensors.encode_for_caffe2(np.array(cursor.position))
    if joined_fields.split() != fields:  # Caffe2's format cannot hold an empty name, or one with spaces
        position.name = json.dumps(fields)
    return BlobProto(type=_CURSOR_TYPE, tensor=position, content=joined_fields.encode())


def _decode_cursor(blob: BlobProto) -> Cursor:
    fields = json.loads(blob.tensor.name) if blob.tensor.name else blob.content.decode().split()
    cursor = Cursor(tuple(fields))
    if blob.tensor.int64_data:
        cursor.position = list(blob.tensor.int64_data)
    return cursor


def _encode_index(index: Index) -> BlobProto:
    keys = tensors.encode_for_caffe2(np.array(list(index.id_by_key), np.int64))
    return BlobProto(type=_INDEX_TYPE, tensor=keys, content=b"%d %d" % (index.max_elements, index.is_frozen))


def _decode_index(blob: BlobProto) -> Index:
    max_elements, is_frozen = map(int, blob.content.split())
    index = Index(max_elements)
    index.id_by_key = {key: key_id for key_id, key in enumerate(blob.tensor.int64_data, 1)}
    index.is_frozen = bool(is_frozen)
    return index


def _encode_map(mapping: Map) -> BlobProto:
    keys = tensors.encode_for_caffe2(np.array(list(mapping), np.int64))
    values = tensors.encode_for_caffe2(np.array(list(mapping.values()), np.int32))
    return BlobProto(type=_MAP_TYPE, content=TensorProtos(protos=[keys, values]).SerializeToString())


def _decode_map(blob: BlobProto) -> Map:
    keys, values = map(tensors.decode_tensor, TensorProtos.FromString(blob.content).protos)
    return Map(zip(keys.tolist(), values.tolist(), strict=True))


def _encode_packed_rows(rows: Array) -> BlobProto:
    """Encode the shape of `rows`, the column count of each row, and then each column of each row."""
    header = [np.array(rows.shape, np.int64), np.array([len(row) for row in rows.flat], np.int64)]
    columns = (column for row in rows.flat for column in row)
    content = TensorProtos(protos=map(tensors.encode_tensor, itertools.chain(header, columns)))
    return BlobProto(type=_PACKED_ROWS_TYPE, content=content.SerializeToString())


def _decode_packed_rows(blob: BlobProto) -> Array:
    arrays = map(tensors.decode_tensor, TensorProtos.FromString(blob.content).protos)
    shape, column_counts = itertools.islice(arrays, 2)
    rows = (tuple(itertools.islice(arrays, count)) for count in column_counts)
    return np.fromiter(rows, object, len(column_counts)).reshape(shape)
