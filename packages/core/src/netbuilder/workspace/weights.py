"""The weights of the models in one workspace.

Each model has its own slots. A blob name is bound to the slot of the model that ran last, so switching between
models copies nothing.
"""

import contextlib
import gc
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from netbuilder.core.weights import WeightClaim, WeightOwner
from netbuilder.errors import BuildError, RunError
from netbuilder.runtime.store import Store
from netbuilder.values.slots import BlobSlot

_COLLECTION_THRESHOLD_BYTES = 1 << 26


class _RecordedValue(NamedTuple):
    model_name: str
    get_value: Callable[[], Any]  # a weak reference


class WeightRegistry:
    """The slots of each model's weights in one workspace."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._slots: weakref.WeakKeyDictionary[WeightOwner, dict[str, BlobSlot]] = weakref.WeakKeyDictionary()
        self._recorded_values: dict[str, _RecordedValue] = {}

    def get_slots(self, owner: WeightOwner | None) -> dict[str, BlobSlot]:
        """Return the slots that `owner` has in this workspace, by blob name."""
        return {} if owner is None else self._slots.get(owner, {})

    def resolve_slots(self, claims: Sequence[WeightClaim]) -> dict[str, BlobSlot]:
        """Return the slots of all the models in `claims`. Raise `RunError` if two of them have the same blob name."""
        owners: dict[str, WeightOwner] = {}
        for owner, initialized in claims:
            if owner is None:
                continue
            for name in sorted({*initialized, *self.get_slots(owner)}):
                if owners.setdefault(name, owner) is not owner:
                    raise RunError(
                        f"the models {owners[name].model_name!r} and {owner.model_name!r} both have a blob {name!r}, "
                        "so one program cannot use both. Build each model under a NameScope of its own"
                    )
        return {name: slot for owner, _ in claims for name, slot in self.get_slots(owner).items()}

    def resolve_readable_slots(self, claims: Sequence[WeightClaim]) -> dict[str, BlobSlot]:
        """Return the slots to save or export. Raise if a model would read another model's value for a missing slot."""
        slots = self.resolve_slots(claims)
        for owner in (claim.owner for claim in claims if claim.owner):
            if owner.private_workspace is not None and not self.get_slots(owner):
                slots |= owner.private_workspace.weights.get_slots(owner)
            elif not any(claim.owner is owner and claim.initialized for claim in claims):
                self.check_readable(owner)
        return slots

    def record_values(self, owner: WeightOwner) -> None:
        """Record that the current values of its slots are the weights of `owner`, for `check_readable`."""
        for name, slot in self.get_slots(owner).items():
            with contextlib.suppress(TypeError):  # numbers have no weak references
                self._recorded_values[name] = _RecordedValue(owner.model_name, weakref.ref(slot.value))

    def check_readable(self, owner: WeightOwner) -> None:
        """Raise `BuildError` if a parameter that `owner` has not initialized holds the value of another model."""
        for name in sorted(self._recorded_values.keys() & owner.parameter_names - self.get_slots(owner).keys()):
            model_name, get_value = self._recorded_values[name]
            if (value := get_value()) is not None and value is self._store.get_value(name):
                raise BuildError(
                    f"the model {owner.model_name!r} has no weights yet, and {name!r} holds those of another model, "
                    f"{model_name!r}. Train it, or run its init net and then load its weights"
                )

    def bind(self, claims: Sequence[WeightClaim]) -> bool:
        """Bind blob names to the slots of the models in `claims`. Return whether any name changed its slot."""
        if all(map(self._is_bound, claims)):
            return False
        slots = self.resolve_slots(claims)
        new_names = {name for claim in claims for name in claim.initialized} - slots.keys()
        slots |= self._allocate_slots(new_names)
        rebound_names = {name for name, slot in slots.items() if self._store.slots.get(name, slot) is not slot}
        self._check_unused(rebound_names)
        with self._store.safepoint_lock.acquire_exclusive():
            self._store.slots.update(slots)
        for owner, initialized in claims:
            if owner is not None and initialized:
                self._slots.setdefault(owner, {}).update({name: slots[name] for name in initialized})
        return bool(rebound_names)

    def clear(self) -> None:
        self._slots.clear()
        self._recorded_values.clear()

    def _is_bound(self, claim: WeightClaim) -> bool:
        if claim.owner is None:
            return not self._find_owned_names(claim.initialized)
        slots = self.get_slots(claim.owner)
        return claim.initialized <= slots.keys() and slots.items() <= self._store.slots.items()

    def _allocate_slots(self, names: Collection[str]) -> dict[str, BlobSlot]:
        """Return a slot for each of `names`: the one that it is bound to, or a new one if that belongs to a model."""
        owned_names = self._find_owned_names(names)
        if sum(getattr(self._store.get_value(name), "nbytes", 0) for name in owned_names) > _COLLECTION_THRESHOLD_BYTES:
            gc.collect()  # a discarded model is a reference cycle, which would keep its weights beside the new ones
            owned_names = self._find_owned_names(names)
        return {name: BlobSlot() if name in owned_names else self._store.get_slot(name) for name in names}

    def _find_owned_names(self, names: Collection[str]) -> set[str]:
        owned_slots = ((name, slots[name]) for slots in self._slots.values() for name in slots.keys() & names)
        return {name for name, slot in owned_slots if slot is self._store.slots.get(name)}

    def _check_unused(self, names: set[str]) -> None:
        for run in list(self._store.live_runs) if names else ():
            used_names = names & (run.snapshot.read_blobs | run.snapshot.written_blobs)
            if used_names:
                raise RunError(
                    f"{run.snapshot.plan.name!r} is using another model's blob {min(used_names)!r} in a run that "
                    "has not ended. Wait for that run or stop it, or build each model under a NameScope of its own"
                )
