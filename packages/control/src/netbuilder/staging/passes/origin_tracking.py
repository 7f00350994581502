"""The analysis of which slots must track the identity of the arrays that they hold."""

import dataclasses
from collections import Counter
from collections.abc import Collection

from ..errors import Restart
from ..layouts import Layout
from ..session import Session
from .alias_classes import find_connected_components


def request_origin_tracking(session: Session, retained_blobs: Collection[str]) -> None:
    """Restart with `tracks_origins` on each slot that may hold an array which host code also receives another way."""
    stores = {}
    copies = []
    for (output, source), edge in session.emitter.alias_edges.items():
        if edge.is_array_store and not edge.is_republished:
            stores[output, source] = edge
        elif edge.slot_key and not edge.is_array_store and output not in retained_blobs:
            copies.append((output, source))

    classes = find_connected_components([*stores, *copies])
    retained_counts = Counter(number for blob, number in classes.items() if blob in retained_blobs)
    shared_slot_keys = {
        edge.slot_key for (output, _), edge in stores.items() if edge.slot_key and retained_counts[classes[output]] > 1
    }

    layouts = session.decisions.layouts
    has_new_decisions = False
    for key in shared_slot_keys & session.promoted_slots:
        layout = layouts.get(key, Layout())
        if not layout.tracks_origins:
            layouts[key] = dataclasses.replace(layout, tracks_origins=True)
            has_new_decisions = True
    if has_new_decisions:
        raise Restart
