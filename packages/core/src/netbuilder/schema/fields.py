"""The field classes. A record is a tree of fields, and its columns are the leaves, named by their paths.

Pickles of records refer to this module, and to the attribute names of its classes.
"""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from netbuilder.core import BlobReference
from netbuilder.errors import suggest_names
from netbuilder.proto.tensors import as_tensor

SEPARATOR = ":"
_MAX_LISTED_NAMES = 20  # in an error message


class Metadata(NamedTuple):
    """Properties of a column that layers use."""

    categorical_limit: int | None = None  # exclusive upper bound of the values of an id column
    expected_value: float | None = None
    feature_specs: Any = None


class FeatureSpec(NamedTuple):
    """The features that a column encodes."""

    feature_type: Any = None
    feature_names: Any = None
    feature_ids: Any = None
    desired_hash_size: Any = None
    feature_to_index: Any = None


class Field:
    """A node of a record. Two fields are equal if their columns have the same names, dtypes and metadata."""

    def __init__(self, children: Mapping[str, "Field"] | Sequence["Field"]) -> None:
        self._offset = 0  # index of the first column among the columns of the parent
        if not isinstance(children, Mapping):
            children = {str(index): child for index, child in enumerate(children)}
        self._set_children(children)

    def _set_children(self, children: Mapping[str, "Field"]) -> None:
        self._children = dict(children)
        offset = 0
        for child in children.values():
            child._offset = offset
            offset += len(child.all_scalars())

    def _iter_columns(self) -> Iterator[tuple[str, "Scalar"]]:
        """Yield each leaf with its path."""
        for name, child in self._children.items():
            for subpath, scalar in child._iter_columns():
                path = name + SEPARATOR + subpath if subpath else name
                yield path, scalar

    def field_names(self) -> list[str]:
        return [name for name, _ in self._iter_columns()]

    def all_scalars(self) -> list["Scalar"]:
        return [scalar for _, scalar in self._iter_columns()]

    def field_types(self) -> list[np.dtype[Any]]:
        return [scalar.dtype for scalar in self.all_scalars()]

    def field_metadata(self) -> list[Metadata | None]:
        return [scalar.metadata for scalar in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        for name, scalar in self._iter_columns():
            if scalar._blob is None:
                raise ValueError(f"field {name!r} has no blob; call NewRecord to create blobs for a schema")
        return [scalar._blob for scalar in self.all_scalars()]

    def has_blobs(self) -> bool:
        return all(scalar._blob is not None for scalar in self.all_scalars())

    def clone(self, keep_blobs: bool = True) -> Self:
        result = copy.copy(self)
        result._set_children({name: child.clone(keep_blobs) for name, child in self._children.items()})
        return result

    def clone_schema(self) -> Self:
        return self.clone(keep_blobs=False)

    def with_blobs(self, values: Sequence[Any], throw_on_type_mismatch: bool = False) -> Self:
        """Return a copy whose columns hold `values`, in order. Arrays are converted to the columns' dtypes."""
        result = self.clone_schema()
        scalars = result.all_scalars()
        if len(values) != len(scalars):
            raise ValueError(f"expected one value for each of the columns {self.field_names()}, got {len(values)}")
        for scalar, value in zip(scalars, values, strict=True):
            scalar.set_value(value, throw_on_type_mismatch)
        return result

    def with_raw_values(self, values: Sequence[Any]) -> Self:
        """Return a copy whose columns hold `values`, in order, without conversion or copying."""
        result = self.clone()
        for scalar, value in zip(result.all_scalars(), values, strict=True):
            scalar._blob = value
        return result

    def slice(self) -> slice:
        """Return the index range of this field's columns among the columns of its parent."""
        return slice(self._offset, self._offset + len(self.all_scalars()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Field):
            return NotImplemented
        return (
            self.field_names() == other.field_names()
            and self.field_types() == other.field_types()
            and self.field_metadata() == other.field_metadata()
        )

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        children = ", ".join(f"{name}={child!r}" for name, child in self._children.items())
        return f"{type(self).__name__}({children})"


def to_field(item: Any) -> Field:
    """Return a copy of a field, or a `Scalar` for a dtype, a blob or an array."""
    if isinstance(item, Field):
        return item.clone()
    element_type = item[0] if isinstance(item, tuple) else item
    return Scalar(item) if isinstance(element_type, type | np.dtype) else Scalar(blob=item)


class Scalar(Field):
    """One column. `dtype` is the type of one row: `np.int32`, `(np.float32, (3,))`, `str`, or None if unknown."""

    def __init__(self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None) -> None:
        super().__init__({})
        self._blob: Any = None
        self._metadata: Metadata | None = None
        self.set(dtype, blob, metadata)

    def _iter_columns(self) -> Iterator[tuple[str, "Scalar"]]:
        yield "", self

    def field_type(self) -> np.dtype[Any]:
        return self.dtype

    def get(self) -> Any:
        """Return the blob or the array."""
        return self.field_blobs()[0]

    __call__ = get

    def set(self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None, unsafe: bool = False) -> None:
        """Set the dtype and the value, and `metadata` unless it is None. See `set_value`."""
        self.set_type(dtype)
        self.set_value(blob, unsafe=unsafe)
        if metadata is not None:
            self.set_metadata(metadata)

    def set_type(self, dtype: Any) -> None:
        base, shape = dtype if isinstance(dtype, tuple) else (dtype, ())
        if base is np.void and shape:
            raise TypeError(f"dtype (np.void, {shape}) is not supported; write (None, {shape}) for an unknown dtype")
        if dtype is None:
            self.dtype: np.dtype[Any] = np.dtype(np.void)
        elif shape == ():
            self.dtype = np.dtype(base)
        else:
            self.dtype = np.dtype((base, shape))
        if self.dtype.fields:
            raise TypeError(f"the dtype of a Scalar must not be structured, got {self.dtype}; use from_dtype")

    def set_value(self, blob: Any, throw_on_type_mismatch: bool = False, unsafe: bool = False) -> None:
        """Set the value to a `BlobReference`, or to data, which is converted to the column's dtype.

        Replacing a blob can disconnect a record from the operators that use it, so it warns unless `unsafe` is true.
        """
        if isinstance(blob, str | bytes):
            raise ValueError(f"blob={blob!r} is ambiguous: write BlobReference({blob!r}) or np.array({blob!r})")
        if isinstance(self._blob, BlobReference) and blob is not self._blob and not unsafe:
            message = f"this replaces the blob {self._blob.name!r} of a field; pass unsafe=True if that is intended"
            warnings.warn(message, stacklevel=2)
        if blob is None or type(blob) is BlobReference:
            self._blob = blob
        elif isinstance(blob, BlobReference):
            self._blob = BlobReference(blob)  # a subclass may overload the comparison by name
        else:
            self._blob = self._convert_data(blob, throw_on_type_mismatch)

    def _convert_data(self, data: Any, throw_on_type_mismatch: bool) -> NDArray[Any]:
        """Return `data` as an array with the column's dtype and row shape."""
        array = as_tensor(data)
        base = self.dtype.base
        if base.kind == "V":  # unknown
            return array

        target_dtype = np.dtype(object) if base.kind in "OSU" else base
        has_strings = "O" in (array.dtype.kind, target_dtype.kind)
        if array.size and array.dtype != target_dtype and (throw_on_type_mismatch or has_strings):
            actual_dtype = "strings" if array.dtype == object else array.dtype
            raise TypeError(f"expected data of the column's dtype {base}, got {actual_dtype}")
        array = array.astype(target_dtype, copy=False)

        row_shape = self.dtype.shape
        if not array.size and array.ndim < 2:
            return array.reshape(0, *row_shape)
        if not array.ndim and not isinstance(data, np.ndarray):
            array = array.reshape(1)
        if not row_shape or array.shape[1:] == row_shape:
            return array
        if array.ndim == 1 and row_shape == (1,):
            return array.reshape(-1, 1)
        raise ValueError(f"expected rows of shape {row_shape}, got an array of shape {array.shape}")

    @property
    def metadata(self) -> Metadata | None:
        return self._metadata

    def set_metadata(self, value: Metadata) -> None:
        if not isinstance(value, Metadata):
            raise TypeError(f"metadata must be a Metadata, got {type(value).__name__}")
        if value.categorical_limit is not None and self.dtype.base.kind not in "iuV":
            raise TypeError(f"categorical_limit={value.categorical_limit} requires an integer dtype, got {self.dtype}")
        self._metadata = value

    def clone(self, keep_blobs: bool = True) -> Self:
        result = copy.copy(self)
        result._blob = self._blob if keep_blobs else None
        return result

    def __repr__(self) -> str:
        parts = [] if self.dtype == np.void else [str(self.dtype)]
        parts += [repr(value) for value in (self._blob, self._metadata) if value is not None]
        return f"Scalar({', '.join(parts)})"


class _NestedField(Field):
    """A field whose children are accessed by name, as attributes or as items such as `record["a:b"]`."""

    def _get_child(self, name: str) -> Field | None:
        return self._children.get(name)

    def _find_descendant(self, path: str) -> Field | None:
        name, separator, subpath = path.partition(SEPARATOR)
        child = self._get_child(name)
        if not separator:
            return child
        return child._find_descendant(subpath) if isinstance(child, _NestedField) else None

    def __contains__(self, path: str) -> bool:
        return self._find_descendant(path) is not None

    def __getitem__(self, path: Any) -> Any:
        field = self._find_descendant(path)
        if field is None:
            raise KeyError(f"there is no field {path!r}.{suggest_names(path, self.field_names())}")
        return field

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look up special names on an instance that has no `_children` yet.
        is_special = name.startswith("__") or name == "_children"
        field = None if is_special else self._get_child(name)
        if field is None:
            names = list(vars(self).get("_children", ()))
            advice = suggest_names(name, names) or f" The fields are {names[:_MAX_LISTED_NAMES]}."
            raise AttributeError(f"there is no field {name!r}.{advice}")
        return field

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._children]


class Struct(_NestedField):
    """Named fields: `Struct(("id", np.int64), ("user:age", np.float32))`. A name with `:` creates a nested `Struct`."""

    def __init__(self, *fields: tuple[str, Any]) -> None:
        children: dict[str, Field] = {}
        for path, item in fields:
            name, *nested_names = path.split(SEPARATOR)
            if not all([name, *nested_names]) or name == "lengths":
                raise ValueError(f"invalid field name {path!r}: a component is empty, or is the reserved 'lengths'")
            field = Struct((SEPARATOR.join(nested_names), item)) if nested_names else to_field(item)
            if name not in children:
                children[name] = field
            elif isinstance(field, Struct) and isinstance(children[name], Struct):
                children[name] = _merge_structs(children[name], field, name)
            else:
                raise ValueError(f"duplicate field name {name!r}")
        super().__init__(children)

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self._children)

    def get_children(self) -> list[tuple[str, Field]]:
        return list(self._children.items())

    def get(self, item: str, default_value: Any = None) -> Any:
        return self[item] if item in self else default_value  # noqa: SIM401

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Field]:
        return iter(self._children.values())

    def __getitem__(self, item: Any) -> Any:
        """Return the field with a name or an index, or a `Struct` of the fields for a sequence of those."""
        if isinstance(item, list | tuple):
            names = [list(self._children)[key] if isinstance(key, int) else key for key in item]
            return Struct(*((name, self[name]) for name in names))
        return list(self)[item] if isinstance(item, int) else super().__getitem__(item)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise TypeError(f"cannot set {name!r}: a Struct is immutable. Write `record + Struct(({name!r}, ...))`")
        super().__setattr__(name, value)

    def __add__(self, other: "Struct") -> "Struct":
        return _merge_structs(self, other, "") if isinstance(other, Struct) else NotImplemented

    def __sub__(self, other: "Struct") -> "Struct":
        """Return a copy without the fields of `other`."""
        if not isinstance(other, Struct):
            return NotImplemented
        remaining_children: list[tuple[str, Field]] = []
        for name, child in self.get_children():
            other_child = other._children.get(name)
            if other_child is None:
                remaining_children.append((name, child))
            elif type(other_child) is not type(child):
                raise TypeError(
                    f"field {name!r} is a {type(child).__name__} in the left operand, "
                    f"but a {type(other_child).__name__} in the right operand"
                )
            elif isinstance(child, Struct) and isinstance(other_child, Struct):
                difference = child - other_child
                if difference:
                    remaining_children.append((name, difference))
        return Struct(*remaining_children)


