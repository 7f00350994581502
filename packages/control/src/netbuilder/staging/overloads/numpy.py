"""The functions, methods and attributes of NumPy that become operators."""

import dataclasses
import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.operators import FUNCTIONS

from .. import updates
from ..constant_folding import get_type_property, to_static
from ..emitter import NUMBERS
from ..errors import ConcretizationError, Unsupported
from ..interface.accessors import MISSING
from ..interface.recipes import Derived, Recipe
from ..markers import register_stand_in
from ..object_model import StagedValue
from ..operands import Operands
from ..session import Session
from ..updates import encode_key
from .histogram import stage_histogram
from .numpy_calls import apply_call_pattern, get_dtype_name

_MAX_FOLDED_FILL_SIZE = 64


@register_stand_in
@dataclasses.dataclass(frozen=True, eq=False)
class Range:
    """A `range` with a run-time value among its bounds."""

    start: Any
    stop: Any
    step: Any
    python_type = range
    is_built_by_host = False

    @property
    def staged_parts(self) -> tuple[Any, Any, Any]:
        return self.start, self.stop, self.step

    def to_static(self, session: Session, is_required: bool) -> range:
        return range(*to_static(session, self.staged_parts, is_required))

    def build_recipe(self, session: Session, operands: Operands | None) -> Recipe:
        return Derived(range, [session.publisher.build_recipe(part, operands) for part in self.staged_parts])


