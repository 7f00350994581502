"""`pause_when`: pausing a run on a condition on several blobs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.extend.building import walk_operators
from netbuilder.extend.operators import CALLBACK_FUNCTIONS
from netbuilder.extend.runtime import InstrumentedPlan
from netbuilder.operators import Trait, operator
from netbuilder.primitives import as_array, as_number, is_tracing

from .insertion import Effect, assigns_value, declare_temporaries, insert_effect, make_conditional, make_operator
from .subscription import Subscription, register_subscriptions
from .targets import BuildValueError, flatten_blob_names, list_operators, resolve_program, resolve_target


@operator(takes="unset", gradient="none", traits=Trait.CALLS_CALLBACK)
def WatchPredicate(*values: Any, token: str) -> Any:
    """Return the result of the function that `token` identifies, or false if one of `values` is unset."""
    if any(value is None for value in values):
        return False
    return CALLBACK_FUNCTIONS[token](values)


class PauseCondition(Subscription):
    """A predicate of several blobs. If it raises, the run pauses, and `error` is the exception."""

    def __init__(self, blobs: Sequence[str], predicate: Callable[..., Any], reason: str) -> None:
        super().__init__()
        self.error: Exception | None = None
        self._blobs = blobs
        self._predicate = predicate
        self._reason = reason
        self._token = f"condition {self.serial}"
        CALLBACK_FUNCTIONS[self._token] = self

    def __call__(self, values: Sequence[Any]) -> Any:
        if is_tracing():
            return as_number(np.any(self._predicate(*map(as_array, values))))
        self.error = None
        try:
            return bool(np.any(self._predicate(*map(_make_readonly_view, values))))
        except Exception as error:
            self.error = error.with_traceback(None)
            return True

    def apply(self, instrumented: InstrumentedPlan, nets: Sequence[proto.NetDef], index: int) -> None:
        if instrumented.is_for_saving:
            return
        program_ops = [op for net in nets for op in walk_operators(net.op, enters_do=True)]
        scope = f"subscription/condition{index}/"
        for blob_index, blob in enumerate(self._blobs):
            if any(assigns_value(op, blob) for op in program_ops):
                prefix = f"{scope}{blob_index}/"
                test = make_operator("WatchPredicate", self._blobs, [prefix + "is_met"], token=self._token)
                halt = make_operator("WatchHalt", [], [], reason=self._reason, pause=True)
                effect_net = proto.NetDef(op=[test, make_conditional(test.output[0], [halt])])
                insert_effect(Effect(blob, prefix, effect_net), nets)
        declare_temporaries(nets, scope)


def _make_readonly_view(value: Any) -> Any:
    view = as_array(value).view()
    view.flags.writeable = False
    return view


def pause_when(program: Any, blobs: Any, predicate: Callable[..., Any], reason: str = "") -> PauseCondition:
    """Pause runs of `program` when `predicate(*values)` is true for the values of `blobs`, until `cancel()`.

    The predicate is evaluated after each write of one of the blobs, once all of them have values.
    """
    program = resolve_program(program)
    names = [resolve_target(name, program).blob for name in flatten_blob_names(blobs)]
    if not any(assigns_value(op, name) for op in list_operators(program) for name in names):
        raise BuildValueError(f"the condition can never be evaluated, because the program writes none of {names}")
    condition = PauseCondition(names, predicate, reason or "a condition is true")
    register_subscriptions({condition: [program]})
    return condition
