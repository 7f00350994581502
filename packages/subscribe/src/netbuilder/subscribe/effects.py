"""`subscribe`: side effects that run on each value of a blob."""

import secrets
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from netbuilder import proto
from netbuilder.core import BlobReference, Net, Program
from netbuilder.errors import append_source_location
from netbuilder.extend.building import build_context, walk_operators
from netbuilder.extend.runtime import InstrumentedPlan, invalidate_instrumentation
from netbuilder.operators import Trait, has_trait

from .insertion import Effect, assigns_value, insert_effect
from .subscription import Subscription, list_subscriptions, register_subscriptions
from .targets import (
    BuildTypeError,
    BuildValueError,
    Target,
    check_is_tensor,
    flatten_blob_names,
    list_operators,
    resolve_target,
)

Blobs = TypeVar("Blobs")
SideEffect = Callable[[Any], object]


def subscribe(blobs: Blobs, side_effects: SideEffect | Iterable[SideEffect], within: Any = None) -> Blobs:
    """Run `side_effects` on each value of `blobs`, before any other operator reads it. Return `blobs`.

    Args:
        blobs: A blob, or any nesting of lists, tuples and dicts of them.
        side_effects: Each is called immediately, once for each blob, and builds operators with `ops` or the blob's
            methods. `callback` converts a Python function to a side effect.
        within: A net, step, plan, builder or task group. The default is the one that is being built, or else the
            latest that writes the blob.
    """
    names = list(flatten_blob_names(blobs))
    functions = _list_side_effects(side_effects)
    targets = [resolve_target(name, within) for name in names]
    subscriptions: dict[Subscription, Sequence[Program]] = {}
    for target in targets:
        if check_is_tensor(target):
            for function in functions:
                subscriptions[_EffectSubscription(target, function)] = target.owners
    register_subscriptions(subscriptions)
    return blobs


def unsubscribe(blobs: Any, side_effects: SideEffect | Iterable[SideEffect] | None = None, within: Any = None) -> None:
    """Cancel `side_effects` on `blobs`. The default is all of their side effects."""
    functions = None if side_effects is None else _list_side_effects(side_effects)
    targets = [resolve_target(name, within) for name in flatten_blob_names(blobs)]
    for target in targets:
        for subscription in list_subscriptions(target.program):
            if isinstance(subscription, _EffectSubscription) and subscription.effect.blob == target.blob:
                subscription.is_cancelled = functions is None or subscription.function in functions
    invalidate_instrumentation()


def callback(function: Callable[[NDArray[Any]], object]) -> SideEffect:
    """Return a side effect that calls `function` with a copy of each value. The call runs in the interpreter."""

    def call_function(inputs: Sequence[Any], _outputs: object) -> None:
        function(inputs[0].data)

    call_function.__name__ = getattr(function, "__name__", "callback")
    return lambda blob: blob.Net().Python(call_function)([blob], [])


def _list_side_effects(side_effects: Any) -> list[SideEffect]:
    functions = list(side_effects) if isinstance(side_effects, Iterable) else [side_effects]
    if not all(map(callable, functions)):
        raise BuildTypeError(f"side_effects must be functions of a blob, got {side_effects!r}")
    return functions


class _EffectBuilder:
    """A minimal builder, through which `ops` adds operators to one net."""

    parent = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.net = Net.from_proto(proto.NetDef(name=name))

    def current_net(self) -> Net:
        return self.net


class _EffectSubscription(Subscription):
    def __init__(self, target: Target, function: SideEffect) -> None:
        super().__init__()
        self.function = function
        self._source_location = build_context.get_source_location()
        self._is_blob_unchecked = not target.program.is_finished
        builder = _EffectBuilder(f"{target.blob}/subscription/{self.serial}")
        self.effect = Effect(target.blob, builder.name + "/", builder.net.Proto())

        result = self._build_operators(target, builder)
        if result is None and not len(builder.net):
            warnings.warn("this side effect builds no operator. To get the values, wrap it in `callback`", stacklevel=3)
        self._validate(target)
        for op in self.effect.net.op:  # with its own seed, it does not advance the program's random stream
            if has_trait(op, Trait.USES_RANDOM_STREAM) and not op.device_option.random_seed:
                op.device_option.random_seed = secrets.randbits(31)

    def _build_operators(self, target: Target, builder: _EffectBuilder) -> object:
        """Call the side effect and return its result. If it adds operators to the program, remove them and raise."""
        operator_counts = {net: len(net) for net in target.program.Nets()}
        try:
            with build_context.override(builder=builder, name_scope="", device_scope=None):
                result = self.function(BlobReference(target.blob, builder.net))
        finally:
            modified_nets = [net for net, count in operator_counts.items() if len(net) > count]
            for net in modified_nets:
                del net.Proto().op[operator_counts[net] :]
        if modified_nets:
            net_name = modified_nets[0].Name()
            raise self._make_error(f"adds to the net {net_name!r}; build with `ops` or with the blob's methods")
        return result

    def _validate(self, target: Target) -> None:
        ops = list(walk_operators(self.effect.net.op))
        if any(target.blob in op.output for op in ops):
            raise self._make_error("must not write that blob")
        inputs = {name for op in ops for name in op.input}
        if all(name == target.blob or name.startswith(self.effect.prefix) for name in inputs):
            return
        if dependent_inputs := inputs & _find_dependent_blobs(target):
            name = min(dependent_inputs)
            raise self._make_error(f"reads {name!r}, which is computed from that blob, and so comes after the effect")

    def _make_error(self, problem: str) -> Exception:
        message = f"a side effect on {self.effect.blob!r} {problem}"
        return BuildValueError(append_source_location(self._source_location, message))

    def apply(self, instrumented: InstrumentedPlan, nets: Sequence[proto.NetDef], index: int) -> None:
        site_count = insert_effect(self.effect, nets)
        if not site_count and self._is_blob_unchecked:
            raise self._make_error("can never run, because the program does not use that blob")
        if site_count and instrumented.is_for_saving and self._calls_python():
            raise self._make_error("calls Python, which a file cannot hold; unsubscribe it before you save")

    def _calls_python(self) -> bool:
        return any(has_trait(op, Trait.CALLS_CALLBACK) for op in walk_operators(self.effect.net.op))


def _find_dependent_blobs(target: Target) -> set[str]:
    """Return the blobs whose first value is computed from the target blob."""
    independent_blobs: set[str] = set()
    dependent_blobs: set[str] = set()
    for op in list_operators(target.program):
        if not independent_blobs.isdisjoint(op.output) or assigns_value(op, target.blob):
            independent_blobs.update(op.output)
        elif target.blob in op.input or not dependent_blobs.isdisjoint(op.input):
            independent_blobs.update(set(op.input) - dependent_blobs)
            dependent_blobs.update(set(op.output) - independent_blobs)
        else:
            independent_blobs.update(op.input, set(op.output) - dependent_blobs)
    return dependent_blobs