def call_rule(session: Session, rule: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    try:
        inspect.signature(rule).bind(session, *arguments, **keywords)
    except TypeError as error:
        raise Unsupported(f"its operator does not take these arguments: {error}") from None
    return rule(session, *arguments, **keywords)


def is_large_fill(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Return whether a call creates an array that is cheaper to fill at run time than to keep in the program."""
    shape = [*arguments, keywords.get("shape")][0]
    is_fill = any(function is fill for fill in (np.zeros, np.ones, np.empty, np.full))
    sizes: Any = shape if isinstance(shape, tuple | list) else [shape]
    if not (is_fill and all(isinstance(size, int | np.integer) for size in sizes)):
        return False
    return bool(math.prod(sizes) > _MAX_FOLDED_FILL_SIZE)


# Attributes


def emit_shape_query(session: Session, x: StagedValue, query: str, axis: int | None = None) -> StagedValue:
    """Emit a query for the "length", "size", "ndim", "dtype" or "type" of `x`."""
    emit = functools.partial(session.emitter.emit, "PyMeasure", [x], what=query, axis=axis)
    if query in ("dtype", "type"):
        return emit()
    function = functools.partial(_query_object_shape, query, axis)
    return session.host.emit_with_fallback(emit, function, [x], is_item_access=True, may_return_object=False)


def _query_object_shape(query: str, axis: int | None, x: Any) -> Any:
    if query == "length":
        return len(x) if axis is None else x.shape[axis]
    return getattr(x, query)


def get_axis_size(session: Session, x: StagedValue, axis: int) -> StagedValue:
    return emit_shape_query(session, x, "length", axis)


def unpack_shape(session: Session, x: StagedValue, count: int) -> tuple[StagedValue, ...]:
    """Return `x.shape` for an assignment to `count` targets, without requiring a static rank."""
    session.emitter.emit_effect("PyRequireLength", [emit_shape_query(session, x, "ndim")], count=count)
    return tuple(get_axis_size(session, x, axis) for axis in range(count))


def get_attribute(session: Session, x: StagedValue, name: str) -> Any:
    """Return an attribute of an array, or MISSING if Python has to look it up."""
    has_known_type = session.emitter.get_abstract_value(x) is not None
    try:
        if name == "T":
            transposed = session.host.emit_with_fallback(lambda: _emit_transpose(session, x), getattr, [x, name])
            transposed.is_foreign = x.may_be_object
            return transposed
        if name == "size" or (name == "ndim" and not has_known_type):
            size = emit_shape_query(session, x, name)
            size.may_be_object = x.may_be_object and not has_known_type
            return size
        if name == "ndim":
            return get_type_property(session, emit_shape_query(session, x, name))
        if name == "shape" and has_known_type:
            return tuple(get_axis_size(session, x, axis) for axis in range(get_attribute(session, x, "ndim")))
        if name in ("dtype", "itemsize") and has_known_type:
            dtype = np.dtype(chr(get_type_property(session, emit_shape_query(session, x, "dtype"))))
            return dtype if name == "dtype" else dtype.itemsize
    except ConcretizationError:  # a Python number has none of these
        pass
    return MISSING


def _require_attribute(session: Session, x: Any, name: str) -> Any:
    item = get_attribute(session, session.emitter.to_value(x), name)
    if item is MISSING or (name == "ndim" and isinstance(item, StagedValue)):
        raise Unsupported(f"the {name} of its argument is known only at run time")
    return item


# Functions


def _get_rule(name: str) -> Callable[..., StagedValue]:
    return functools.partial(apply_call_pattern, f"np.{name}")


def _add_at(session: Session, a: Any, indices: Any, b: Any, /) -> None:
    def encode_operands() -> tuple[list[Any], dict[str, Any]]:
        pattern, operands = encode_key(session, indices)
        return [session.emitter.to_value(b), *operands], {"key": pattern}

    updates.update_array(
        session, session.emitter.to_value(a), "PyAddAt", encode_operands, _add_at_in_python, [a, indices, b]
    )


def _add_at_in_python(a: Any, indices: Any, b: Any) -> Any:
    np.add.at(a, indices, b)
    return a


def _subtract_at(session: Session, a: Any, indices: Any, b: Any, /) -> None:
    if isinstance(b, StagedValue) and b.may_be_object:
        raise Unsupported(f"the operand {b.label!r} of np.subtract.at may be a Python object")
    _add_at(session, a, indices, _get_rule("negative")(session, b))


def _compute_outer(ufunc: np.ufunc, session: Session, a: Any, b: Any, /) -> StagedValue:
    key = (..., *[None] * _require_attribute(session, b, "ndim"))
    return _get_rule(ufunc.__name__)(session, updates.get_item(session, session.emitter.to_value(a), key), b)


def _find_nonzero(session: Session, a: Any) -> tuple[Any, ...]:
    emitter, shape = session.emitter, _require_attribute(session, a, "shape")
    offsets, indices = _get_rule("flatnonzero")(session, a), list[StagedValue]()
    for size in shape[:0:-1]:
        size = _get_rule("maximum")(session, size, 1)
        indices.insert(0, emitter.emit("PyOperator", [offsets, size], op="mod"))
        offsets = emitter.emit("PyOperator", [offsets, size], op="floordiv")
    return offsets, *indices


def _stage_where(session: Session, *operands: Any) -> Any:
    return _find_nonzero(session, *operands) if len(operands) == 1 else _get_rule("where")(session, *operands)


def _emit_reshape(session: Session, x: Any, *shape: Any) -> StagedValue:
    emitter = session.emitter
    x, sizes = emitter.to_value(x), shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    if any(isinstance(size, StagedValue) and (size.object_type or emitter.is_array(size)) for size in sizes):
        raise Unsupported(f"the new shape of {x.label!r} is a run-time array or object")
    is_view = not emitter.peek_version(x).may_be_strided
    root = x.view.root if x.view else x
    if is_view and root.source and isinstance(root.source.value, np.ndarray):
        session.reshaped_inputs.append(root)
    return session.views.emit_view("PyReshape", [x, *sizes], is_view)


def _emit_flatten(session: Session, x: Any) -> StagedValue:
    return session.emitter.emit("PyCopy", [session.emitter.emit("PyReshape", [x, -1])])


def _emit_transpose(session: Session, x: Any, *axes: Any) -> StagedValue:
    is_one_sequence = len(axes) == 1 and not isinstance(axes[0], (StagedValue, *NUMBERS))
    order = to_static(session, axes[0] if is_one_sequence else axes or None)
    result = session.views.emit_view("PyTranspose", [x], axes=order)
    session.emitter.versions[result.name].may_be_strided = True
    return result


def _emit_cast(session: Session, x: Any, dtype: Any) -> StagedValue:
    return session.emitter.emit("PyCast", [x], dtype=get_dtype_name(to_static(session, dtype)))


def _convert_to_number(to: str, session: Session, x: Any) -> StagedValue:
    return session.emitter.emit("PyNumber", [x], to=to)


def _construct_scalar(dtype: str, session: Session, x: Any) -> StagedValue:
    return session.emitter.emit("PyCast", [x], dtype=dtype, construct=True)


def create_range(session: Session, *bounds: Any) -> Range:
    range(*(1 if isinstance(bound, StagedValue) else bound for bound in bounds))  # validates the arguments

    def to_index(bound: Any) -> Any:
        if not isinstance(bound, StagedValue):
            return operator.index(bound)
        emit = functools.partial(_convert_to_number, "index", session, bound)
        return session.host.emit_with_fallback(emit, operator.index, [bound], may_return_object=False)

    indices = list(map(to_index, bounds))
    if len(indices) == 1:
        return Range(0, indices[0], 1)
    return Range(indices[0], indices[1], indices[2] if len(indices) == 3 else 1)


def _fill_array(session: Session, x: StagedValue, value: Any) -> None:
    updates.set_item(session, x, ..., value)


def _sort_in_place(session: Session, x: StagedValue, *arguments: Any, **keywords: Any) -> None:
    _fill_array(session, x, _get_rule("sort")(session, x, *arguments, **keywords))


def _copy_to(session: Session, dst: Any, src: Any) -> None:
    types = [session.emitter.get_tensor_type(x) if isinstance(x, StagedValue) else None for x in (dst, src)]
    if not (types[0] and types[1] and np.can_cast(types[1].dtype, types[0].dtype, "same_kind")):
        raise Unsupported("the cast from src to dst may violate casting='same_kind'")
    _fill_array(session, dst, src)


def call_with_output(
    session: Session, function: Any, rule: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Stage a call with `out=`, as the call without it and an assignment."""
    others = {name: item for name, item in keywords.items() if name != "out"}
    output, emitter = keywords["out"], session.emitter
    result = session.host.emit_with_fallback(
        lambda: call_rule(session, rule, arguments, others), function, arguments, others
    )
    if output is None:
        return result
    result_type = emitter.get_tensor_type(result)
    output_type = emitter.get_tensor_type(output) if isinstance(output, StagedValue) else None
    if not (result_type and output_type and len(result_type.shape) == len(output_type.shape)):
        raise Unsupported("the dtype or rank of `out` is known only at run time")
    _copy_to(session, output, result)
    return output


_METHODS_AS_FUNCTIONS = [
    "sum",
    "prod",
    "mean",
    "var",
    "std",
    "min",
    "max",
    "any",
    "all",
    "argmin",
    "argmax",
    "argsort",
    "cumsum",
    "dot",
    "clip",
    "round",
    "repeat",
    "take",
    "squeeze",
    "swapaxes",
    "trace",
    "searchsorted",
    "diagonal",
]
_SCALAR_TYPES = [np.dtype(code).type for code in "?bhiqBHIQlLfd"]

# Each takes the session, then the arguments of the function that it stands for.
FUNCTION_RULES: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(apply_call_pattern, name) for name, function in FUNCTIONS.items()},
    **{scalar: functools.partial(_construct_scalar, np.dtype(scalar).name) for scalar in _SCALAR_TYPES},
    np.add.at: _add_at,
    np.subtract.at: _subtract_at,
    np.copyto: _copy_to,
    **{ufunc.outer: functools.partial(_compute_outer, ufunc) for ufunc in (np.add, np.subtract, np.multiply)},
    np.histogram: stage_histogram,
    np.nonzero: _find_nonzero,
    np.where: _stage_where,
    np.astype: _emit_cast,
    **{getattr(np, x): lambda session, a, x=x: _require_attribute(session, a, x) for x in ("shape", "size", "ndim")},
    np.reshape: lambda session, a, shape: _emit_reshape(session, a, shape),
    np.ravel: lambda session, a: _emit_reshape(session, a, -1),
    np.transpose: lambda session, a, axes=None: _emit_transpose(session, a, axes),
    np.copy: lambda session, a: session.emitter.emit("Copy", [a]),
    abs: lambda session, x: session.emitter.emit("PyOperator", [x], op="abs"),
    pow: lambda session, base, exp: session.emitter.emit("PyOperator", [base, exp], op="pow"),
    int: functools.partial(_convert_to_number, "int"),
    float: functools.partial(_convert_to_number, "float"),
    len: lambda session, x: session.emitter.emit("PyMeasure", [x], what="length"),
    range: create_range,
}
METHOD_RULES: dict[str, Callable[..., Any]] = {
    **{name: _get_rule(name) for name in _METHODS_AS_FUNCTIONS},
    "nonzero": _find_nonzero,
    "reshape": _emit_reshape,
    "ravel": FUNCTION_RULES[np.ravel],
    "flatten": _emit_flatten,
    "transpose": _emit_transpose,
    "astype": _emit_cast,
    "copy": lambda session, x: session.emitter.emit("PyCopy", [x]),
    "item": functools.partial(_convert_to_number, "item"),
}
UPDATING_METHODS: dict[str, Callable[..., Any]] = {"sort": _sort_in_place, "fill": _fill_array}
# The rules of these attach their own fallbacks for operands that are objects.
SELF_GUARDING_FUNCTIONS = (np.add.at, np.subtract.at, np.copyto, range)
TYPED_FUNCTIONS = (int, float, len)  # whatever the argument is, the result is a number
