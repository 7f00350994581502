"""Views and aliases of arrays. A blob is a value, so a view is recomputed after its base is updated."""

from collections import defaultdict
from typing import Any

import numpy as np

from .components import ViewsProtocol
from .emitter import AliasEdge, make_operator
from .object_model import StagedValue, View
from .session import Session
from .versions import Region


class Views(ViewsProtocol):
    """Tracks which views are stale, and propagates in-place updates to aliases."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.mirrors_at_updates: dict[str, list[set[str]]] = defaultdict(list)  # the blobs that each update reaches too
        self._reading_loops: dict[StagedValue, set[Region]] = {}  # root -> the loops that read an outer view of it

    def emit_view(self, op_type: str, inputs: list[Any], is_certain: bool = True, /, **arguments: Any) -> StagedValue:
        """Add an operator whose result, if it is an array, shares memory with its first input in NumPy."""
        emitter = self._session.emitter
        base, *operands = map(emitter.to_value, inputs)
        base_blob = emitter.get_blob(base)
        result = emitter.emit(op_type, [base, *operands], **arguments)
        is_array = emitter.is_array(result)
        if is_array is not False and emitter.is_array(base) is not False:
            is_certain = is_certain and bool(is_array) and not base.may_be_object
            result.view = view = View(base, op_type, operands, arguments, self._session.node, is_certain)
            view.update_count, view.derived_in = view.root.update_count, tuple(emitter.regions)
            emitter.alias_edges[result.name, base_blob] = AliasEdge()
        return result

    def is_stale(self, value: StagedValue) -> bool:
        """Return whether the root of the view `value` may have changed since it was derived. This counts as a read."""
        assert value.view
        view, regions = value.view, self._session.emitter.regions
        is_derived_on_this_path = all(region in regions or region in value.regions for region in view.derived_in)
        if view.update_count != view.root.update_count or not is_derived_on_this_path:
            return True
        loops = [region for region in regions if region.is_loop and region not in view.derived_in]
        self._reading_loops.setdefault(view.root, set()).update(loops)
        return any(loop.key in self._session.decisions.refreshing_loops for loop in loops)

    def refresh_view(self, value: StagedValue, blob: str | None = None) -> None:
        """Give the view `value` the current contents of its base, in `blob` or in a new one."""
        assert value.view
        session, emitter, view = self._session, self._session.emitter, value.view
        inputs = [emitter.get_blob(operand) for operand in (view.base, *view.operands)]
        op_type, base_blob = view.op_type, inputs[0]
        if not view.is_certain and op_type != "PyIndex":
            session.run_as_python(view.node, "NumPy decides at run time whether its result is a view")
        if not view.is_certain:
            op_type, inputs = "PyIndexAgain", [emitter.get_stored_blob(value), *inputs]
        blob = blob or emitter.create_blob("view")
        emitter.add_operator(make_operator(op_type, inputs, [blob], **view.arguments))
        emitter.alias_edges.setdefault((blob, base_blob), AliasEdge())
        emitter.move_value(value, blob)
        view.update_count, view.derived_in = view.root.update_count, tuple(emitter.regions)

    def record_update(self, root: StagedValue) -> None:
        """Record that the array `root` has changed: invalidate its views, and rewrite the blobs that mirror it."""
        session, emitter = self._session, self._session.emitter
        root.update_count += 1
        for loop in self._reading_loops.pop(root, ()):
            if loop in emitter.regions and loop.key not in session.decisions.refreshing_loops:
                session.decisions.refreshing_loops.add(loop.key)
                session.request_restart()
        self.mirrors_at_updates[root.name].append(
            {blob for blob, (value, _) in emitter.mirrors.items() if value is root}
        )
        for blob, (value, _) in list(emitter.mirrors.items()):
            if value.view and value.view.root is root and blob == value.name and not value.rebinding:
                self.refresh_view(value, blob)
            elif (value.view.root if value.view else value) is root:
                source = emitter.get_blob(value)
                emitter.add_operator(make_operator("PyAssign", [source], [blob]))
                emitter.alias_edges.setdefault((blob, source), AliasEdge(session.heap.get_slot_key_of_blob(blob)))

    def record_write(self, root: StagedValue) -> None:
        """Record an update of `root` by an operator, whose result must be written back to the array's owner."""
        root.is_written = True
        if root.shared:
            root.shared.is_written = True
        if root.source and isinstance(root.source.value, np.ndarray):
            root.source.add_guard("{value}.flags.writeable")
        self.record_update(root)
        self.update_aliases(root, {root})

    def update_aliases(self, updated: StagedValue, visited: set[StagedValue]) -> None:
        emitter = self._session.emitter
        for alias in updated.aliases:
            if alias not in visited:
                visited.add(alias)
                emitter.emit("PyFollowUpdate", [alias, updated], emitter.get_blob(alias))
                alias.is_written = True
                if alias.shared:
                    alias.shared.is_written = True
                self.record_update(alias)
                self.update_aliases(alias, visited)
