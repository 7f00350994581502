"""An operator is a function. Its positional parameters are its inputs, and its keyword-only ones its arguments.

Operators can share a group of arguments, as one keyword-only parameter whose type is a named tuple.
The executor supplies the keyword-only `output_count`, `random` (a `Stream`) and `run` (a `RunContext`).
"""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any, Literal

import numpy as np

from netbuilder.errors import suggest_names
from netbuilder.primitives import Composite, ValueCategory, as_array, get_category, get_dtype
from netbuilder.proto import OperatorDef
from netbuilder.tracing import Tracer

from .arguments import flatten_argument_group, make_converter
from .context import UNCHANGED
from .gradient_rule import GradientRule
from .traits import Trait

UNBOUNDED = 1 << 30  # the maximum count of variadic inputs or outputs
_SUPPLIED_PARAMETERS = ("output_count", "random", "run")

_GradientKind = Literal["derived", "none", "unknown"]
_GradientRuleFactory = Callable[[OperatorDef], GradientRule | Literal["derived"] | None]


@dataclasses.dataclass(eq=False)
class Operator:
    """The definition of an operator. `operator` creates one, and describes the fields."""

    function: Callable[..., Any]
    name: str
    outputs: tuple[int, int]  # the minimum and maximum count; `inputs` has the same form
    takes: Literal["arrays", "values", "unset"]
    updates: int
    in_place: Literal["any", "same shape", "never"]
    traceable: bool
    gradient: GradientRule | _GradientRuleFactory | _GradientKind
    atomic: bool
    traits: Trait
    argument_traits: Callable[[Mapping[str, Any]], Trait] | None
    updated_input: int | None
    forward: "Operator | None"
    compile_cost: int

    def __post_init__(self) -> None:
        self.function = flatten_argument_group(self.function)
        parameters = list(inspect.signature(self.function, eval_str=True).parameters.values())
        self.inputs = _compute_input_count_range(parameters)
        self.supplied = frozenset(parameter.name for parameter in parameters if parameter.name in _SUPPLIED_PARAMETERS)
        self.arguments = {
            parameter.name: parameter
            for parameter in parameters
            if parameter.kind is Parameter.KEYWORD_ONLY and parameter.name not in self.supplied
        }
        self._converters = {name: make_converter(parameter.annotation) for name, parameter in self.arguments.items()}
        self._add_implied_properties()

    def _add_implied_properties(self) -> None:
        is_random = "random" in self.supplied
        if is_random:
            self.traits |= Trait.USES_RANDOM_STREAM
            self.atomic = True
        if "run" in self.supplied:
            self.traits |= Trait.MAY_SKIP_OUTPUTS
            self.traceable = False
        if self.forward is not None:
            self.traits |= Trait.GRADIENT | (self.forward.traits & Trait.STAGED)
        if self.updates:
            self.atomic = True
            self.gradient = "none"
        elif self.gradient == "derived" and (is_random or not self.traceable):
            self.gradient = "unknown"

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        return self.function(*inputs, **arguments)

    def has_trait(self, traits: Trait, arguments: Mapping[str, Any] | None = None) -> bool:
        """Return whether it has any of `traits`. Those that depend on arguments need the converted `arguments`."""
        if self.traits & traits:
            return True
        if arguments is None or self.argument_traits is None:
            return False
        return bool(self.argument_traits(arguments) & traits)

    @functools.cached_property
    def help(self) -> str:
        """The inputs, the arguments and the docstring."""
        inputs: list[str] = []
        arguments: list[str] = []
        for parameter in inspect.signature(self.function).parameters.values():
            if parameter.name not in self.supplied:
                section = arguments if parameter.kind is Parameter.KEYWORD_ONLY else inputs
                section.append(str(parameter.replace(annotation=Parameter.empty)))
        signature = ", ".join([f"[{', '.join(inputs)}]", *arguments])
        return f"{self.name}({signature})\n\n{inspect.getdoc(self.function) or ''}"

    @functools.cached_property
    def method_signature(self) -> inspect.Signature:
        """The signature of the method that adds this operator to a net."""
        inputs = Parameter("inputs", Parameter.POSITIONAL_OR_KEYWORD, default=())
        outputs = Parameter("outputs", Parameter.POSITIONAL_OR_KEYWORD, default=None)
        return inspect.Signature([inputs, outputs, *self.arguments.values()])

    def check_call(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Raise `ValueError` unless the operator accepts these input and output blobs."""
        for noun, (minimum, maximum), blobs in (("input", self.inputs, inputs), ("output", self.outputs, outputs)):
            if not minimum <= len(blobs) <= maximum:
                raise ValueError(f"{self.name} has {_format_count_range(minimum, maximum, noun)}, not {len(blobs)}")
        if self.in_place == "never" and not set(inputs).isdisjoint(outputs):
            blob = next(blob for blob in outputs if blob in inputs)
            raise ValueError(f"{self.name} cannot write to its own input {blob!r}")

    def check_argument_names(self, names: Iterable[str]) -> None:
        """Raise `TypeError` if one of `names` is not an argument of the operator."""
        for name in names:
            if name not in self.arguments:
                hint = suggest_names(name, self.arguments) or f" It takes {', '.join(self.arguments) or 'none'}."
                raise TypeError(f"{self.name} has no argument {name!r}.{hint}")

    def convert_arguments(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the `stored` argument values of a proto to the declared types, and drop undeclared arguments."""
        arguments = {}
        for name, parameter in self.arguments.items():
            if name in stored:
                try:
                    arguments[name] = self._converters[name](stored[name])
                except TypeError:
                    expected = inspect.formatannotation(parameter.annotation).replace("collections.abc.", "")
                    message = f"argument {name!r} of {self.name} must be {expected}, not {stored[name]!r}"
                    raise TypeError(message) from None
            elif parameter.default is Parameter.empty:
                raise TypeError(f"{self.name} needs the argument {name!r}")
        return arguments

    def bind(self, arguments: Mapping[str, Any], output_count: int) -> Callable[..., Sequence[Any]]:
        """Return a function from input values to output values, with `arguments` fixed."""
        if "output_count" in self.supplied:
            arguments = {**arguments, "output_count": output_count}
        function = functools.partial(self.function, **arguments)
        update_count = self.updates
        result_count = output_count + update_count
        takes_arrays = self.takes == "arrays"

        def apply_operator(*values: Any, **supplied: Any) -> Sequence[Any]:
            if takes_arrays:
                for value in values:
                    if type(value) is not np.ndarray:
                        values = _convert_to_arrays(values)
                        break
            results = function(*values, **supplied)
            if type(results) is np.ndarray and output_count == 1:
                return (results,)
            if type(results) is not tuple:
                results = (results,)
            if len(results) != result_count:
                if len(results) < result_count:
                    raise ValueError(f"{self.name} returned {len(results)} results, but has {output_count} outputs")
                results = results[:output_count] + results[len(results) - update_count :]
            if takes_arrays:
                return [x if type(x) is np.ndarray or x is UNCHANGED else as_array(x) for x in results]
            return tuple(results)

        return apply_operator


def _compute_input_count_range(parameters: Sequence[Parameter]) -> tuple[int, int]:
    inputs = [parameter for parameter in parameters if parameter.kind is not Parameter.KEYWORD_ONLY]
    named_inputs = [parameter for parameter in inputs if parameter.kind is not Parameter.VAR_POSITIONAL]
    minimum = sum(parameter.default is Parameter.empty for parameter in named_inputs)
    return minimum, len(inputs) if len(named_inputs) == len(inputs) else UNBOUNDED


def _format_count_range(minimum: int, maximum: int, noun: str) -> str:
    """Return a phrase such as `1 input`, `at least 2 inputs` or `1 to 3 inputs`."""
    last_number = minimum if maximum == UNBOUNDED else maximum
    counted_noun = f"{last_number} {noun}" if last_number == 1 else f"{last_number} {noun}s"
    if maximum == UNBOUNDED:
        return f"at least {counted_noun}"
    return counted_noun if minimum == maximum else f"{minimum} to {counted_noun}"


def _convert_to_arrays(values: Sequence[Any]) -> tuple[Any, ...]:
    """Return `values` as arrays. A Python float is weakly typed: it takes the dtype of the first float array."""
    for index, value in enumerate(values):
        if not isinstance(value, np.ndarray | np.generic | int | float | Tracer | Composite):
            description = getattr(value, "description", type(value).__name__)
            raise TypeError(f"expected a tensor, but found {description} as input {index}")
    arrays = list(map(as_array, values))
    is_weak = [get_category(value) is ValueCategory.NUMBER and get_dtype(value).kind == "f" for value in values]
    float_dtypes = [x.dtype for index, x in enumerate(arrays) if x.dtype.kind == "f" and not is_weak[index]]
    if not float_dtypes:
        return tuple(arrays)
    return tuple(x.astype(float_dtypes[0]) if is_weak[index] else x for index, x in enumerate(arrays))


def operator(
    *,
    name: str | None = None,
    outputs: int | tuple[int, int] = 1,
    takes: Literal["arrays", "values", "unset"] = "arrays",
    updates: int = 0,
    in_place: Literal["any", "same shape", "never"] = "any",
    traceable: bool = True,
    gradient: Literal["derived", "none"] = "derived",
    atomic: bool = False,
    traits: Trait = Trait.NONE,
    argument_traits: Callable[[Mapping[str, Any]], Trait] | None = None,
    updated_input: int | None = None,
    forward: Operator | None = None,
    compile_cost: int = 1,
) -> Callable[[Callable[..., Any]], Operator]:
    """Return a decorator that turns a function into an operator.

    Args:
        name: The operator's type. The default is the function's name.
        outputs: The output count, or its minimum and maximum. The function returns several outputs as a tuple.
        takes: `"arrays"` converts numbers and scalars to arrays, in both inputs and results. `"values"` leaves them
            unchanged, and `"unset"` also passes None for a blob that has no value.
        updates: The number of leading inputs that it replaces atomically. Their new values follow its outputs.
        in_place: Whether an output blob may be one of the input blobs.
        traceable: False if it has effects, such as printing, so that it must run in the interpreter.
        gradient: `"none"` if no gradient flows through it.
        atomic: Whether no other atomic operator may run between the load of its inputs and the store of its outputs.
        traits: The properties on which passes and tools may rely. See `Trait`.
        argument_traits: A function that returns `Trait.VIEW` or `Trait.LINEAR`, if the converted arguments imply them.
        updated_input: The index of the input that the result equals except for a part, as in an item assignment.
        forward: The operator whose gradient it computes. `gradient_of` sets this.
        compile_cost: Its compile time, as a multiple of that of an elementwise operator.
    """

    def define_operator(function: Callable[..., Any]) -> Operator:
        return Operator(
            function=function,
            name=name or function.__name__,
            outputs=(outputs, outputs) if isinstance(outputs, int) else outputs,
            takes=takes,
            updates=updates,
            in_place=in_place,
            traceable=traceable,
            gradient=gradient,
            atomic=atomic,
            traits=traits,
            argument_traits=argument_traits,
            updated_input=updated_input,
            forward=forward,
            compile_cost=compile_cost,
        )

    return define_operator


def list_module_operators(module: types.ModuleType) -> Iterator[Operator]:
    """Return the operators that are globals of `module`."""
    return (value for value in vars(module).values() if isinstance(value, Operator))
