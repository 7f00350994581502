"""The tracer, which stands in for an array or a Python number while a function is traced."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from netbuilder.tensor_ir import INT64, Dim, DType, Node, Primitive, Untraceable, get_active_graph, primitives
from netbuilder.values import Array, SymbolicArray, ValueCategory, ValueType, assemble_parts, get_category

Rule = TypeVar("Rule", bound=Callable[..., Any])

# For each traceable NumPy function and Python operator, the rule that lowers it to primitives.
RULES: dict[object, Callable[..., Any]] = {}


def register_rule(*functions: object) -> Callable[[Rule], Rule]:
    """Return a decorator that registers a rule for `functions`. Its parameters have the names of theirs."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _create_method(function: object) -> Callable[..., Any]:
    return lambda *operands, **options: RULES[function](*operands, **options)


def _create_reflected_method(function: object) -> Callable[..., Any]:
    return lambda self, other: RULES[function](other, self)


class Tracer(SymbolicArray):
    """Behaves like an array, and records the operations on it in the active graph."""

    __slots__ = ("category", "is_size", "node", "predicted_value")

    def __init__(self, node: Node, category: ValueCategory = ValueCategory.SCALAR, is_size: bool = False) -> None:
        """Wrap `node`. `category` applies only if its rank is 0."""
        self.node = node
        self.category = ValueCategory.ARRAY if node.shape else category
        self.is_size = is_size
        self.predicted_value: bool | None = None  # for a comparison of sizes, its likely result

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(to_size, self.node.shape))

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> Array:
        return self.transpose()

    def __bool__(self) -> bool:
        """Return the predicted result of a test on sizes, and add a guard for the prediction."""
        if self.predicted_value is None:
            if not self.is_size:
                raise Untraceable(f"it branches on the run-time value of {self._format_type()}")
            return bool(RULES[operator.ne](self, 0))
        get_active_graph().add_guard(self.node if self.predicted_value else RULES[np.logical_not](self).node)
        return self.predicted_value

    def _reject_concretization(self, *_: Any, **__: Any) -> Any:
        raise Untraceable(f"it needs the value of {self._format_type()}, which is known only at run time")

    __int__ = __index__ = __float__ = __array__ = __iter__ = __len__ = item = tolist = _reject_concretization

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc not in RULES:
            raise Untraceable(f"np.{ufunc.__name__} has no primitive")
        if method != "__call__":
            raise Untraceable(f"np.{ufunc.__name__}.{method} has no primitive")
        if options:
            raise Untraceable(f"np.{ufunc.__name__} with the keywords {list(options)} has no primitive")
        return RULES[ufunc](*operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        if function not in RULES:
            raise Untraceable(f"np.{function.__name__} has no primitive")
        return RULES[function](*operands, **options)

    def reshape(self, *shape: Any) -> Array:
        return RULES[np.reshape](self, _unpack_varargs(shape))

    def transpose(self, *axes: Any) -> Array:
        return RULES[np.transpose](self, _unpack_varargs(axes) if axes else None)

    def copy(self) -> Array:
        return self

    def _format_type(self) -> str:
        sizes = (str(dim) if isinstance(dim, int) else "?" for dim in self.node.shape)
        return f"{self.dtype}[{', '.join(sizes)}]"

    def __repr__(self) -> str:
        return f"<traced {self._format_type()}>"

    if TYPE_CHECKING:  # the loops below the class add all of Python's operators

        def __mul__(self, other: Any) -> Any: ...
        def __le__(self, other: Any) -> Any: ...
        def __ge__(self, other: Any) -> Any: ...
        def __invert__(self) -> Any: ...
        def __abs__(self) -> Any: ...

    __hash__ = object.__hash__
    __getitem__ = _create_method(operator.getitem)
    all = _create_method(np.all)
    any = _create_method(np.any)
    argmax = _create_method(np.argmax)
    argmin = _create_method(np.argmin)
    astype = _create_method(np.astype)
    cumsum = _create_method(np.cumsum)
    max = _create_method(np.max)
    mean = _create_method(np.mean)
    min = _create_method(np.min)
    prod = _create_method(np.prod)
    ravel = _create_method(np.ravel)
    std = _create_method(np.std)
    sum = _create_method(np.sum)
    take = _create_method(np.take)
    var = _create_method(np.var)


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():
    setattr(Tracer, f"__{_name}__", _create_method(getattr(operator, f"__{_name}__")))
    setattr(Tracer, f"__r{_name}__", _create_reflected_method(getattr(operator, f"__{_name}__")))
for _name in "eq ne lt le gt ge neg pos abs invert".split():
    setattr(Tracer, f"__{_name}__", _create_method(getattr(operator, _name)))


def _unpack_varargs(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the items of either `f(a, b)` or `f((a, b))`."""
    is_single_sequence = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return tuple(arguments[0]) if is_single_sequence else arguments


def to_tracer(value: Array) -> Tracer:
    """Return `value` if it is a tracer, or else a tracer for a constant in the active graph."""
    if isinstance(value, Tracer):
        return value
    return Tracer(get_active_graph().add_constant(np.asarray(value)), get_category(value))


def get_constant_value(x: Tracer) -> Any:
    """Return the value of `x` as a Python number if it is a constant scalar, or else None."""
    is_constant_scalar = x.node.primitive is primitives.CONSTANT and not x.node.shape
    return x.node.params.value.item() if is_constant_scalar else None


def apply_primitive(
    primitive: Primitive,
    operands: Sequence[Tracer],
    *params: Hashable,
    dtype: DType | None = None,
    shape: Sequence[Dim] | None = None,
) -> Tracer:
    """Add a node to the active graph, as `Graph.apply_primitive` does, and return its tracer."""
    inputs = [operand.node for operand in operands]
    return Tracer(get_active_graph().apply_primitive(primitive, inputs, *params, dtype=dtype, shape=shape))


def create_placeholder(value_type: ValueType) -> Any:
    """Return a value of `value_type` whose arrays and dynamic sizes are new inputs of the active graph."""
    graph = get_active_graph()
    parts = []
    for part in value_type.parts:
        shape = [graph.add_input(INT64, ()) if size is None else size for size in part.shape]
        parts.append(Tracer(graph.add_input(part.dtype, shape), part.category))
    return assemble_parts(value_type.container, parts)


def to_size(dim: Dim) -> Any:
    """Return `dim` as an int or a tracer, on which code can do arithmetic."""
    return dim if isinstance(dim, int) else Tracer(dim, ValueCategory.NUMBER, is_size=True)


def to_dim(size: Any) -> Dim:
    """Invert `to_size`. A constant tracer becomes an int."""
    if not isinstance(size, Tracer):
        return operator.index(size)
    node: Node = size.astype(INT64).node
    return int(node.params.value) if node.primitive is primitives.CONSTANT else node


def to_dims(sizes: Iterable[Any]) -> tuple[Dim, ...]:
    return tuple(map(to_dim, sizes))


def require(condition: Array, message: str | Callable[[], str], error: type[Exception] = ValueError) -> None:
    """Raise `error` with `message` unless all of `condition` is true.

    In compiled code the condition is a guard. If it fails, the code deoptimizes, and the interpreter raises.
    """
    if condition is True or condition is np.True_:
        return
    if isinstance(condition, Tracer):
        get_active_graph().add_guard((condition.all() if condition.ndim else condition).node)
    elif condition is False or np.count_nonzero(condition) != condition.size:
        raise error(message if isinstance(message, str) else message())
