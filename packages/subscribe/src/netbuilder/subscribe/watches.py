"""`watch`: recording the values of a blob in a ring buffer."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from netbuilder import proto
from netbuilder.core import MakeArgument, Program
from netbuilder.extend.building import Blob, get_blob_name, walk_operators
from netbuilder.extend.operators import CALLBACK_FUNCTIONS
from netbuilder.extend.program_ir import TEMPORARIES_ARGUMENT
from netbuilder.extend.runtime import InstrumentedPlan
from netbuilder.extend.values import BlobSlot, to_host

from .curves import Curve, CurveRecorder
from .insertion import Effect, insert_effect, make_conditional, make_operator
from .operators import SUMMARY_DTYPE
from .subscription import Subscription, list_subscriptions, register_subscriptions
from .targets import BuildTypeError, BuildValueError, check_is_tensor, collect_blob_names, resolve_target

Condition = Callable[[Any], Any]
SummaryMode = bool | Literal["auto"]
_MAX_UNSUMMARIZED_SIZE = 8  # with `summary="auto"`
_SUMMARY_SHAPE = (SUMMARY_DTYPE.itemsize // np.dtype(float).itemsize,)
# The keys of a program's metadata, each of which has curves by blob name.
_FINAL_CURVES_KEY = "final_curves"  # those of its cancelled watches
_INHERITED_CURVES_KEY = "inherited_curves"  # the final curves of the program that it has replaced
_BUFFER_NAMES = ("values", "steps", "count")


def watch(
    blob: Blob,
    within: Any = None,
    every: int = 1,
    keep: int = 10_000,
    *,
    summary: SummaryMode = False,
    curve: bool = True,
    stop: Condition | None = None,
    pause: Condition | None = None,
) -> "Trace":
    """Start recording the values of `blob`, and return the trace.

    Args:
        within: The program, as for `subscribe`.
        every: Record only the first of each `every` values.
        keep: The number of recent values to keep, if they fit in 256 MiB.
        summary: Record the mean, norm, min, max and histogram of each value instead of its elements. With `"auto"`,
            do so only if it has more than 8 elements.
        curve: Also record an outline of each whole run, which plots show. See `Trace.read_curve`.
        stop: A pure function of the value. The run ends when it returns true.
        pause: As `stop`, but a run that has a handle is paused instead.
    """
    for name, count in (("every", every), ("keep", keep)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise BuildValueError(f"{name} must be a positive integer, got {count!r}")
    conditions = {action: value for action, value in (("stop", stop), ("pause", pause)) if value is not None}
    for action, condition in conditions.items():
        if not callable(condition):
            raise BuildTypeError(
                f"{action} must be a function of the value, such as `lambda x: x > 10`, got {condition!r}"
            )
    target = resolve_target(get_blob_name(blob), within)
    subscription = _Watch(target.blob, int(every), int(keep), summary, curve, conditions)
    subscription.previous_curve = target.program.metadata.get(_INHERITED_CURVES_KEY, {}).get(target.blob, Curve())
    subscription.final_curves = target.program.get_metadata(_FINAL_CURVES_KEY, {})
    trace = Trace(subscription)
    if check_is_tensor(target):
        register_subscriptions({subscription: target.owners})
    return trace


def list_traces(program: Program) -> list["Trace"]:
    """Return the traces of `program` that are still referenced."""
    watches = [subscription for subscription in list_subscriptions(program) if isinstance(subscription, _Watch)]
    return [trace for subscription in watches if (trace := subscription.get_trace())]


def transfer_watches(old: Program, new: Program) -> None:
    """Extend the watches of `old` whose traces are still referenced to `new`, which replaces it.

    If a watch of `old` was cancelled, its curve is the `previous_curve` of a later watch of that blob in `new`.
    """
    new.get_metadata(_INHERITED_CURVES_KEY, {}).update(old.metadata.get(_FINAL_CURVES_KEY, {}))
    blob_names = collect_blob_names(new)
    register_subscriptions({trace._watch: new.Nets() for trace in list_traces(old) if trace.blob in blob_names})


class _Watch(Subscription):
    get_trace: "weakref.ref[Trace]"
    final_curves: dict[str, Curve]  # in the metadata of its program

    def __init__(
        self,
        blob: str,
        every: int,
        keep: int,
        summary: SummaryMode,
        has_curve: bool,
        conditions: Mapping[str, Condition],
    ) -> None:
        super().__init__()
        self.blob = blob
        self.summary = summary
        self._every = every
        self._keep = keep
        self._has_curve = has_curve
        # `CALLBACK_FUNCTIONS` has weak references, which a `partial` supports for any callable.
        self.conditions = {action: functools.partial(condition) for action, condition in conditions.items()}
        CALLBACK_FUNCTIONS.update({self._get_token(action): condition for action, condition in self.conditions.items()})
        self.state = {
            "values": BlobSlot(),
            "steps": BlobSlot(),
            "count": BlobSlot(np.int64(0)),
            "write_count": BlobSlot(np.int64(0)),
            "has_halted": BlobSlot(False),
        }
        self.curve = CurveRecorder()
        self.previous_curve = Curve()
        self._write_stride: int | None = None
        self.state.update({f"curve.{name}": slot for name, slot in self.curve.slots.items()})
        self.pause_runs: Callable[[], AbstractContextManager[None]] = nullcontext

    def read_curve(self) -> Curve:
        with self.pause_runs():
            values = to_host(self.state["values"].value)
            if values is None or values.dtype == object:
                return Curve()
            is_summary = bool(self.summary) and values.shape[1:] == _SUMMARY_SHAPE
            return Curve(self.curve.read_series(), is_summary, self._write_stride)

    def cancel(self) -> None:
        super().cancel()
        curve = self.read_curve()
        self.final_curves[self.blob] = curve if curve.series else self.previous_curve

    def _start_curve(self) -> None:
        """Start a curve for a new run. Values that are recorded outside loops extend one curve over all runs."""
        if self.curve.has_looped:
            with self.pause_runs():
                self.previous_curve = self.read_curve()
                self.curve.clear()
        is_aligned = not self.curve.count and to_host(self.state["write_count"].value) % self._every == 0
        self._write_stride = self._every if is_aligned else None

    def _get_token(self, action: str) -> str:
        return f"{action} {self.serial}"

    def apply(self, instrumented: InstrumentedPlan, nets: Sequence[proto.NetDef], index: int) -> None:
        if instrumented.is_for_saving:
            return
        # The blobs of `state` are named `scope.name`, and the temporaries `scope/name`.
        scope = f"{self.blob}/subscription/watch{index}"
        instrumented.state.update({f"{scope}.{name}": slot for name, slot in self.state.items()})
        instrumented.start_callbacks.append(self._start_curve)
        self.pause_runs = instrumented.pause_runs
        ops = self._make_recording_operators(scope, instrumented.compiles_eagerly) + self._make_condition_operators(
            scope
        )
        insert_effect(Effect(self.blob, scope + "/", proto.NetDef(op=ops)), nets)
        for net in nets:
            outputs = (name for op in walk_operators(net.op, enters_do=True) for name in op.output)
            if temporaries := [name for name in outputs if name.startswith(scope + "/")]:
                net.arg.append(MakeArgument(TEMPORARIES_ARGUMENT, temporaries))

    def _make_recording_operators(self, scope: str, is_eager: bool) -> list[proto.OperatorDef]:
        iteration = f"{scope}/iteration"
        ops = [make_operator("CountedPasses", [], [iteration])]
        value = self.blob
        if self.summary:
            value = f"{scope}/summary"
            max_size = _MAX_UNSUMMARIZED_SIZE if self.summary == "auto" else None
            ops.append(make_operator("WatchSummary", [self.blob], [value], beyond=max_size))
        buffers = [f"{scope}.{name}" for name in _BUFFER_NAMES]
        ops.append(make_operator("WatchRecord", [value, iteration, *buffers], buffers, keep=self._keep, eager=is_eager))
        if self._has_curve:
            curve_state = [f"{scope}.curve.{name}" for name in self.curve.slots]
            ops.append(make_operator("WatchCurve", [value, iteration, *curve_state], curve_state, eager=is_eager))
        if self._every == 1:
            return ops
        write_count = f"{scope}.write_count"
        is_due = f"{scope}/is_due"
        counter = make_operator("WatchIsDue", [write_count], [is_due, write_count], every=self._every)
        return [counter, make_conditional(is_due, ops)]

    def _make_condition_operators(self, scope: str) -> list[proto.OperatorDef]:
        ops = []
        for action in self.conditions:
            is_met = f"{scope}/{action}"
            reason = f"{self.blob!r} met the condition to {action}"
            halt = make_operator("WatchHalt", [], [f"{scope}.has_halted"], reason=reason, pause=action == "pause")
            ops.append(make_operator("WatchCondition", [self.blob], [is_met], token=self._get_token(action)))
            ops.append(make_conditional(is_met, [halt]))
        return ops


class Trace:
    """The values that a watch has recorded, over all runs. It can be read during a run."""

    def __init__(self, subscription: _Watch) -> None:
        self.blob = subscription.blob
        self._watch = subscription
        subscription.get_trace = weakref.ref(self)
        if not subscription.conditions:  # then it has no effect once the trace is unreachable
            weakref.finalize(self, setattr, subscription, "is_cancelled", True)

    @property
    def count(self) -> int:
        """The number of recorded values, including those that have been overwritten."""
        with self._watch.pause_runs():
            return int(self._watch.state["count"].value)

    @property
    def has_halted(self) -> bool:
        """Whether its condition has stopped or paused a run."""
        return bool(self._watch.state["has_halted"].value)

    def read(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """Return a consistent snapshot of `steps` and `values`."""
        with self._watch.pause_runs():
            values, steps, count = (to_host(self._watch.state[name].value) for name in _BUFFER_NAMES)
            if values is None:
                return np.zeros(0, np.int64), np.zeros(0, SUMMARY_DTYPE if self._watch.summary is True else float)
            capacity = len(values)
            oldest_first = np.arange(max(int(count) - capacity, 0), int(count)) % capacity
            steps = steps[oldest_first]
            values = values[oldest_first]
        if self._watch.summary and values.shape[1:] == _SUMMARY_SHAPE:
            values = values.view(SUMMARY_DTYPE).ravel()
        return steps, values

    def read_curve(self) -> Curve:
        """Return an outline of all values of the latest run, which includes their extremes and the first NaN."""
        return self._watch.read_curve()

    @property
    def previous_curve(self) -> Curve:
        """The curve of the run before the latest, also if that was a run of the program that this one has replaced."""
        return self._watch.previous_curve

    @property
    def values(self) -> NDArray[Any]:
        """The recent values, oldest first. Summaries are structured, as in `trace.values["norm"]`."""
        return self.read()[1]

    @property
    def steps(self) -> NDArray[np.int64]:
        """For each value, the iterations that its loop had completed in that run. Outside loops, the value's index."""
        return self.read()[0]

    def to_dataframe(self) -> Any:
        """Return the values indexed by step, with a column for the blob or for each field of a summary."""
        import pandas

        steps, values = self.read()
        arrays = {name: values[name] for name in values.dtype.names} if values.dtype.names else {self.blob: values}
        columns = {name: list(array) if array.ndim > 1 else array for name, array in arrays.items()}
        return pandas.DataFrame(columns, index=pandas.Index(steps, name="step"))

    def cancel(self) -> None:
        """Stop recording. The recorded values remain."""
        self._watch.cancel()

    def __repr__(self) -> str:
        return f"<Trace of {self.blob!r}: {self.count:,} values>"
