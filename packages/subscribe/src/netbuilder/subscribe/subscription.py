"""Subscriptions are stored as metadata of a program, and insert their operators into the copy that each run gets."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from netbuilder import proto
from netbuilder.core import Program
from netbuilder.extend.runtime import InstrumentedPlan, invalidate_instrumentation

_METADATA_KEY = "subscriptions"
_serials = itertools.count()


class Subscription:
    """Base class of side effects, watches, breakpoints and checks."""

    def __init__(self) -> None:
        self.serial = next(_serials)  # subscriptions are applied in this order
        self.is_cancelled = False

    def apply(self, instrumented: InstrumentedPlan, nets: Sequence[proto.NetDef], index: int) -> None:
        """Edit `nets`, the nets of `instrumented` that this covers. `index` is unique within that plan."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Remove this subscription, from live runs too."""
        self.is_cancelled = True
        invalidate_instrumentation()


def get_own_subscriptions(program: Program) -> list[Subscription]:
    """Return the mutable list of the subscriptions that are stored on `program`, after removing the cancelled ones."""
    subscriptions: list[Subscription] = program.get_metadata(_METADATA_KEY, [])
    subscriptions[:] = [subscription for subscription in subscriptions if not subscription.is_cancelled]
    return subscriptions


def list_subscriptions(program: Program) -> list[Subscription]:
    """Return the active subscriptions on `program` and on its nets."""
    subscriptions = (subscription for part in (program, *program.Nets()) for subscription in _list_active(part))
    return list(dict.fromkeys(subscriptions))


def _list_active(program: Program) -> list[Subscription]:
    return [subscription for subscription in program.metadata.get(_METADATA_KEY, ()) if not subscription.is_cancelled]


def register_subscriptions(programs_by_subscription: Mapping[Subscription, Sequence[Program]]) -> None:
    """Store each subscription on its programs. If applying them to a live run fails, cancel all of them and raise."""
    for subscription, programs in programs_by_subscription.items():
        for program in programs:
            get_own_subscriptions(program).append(subscription)
    try:
        invalidate_instrumentation()
    except Exception:
        for subscription in programs_by_subscription:
            subscription.is_cancelled = True
        invalidate_instrumentation()
        raise


def apply_subscriptions(instrumented: InstrumentedPlan) -> None:
    if not Program.any_has_metadata:
        return
    net_names: dict[Subscription, set[str]] = defaultdict(set)
    for program in instrumented.list_programs():
        for subscription in _list_active(program):
            net_names[subscription].update(net.Name() for net in program.Nets())
    for index, subscription in enumerate(sorted(net_names, key=lambda subscription: subscription.serial)):
        nets = [net for net in instrumented.plan.network if net.name in net_names[subscription]]
        subscription.apply(instrumented, nets, index)
