"""The nets of a staged program, through which `ops` and other Caffe2-style code reach it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.builders import NetBuilder
from netbuilder.core import Net, to_execution_step
from netbuilder.extend.building import Blob, get_scoped_blob_name, to_list
from netbuilder.extend.runtime import is_numeric_array
from netbuilder.operators import find_operator

from . import updates
from .constant_folding import to_static
from .emitter import NUMBERS, Emitter, make_operator
from .errors import StagingError, Unstageable
from .object_model import StagedValue
from .regions import TrackedRegion
from .session import Session, get_active_session


class StagedNet(Net):
    """A net of a staged program. Its operators take arrays and numbers as inputs too, and return `StagedValue`s."""

    def __init__(self, name: str, emitter: Emitter) -> None:
        super().__init__(name)
        self.emitter = emitter
        emitter.nets.append(self)

    @property
    def _session(self) -> Session:
        """The session that builds this net. It is not stored, so that the finished net does not keep it alive."""
        session = get_active_session()
        if session is None or session.emitter is not self.emitter:
            raise StagingError(f"net {self.Name()!r} belongs to a staged program that is finished, so it cannot change")
        return session

    def is_empty(self) -> bool:
        """Return False inside a task, which is assembled before the write-back operators are inserted."""
        session = get_active_session()
        return super().is_empty() and not (session and session.task_scope)

    def add_operator(self, op_type: str, inputs: Any, outputs: Any, arguments: Mapping[str, Any]) -> Any:
        emitter, session = self.emitter, self._session
        try:
            static_arguments = to_static(session, dict(arguments), is_required=True)
            needs_arrays = find_operator(op_type).takes == "arrays"
            input_blobs = [self._get_input_blob(item, needs_arrays) for item in to_list(inputs)]
        except Unstageable as error:
            raise StagingError(f"{op_type}: {error}") from None
        if emitter.get_insertion_point().net is not self:
            raise StagingError(f"net {self.Name()!r} has ended; call ops.net() to get the current one")
        updated = [] if outputs is None or isinstance(outputs, int) else list(map(self._get_output, to_list(outputs)))
        output_blobs = [emitter.get_blob(value) for value in updated]
        if outputs is None or isinstance(outputs, int):
            output_count = find_operator(op_type).outputs[0] if outputs is None else outputs
            output_blobs = [emitter.create_blob(op_type) for _ in range(output_count)]
        emitter.add_operator(make_operator(op_type, input_blobs, output_blobs, **static_arguments))
        for value in updated:
            updates.record_named_update(session, value, is_read=value.name in input_blobs)
        values = tuple(updated or map(emitter.get_value, output_blobs))
        return values[0] if len(values) == 1 else values or None

    def _get_input_blob(self, item: Any, needs_array: bool) -> str:
        emitter = self.emitter
        if isinstance(item, str | bytes):
            return get_scoped_blob_name(item)
        value = emitter.to_value(item)
        if not needs_array:
            return emitter.get_blob(value)
        if value.object_type and value.holder is None:  # such as a column of pandas
            value = self._session.host.emit_call(np.asarray, [value], reason="an operator needs it as an array")
        elif value.may_be_object and emitter.is_array(value) is None:
            value = self._session.host.emit_with_fallback(
                lambda: emitter.emit("PyAssign", [value]), np.asarray, [value]
            )
        return emitter.get_blob(value)

    def _get_output(self, blob: Any) -> StagedValue:
        if isinstance(blob, NUMBERS):
            raise StagingError(f"an output must be a blob, got the constant {blob}; create a blob with ops.Const")
        if isinstance(blob, str | bytes):
            return self.emitter.get_named_value(get_scoped_blob_name(blob))
        value = self.emitter.to_value(blob)
        updates.prepare_named_update(self._session, value)
        return value

    def Const(self, array: Any, blob_out: Blob | None = None, dtype: DTypeLike | None = None) -> Any:
        """Return a constant blob like `Net.Const`, but keep the dtype of an array."""
        session = self._session
        array = session.heap.resolve_item(array)
        if dtype is None and (is_numeric_array(array) or isinstance(array, np.generic | StagedValue)):
            return self.add_operator("Alias", [array], blob_out, {})
        return super().Const(to_static(session, array, is_required=True), blob_out, dtype)


class StagingObserver:
    """The `BuilderObserver` through which a session tracks the nets and blocks of `ops`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def create_net(self, name: str) -> Net:
        return StagedNet(name, self._session.emitter)

    def record_child(self, child: Any) -> None:
        self._session.emitter.record_external_nets(
            [child] if isinstance(child, Net) else to_execution_step(child).Nets()
        )

    def track_block(self, block: NetBuilder) -> AbstractContextManager[Any]:
        session = self._session
        track_block = session.next_block_tracker or TrackedRegion(session, block.repeats).track_block
        session.next_block_tracker = None
        return track_block(block)
