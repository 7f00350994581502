"""Staging a region: promoting the slots that it assigns, and merging the versions of its blobs at its end."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from netbuilder.extend.autodiff import allocate_serial
from netbuilder.extend.runtime import is_scalar

from .emitter import widen_to_type
from .object_model import Slot
from .promotion import Promotion
from .session import Session
from .versions import Region, Version


class TrackedRegion(Region):
    """A region while it is staged.

    `assigned` has the slots that its code is known to assign. Earlier attempts add those that they found.
    """

    def __init__(self, session: Session, is_loop: bool, assigned: Iterable[Slot] = ()) -> None:
        super().__init__(session.make_key(Region), is_loop, len(session.interface.calls))
        self._session = session
        self._assigned = assigned
        self.promotions: list[Promotion] = []

    def record_exit(self) -> None:
        self.has_exit = True
        for promotion in self.promotions:
            promotion.record_exit()

    def _promote_slots(self) -> None:
        session, heap = self._session, self._session.heap
        session.containers.apply_conversions(self.key)
        slots = dict.fromkeys(self._assigned)
        for holder_key, key in session.decisions.promotions.get(self.key, ()):
            holder = heap.find_holder(holder_key)
            if holder and holder.replacement is None:
                is_in_range = holder.object_type is not list or key < len(heap.read_keys(holder))
                slots.update(dict.fromkeys([holder.get_slot(key)] if is_in_range else []))
        self.promotions = [Promotion(session, slot, self) for slot in slots]
        for promotion in self.promotions:
            promotion.write_initial_value()

    @contextlib.contextmanager
    def track_block(self, block: Any) -> Iterator[None]:
        """Stage the code of `block`, a builder, within this context."""
        emitter = self._session.emitter
        self._promote_slots()
        self.entry = emitter.get_insertion_point()
        for outer in emitter.regions:
            outer.has_inner_loop |= self.is_loop
        emitter.regions.append(self)
        self.depth = len(emitter.regions)
        for promotion in self.promotions:
            promotion.enter_region()
        if not self.tracks_exits:
            self.record_exit()
        yield
        if self.is_end_reachable:
            self.record_exit()
            for promotion in self.promotions if self.is_loop else ():
                promotion.record_back_edge()
        emitter.regions.pop()
        self._merge_versions(block)
        for blob in [blob for blob, (_, regions) in emitter.mirrors.items() if self in regions]:
            del emitter.mirrors[blob]
        for promotion in self.promotions:
            promotion.exit_region()
        for callback in self.at_end:
            callback()

    def _merge_versions(self, block: Any) -> None:
        emitter = self._session.emitter
        for blob, header in self.carried.items():
            final, emitter.versions[blob] = emitter.versions[blob], header.sources[0]
            if blob in self.written:
                header.sources.append(final)
                self.written[blob], emitter.versions[blob] = header.sources[0], final
        inputs = {blob: emitter.get_version(blob) for blob in self.read if blob not in self.written}
        inputs |= {blob: before for blob, before in self.written.items() if before}
        self.block, self.inputs, self.serial = block, inputs, allocate_serial()

        if emitter.regions:
            emitter.regions[-1].read |= self.read
        for blob, before in self.written.items():
            final = emitter.versions.pop(blob)
            if before:
                emitter.versions[blob] = before
                before.overwritten_at = before.overwritten_at or self.entry
            is_rebound = blob in self.storage_blobs
            abstract_value = final.abstract_value
            if abstract_value is None and before and final.tape_entry and final.tape_entry.op.type == "PyNone":
                abstract_value = before.abstract_value
            is_exact = final.is_exact and (before is None or before.is_exact) and not is_rebound
            self.outputs[blob] = Version(
                blob,
                abstract_value=widen_to_type(abstract_value),
                sources=[final, before or final],
                region=self,
                is_exact=is_exact and not is_scalar(abstract_value),
                may_be_strided=final.may_be_strided or bool(before and before.may_be_strided),
            )
            emitter.record_write(blob, self.outputs[blob])