def _merge_structs(first: Field, second: Field, name: str) -> Struct:
    if not (isinstance(first, Struct) and isinstance(second, Struct)):
        raise TypeError(
            f"cannot merge the two fields named {name!r}: expected two Structs, "
            f"got {type(first).__name__} and {type(second).__name__}"
        )
    children = first.fields
    for child_name, child in second.get_children():
        if child_name in children:
            children[child_name] = _merge_structs(children[child_name], child, child_name)
        else:
            children[child_name] = child
    return Struct(*children.items())


class List(_NestedField):
    """A variable number of `values` in each row. The int32 column `lengths` has the counts.

    The attribute `items` is the field of the values. If that is a `Struct`, its fields are attributes of the list too.
    """

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        lengths = lengths_blob.clone() if isinstance(lengths_blob, Field) else Scalar(np.int32, lengths_blob)
        super().__init__({"lengths": lengths, "values": to_field(values)})

    def _get_child(self, name: str) -> Field | None:
        if name in self._children:
            return self._children[name]
        items = self._children["values"]
        return items._get_child(name) if isinstance(items, Struct) else None

    def __getattr__(self, name: str) -> Any:
        if name in ("items", "value", "values"):
            items = self._children["values"]
            return items.get(name, items) if isinstance(items, Struct) else items
        return super().__getattr__(name)


def Map(keys: Any, values: Any, keys_name: str = "keys", values_name: str = "values", lengths_blob: Any = None) -> List:
    """Return a `List` of key-value pairs."""
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)
