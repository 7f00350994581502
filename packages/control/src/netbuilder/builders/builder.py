"""`NetBuilder`: collects nets and steps in source order."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

import numpy as np

from netbuilder.core import BlobReference, ExecutionStep, Net, Program, execution_step
from netbuilder.errors import BuildError, append_source_location, combine_error_types
from netbuilder.extend.building import Blob, build_context, get_blob_name, join_names, to_list


def make_build_error(
    message: str, error_type: type[Exception] = ValueError, source_location: str | None = None
) -> Exception:
    """Return a `BuildError` that is also an `error_type`. `source_location` defaults to the user's current line."""
    if source_location is None:
        source_location = build_context.get_source_location()
    return combine_error_types(BuildError, error_type)(append_source_location(source_location, message))


def get_current_builder() -> "NetBuilder | None":
    return build_context.builder if isinstance(build_context.builder, NetBuilder) else None


class BuilderObserver(Protocol):
    """Callbacks through which staging tracks the nets and blocks that are built inside staged code."""

    def create_net(self, name: str) -> Net: ...

    def record_child(self, child: Any) -> None:
        """Record that `child`, a net or a step that was built elsewhere, runs at the current position."""

    def track_block(self, block: "NetBuilder") -> AbstractContextManager[Any]:
        """Return a context manager that stays entered while `block` is open."""


