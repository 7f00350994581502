"""`check_numerics`: finding the operator that produces the first NaN or infinity."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.core import MakeArgument
from netbuilder.errors import RunError, append_source_location
from netbuilder.extend.building import walk_operators
from netbuilder.extend.program_ir import INSERTED_OPERATOR_NAME, OBSERVER_ARGUMENT, OBSERVERS, Call, demangle_name
from netbuilder.extend.runtime import InstrumentedPlan
from netbuilder.extend.tracing import Tracer, require_finite
from netbuilder.extend.values import Composite, get_dtype, get_parts, get_value_type
from netbuilder.operators import Trait, has_trait

from .subscription import Subscription, get_own_subscriptions, register_subscriptions
from .targets import flatten_blob_names, resolve_program

# These operators compute nothing, so `best = np.inf` is not an error.
_UNCHECKED_TRAITS = Trait.LITERAL | Trait.BINDING | Trait.UNSETS_OUTPUTS | Trait.CONTROL_FLOW
_MAX_INPUTS_SHOWN = 6


class NumericsError(RunError, FloatingPointError):
    """An operator produced NaN or infinity.

    Attributes:
        operator: The title of the operator.
        where: Its source location.
        inputs: The values that it read, by blob name.
        blob: The name of the output.
        output: The value of the output.
        problem: "NaN", "infinity", or "NaN and infinity".
        loop_pass: The number of iterations that its loop had completed, or None outside loops.
    """

    def __init__(
        self,
        call: Call,
        inputs: Sequence[Any],
        blob: str,
        output: Any,
        iteration: int | None,
        staged_programs: Collection[str] = (),
    ) -> None:
        self.operator = call.title
        self.where = call.source_location
        self.origin = call.origin
        self.blob = demangle_name(blob)
        self.output = _copy_value(output)
        self.loop_pass = iteration
        named_inputs = zip(map(demangle_name, call.inputs), inputs, strict=True)
        self.inputs: Mapping[str, Any] = {name: _copy_value(value) for name, value in named_inputs}
        self.problem = _describe_non_finite(output)

        has_forward_title = call.is_gradient and not call.arguments.keys().isdisjoint(["op", "function"])
        title = f"the gradient of {call.title}" if has_forward_title else call.title
        destination = "its result" if self.blob in call.temporaries else repr(self.blob)
        self._input_lines = [
            f"  with {call.get_input_label(index, staged_programs)}: {_describe_value(value)}"
            for index, value in enumerate(inputs[:_MAX_INPUTS_SHOWN])
        ]
        super().__init__(f"{title} gave {self.problem} in {destination}")

    def list_iteration_progress(self) -> list[tuple[int, int | None]]:
        """Return the index and the count, if known, of the iterations of the enclosing loops, outermost first."""
        if self.loop_pass is None:
            return []
        *outer_loops, own_loop = self.loop_progress or [None]
        return [*filter(None, outer_loops), own_loop or (self.loop_pass, None)]

    def __str__(self) -> str:
        heading = self.args[0]
        for level, (index, _) in enumerate(reversed(self.list_iteration_progress())):
            heading += f", in iteration {index:,} of {'the loop around that' if level else 'its loop'}"
        return "\n".join([append_source_location(self.where, heading), *self._input_lines])


def _copy_value(value: Any) -> Any:
    """Return a tensor as a new array, and any other value unchanged."""
    if isinstance(value, Composite) and hasattr(value, "shape"):
        return np.array(value.as_array())
    return np.array(value) if isinstance(value, np.ndarray) else value


def _list_float_parts(value: Any) -> list[Any]:
    return [part for part in get_parts(value) if get_dtype(part).kind == "f"]


def _describe_non_finite(value: Any) -> str:
    """Return "NaN", "infinity", both of them, or an empty string."""
    parts = _list_float_parts(value)
    predicates = {"NaN": np.isnan, "infinity": np.isinf}
    return " and ".join(name for name, predicate in predicates.items() if any(predicate(part).any() for part in parts))


def _describe_value(value: Any) -> str:
    if non_finite := _describe_non_finite(value):
        return f"{get_value_type(value)}, which holds {non_finite} already"
    ranges = [_format_range(part) for part in _list_float_parts(value) if np.size(part)]
    return ", ".join([str(get_value_type(value)), *ranges])


def _format_range(array: Any) -> str:
    if np.size(array) == 1:
        return f"{np.min(array):.4g}"
    return f"{np.min(array):.4g} to {np.max(array):.4g}"


class NumericsCheck(Subscription):
    """An observer of the operators of a program. `fault` is the latest `NumericsError` that it has found, if any."""

    def __init__(self, stop: bool, ignored_blobs: Collection[str]) -> None:
        super().__init__()
        self.fault: NumericsError | None = None
        self._stops_run = stop
        self._ignored_blobs = ignored_blobs
        self._staged_programs: set[str] = set()
        self._token = f"numerics {self.serial}".encode()
        OBSERVERS[self._token] = self

    def apply(self, instrumented: InstrumentedPlan, nets: Sequence[proto.NetDef], index: int) -> None:
        if instrumented.is_for_saving:
            return
        self._staged_programs |= instrumented.staged_programs
        for op in walk_operators((op for net in nets for op in net.op), enters_do=True):
            if op.name != INSERTED_OPERATOR_NAME and not has_trait(op, _UNCHECKED_TRAITS):
                op.arg.append(MakeArgument(OBSERVER_ARGUMENT, self._token))

    def __call__(self, call: Call, inputs: Sequence[Any], outputs: Sequence[Any], iteration: Any) -> None:
        """Check the outputs of `call`. While tracing, add guards that deoptimize, so that the interpreter checks."""
        for name, value in zip(call.outputs, outputs, strict=True):
            if demangle_name(name) in self._ignored_blobs:
                continue
            for part in _list_float_parts(value):
                if isinstance(part, Tracer):
                    require_finite(part)
                elif not (self.is_cancelled or np.isfinite(part).all()):
                    self.fault = NumericsError(call, inputs, name, value, iteration, self._staged_programs)
                    if self._stops_run:
                        raise self.fault
                    self.cancel()

    def __repr__(self) -> str:
        return str(self.fault) if self.fault else "<NumericsCheck: nothing found>"


def check_numerics(program: Any, stop: bool = True, ignore: Any = ()) -> NumericsCheck:
    """Check each floating-point output of the operators of `program`, except the blobs `ignore`, until `cancel()`.

    The first NaN or infinity fails the run with a `NumericsError`, before it is stored. If `stop` is false, the error
    is only stored as the check's `fault`, and the check ends. A new check of a program replaces its earlier one.
    """
    check = NumericsCheck(stop, set(flatten_blob_names(ignore)))
    program = resolve_program(program)
    for subscription in get_own_subscriptions(program):
        if isinstance(subscription, NumericsCheck):
            subscription.is_cancelled = True
    register_subscriptions({check: [program]})
    return check