class NetBuilder(Program):
    """Within its `with` block, `ops` adds to this builder. It runs its children once, in order.

    `initial_scope` lists the external blobs that a nested `IfNet` or `WhileNet` may use.
    """

    repeats = False  # if True, the children run in a loop until the stop blob is true

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[Blob] | None = None,
        _stop_blob_required: bool = False,
        _stop_blob: BlobReference | None = None,
        _fullname: str | None = None,
        _use_control_ops: bool = False,
    ) -> None:
        if name and _fullname:
            raise make_build_error(f"pass either name or _fullname, not both; got {name!r} and {_fullname!r}")
        self.parent = get_current_builder()
        self.name: str = _fullname or join_names(self.parent.name if self.parent else None, name)
        self.observer: BuilderObserver | None = self.parent.observer if self.parent else None
        self.used_blobs = set(map(get_blob_name, initial_scope or ()))  # the blobs that its children read or write
        # The local blobs of closed `IfNet` and `WhileNet` blocks. Nested builders share one set.
        self.out_of_scope_blobs: set[str] = self.parent.out_of_scope_blobs if self.parent else set()
        self.allows_only_operators = _use_control_ops
        self.pending_if_net: NetBuilder | None = None  # the latest `IfNet`, until it has an `Else`
        self.hoisted_blocks: list[NetBuilder] = []  # nested blocks that run at another position, such as `task_init`
        self._children: list[Any] = []
        self._net: Net | None = None
        self._stop_blob = _stop_blob
        self._stop_blob_required = _stop_blob_required
        self._child_count_at_last_stop = -1
        self._is_frozen = False

    def __enter__(self) -> Self:
        self._outer_builder = build_context.builder
        build_context.builder = self
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        build_context.builder = self._outer_builder
        if error_type is not None:
            return
        self.freeze()
        if self.parent is None:
            self.mark_as_latest()
        if self._stop_blob_required and self._stop_blob is None:
            raise make_build_error("this loop would never end: pass `iters`, or call ops.stop_if(...) in its body")

    def add(self, child: Any) -> Any:
        """Append a net, a step or a builder. Later operators go to a new net."""
        if self._is_frozen:
            raise make_build_error(f"builder {str(self)!r} is finished, so it cannot take a {type(child).__name__}")
        if self.allows_only_operators and not isinstance(child, Net):
            raise make_build_error(
                "an IfNet or a WhileNet can contain only operators and nested IfNet and WhileNet blocks, "
                f"got a {type(child).__name__}"
            )
        if self.observer and not isinstance(child, NetBuilder):
            self.observer.record_child(child)
        self.end_net()
        self._children.append(child)
        if isinstance(child, NetBuilder):
            self.used_blobs |= child.used_blobs
        elif isinstance(child, Net):
            self.used_blobs |= child.UsedBlobNames()
        return child

    def current_net(self, name: str | None = None) -> Net:
        """Return the net that receives operators. If `name` is given, start a new net with that name."""
        if self._net is None or name is not None:
            self._net = self.add(self.create_net(name or ""))
        assert self._net is not None
        return self._net

    def create_net(self, name: str = "") -> Net:
        """Return a new net whose name has this builder's prefix, without appending it."""
        with build_context.override(builder=self):
            return self.observer.create_net(name) if self.observer else Net(name)

    def end_net(self) -> None:
        """Close the current net, so that the next operator starts a new one."""
        net = self._net
        self._net = None
        if net is not None:
            self.used_blobs |= net.UsedBlobNames()
            if self.out_of_scope_blobs:
                self._check_blob_scopes(net)

    def _check_blob_scopes(self, net: Net) -> None:
        for op in net.Proto().op:
            for blob in self.out_of_scope_blobs.intersection(op.input):
                message = f"blob {blob!r} is local to an IfNet or a WhileNet. To keep it, list it in initial_scope"
                raise make_build_error(message, NameError, op.debug_info)
            self.out_of_scope_blobs.difference_update(op.output)

    def stop_blob(self) -> BlobReference:
        """Return the blob that ends this builder if it is true after a net or a block. It is initially false."""
        if self.allows_only_operators:
            raise make_build_error("an IfNet or a WhileNet cannot be stopped; use ops.If or ops.loop instead")
        if self._stop_blob is None:
            with build_context.override(builder=self):
                init_net = Net("stop_blob_init")
            init_net.Const(False, self.allocate_stop_blob())
            self._children.insert(0, init_net)
        assert self._stop_blob is not None
        return self._stop_blob

    def allocate_stop_blob(self) -> BlobReference:
        """Return a new stop blob, which the caller must write in the first net."""
        name = build_context.naming.blobs.make_unique(join_names(self.name, "stop_blob"))
        self._stop_blob = BlobReference(name)
        return self._stop_blob

    @property
    def stop_blob_name(self) -> str | None:
        return None if self._stop_blob is None else self._stop_blob.name

    def stop_if(self, blob: Any) -> None:
        """Exit this builder at the current position if the bool `blob` is true."""
        stop_blob = self.stop_blob()
        net = self.current_net()
        net.Copy(net.Or([stop_blob, to_condition_blob(net, blob)]), stop_blob)
        self.end_net()
        self._child_count_at_last_stop = len(self._children)

    def get_last_child(self) -> Any:
        return self._children[-1] if self._children else None

    def ends_with_stop(self) -> bool:
        return self._child_count_at_last_stop == len(self._children)

    def is_blob_in_scope(self, blob: str) -> bool:
        """Return whether this builder or an enclosing one has used `blob`."""
        if blob in self.used_blobs or (self._net is not None and self._net.BlobIsDefined(blob)):
            return True
        return self.parent is not None and self.parent.is_blob_in_scope(blob)

    def freeze(self) -> None:
        self.end_net()
        self._is_frozen = True

    @property
    def is_finished(self) -> bool:  # type: ignore[override]
        return self._is_frozen

    def Nets(self) -> list[Net]:
        programs = [program for child in (*self.hoisted_blocks, *self._children) for program in to_list(child)]
        return [net for program in programs for net in program.Nets()]

    def to_preview_step(self) -> ExecutionStep:
        """Return a step of the children added so far. Unlike `to_step`, do not freeze the builder."""
        children = [child.to_preview_step() if isinstance(child, NetBuilder) else child for child in self._children]
        return self._build_step(self.name or "builder", children)

    def get(self) -> list[Any]:
        """Freeze the builder and return its children."""
        self.freeze()
        return list(self._children)

    def to_step(self, default_name: str | None = None) -> ExecutionStep:
        name = default_name or self.name or build_context.naming.steps.make_unique("step")
        return self._build_step(name, self.get())

    def _build_step(self, name: str, children: list[Any]) -> ExecutionStep:
        only_once = True if self._stop_blob is not None and not self.repeats else None
        step = execution_step(name, drop_empty_nets(children), should_stop_blob=self._stop_blob, only_once=only_once)
        step.origin = self
        return step

    def __str__(self) -> str:
        return self.name or "Un-named NetBuilder"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


def drop_empty_nets(children: Iterable[Any]) -> list[Any]:
    return [child for child in children if not (isinstance(child, Net) and child.is_empty())]


def to_condition_blob(net: Net, condition: Any) -> Any:
    """Return `condition`, or a constant blob of `net` if it is a Python or NumPy bool."""
    return net.Const(bool(condition)) if isinstance(condition, bool | np.bool_) else condition
