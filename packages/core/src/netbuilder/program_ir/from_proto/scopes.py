"""Name resolution: the blobs of child workspaces get private names, so that a run needs only one flat table."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from netbuilder import proto
from netbuilder.errors import RunError, append_source_location, suggest_names
from netbuilder.operators import find_operator
from netbuilder.operators.caffe2.control_flow import If, Unset, While
from netbuilder.operators.python.guards import PyUnshared

from ..structured import Call, Node, StepIR, mangle_name
from .conventions import INSERTED_OPERATOR_NAME


class Scope:
    """The names of one workspace, and the blob that each resolves to."""

    def __init__(
        self,
        find_outer_blob: Callable[[str], str | None],
        create_blob: Callable[[str], str],
        parent: "Scope | None" = None,
    ) -> None:
        self.local_blobs: dict[str, str] = {}
        # The local blobs of this scope and of its ancestors, except the root.
        self.chain: tuple[dict[str, str], ...] = (self.local_blobs, *parent.chain) if parent else ()
        self._find_outer_blob = find_outer_blob
        self._create_blob = create_blob

    def find_blob(self, name: str) -> str | None:
        if name in self.local_blobs:
            return self.local_blobs[name]
        return self._find_outer_blob(name)

    def declare_blob(self, name: str) -> None:
        self.local_blobs[name] = self._create_blob(name)

    def build_reset(self) -> list[Call]:
        """Return the calls that unset the local blobs, for the entry of a child workspace."""
        if not self.local_blobs:
            return []
        return [Call(Unset, (), tuple(self.local_blobs.values()))]

    def __getitem__(self, name: str) -> str:
        blob = self.find_blob(name)
        assert blob is not None
        return blob


class SymbolTable:
    """The blobs of one top-level step, which runs on a workspace that has `existing_blobs`."""

    def __init__(
        self, nets: Mapping[str, proto.NetDef], temporaries: frozenset[str], existing_blobs: Collection[str]
    ) -> None:
        self.nets = nets
        self.root = Scope(self._find_workspace_blob, self._create_workspace_blob)
        self.streams: dict[str, int | None] = {}  # the seed of each random stream
        self.used_counters: set[str] = set()  # the iteration counters that a call reads
        self.temporaries = temporaries
        self._existing_blobs = existing_blobs
        self._assumed_existence: dict[str, bool] = {}
        self._created_blobs: dict[str, None] = {}
        self._private_blobs: set[str] = set()
        self._name_counts = Counter[str]()

    def create_step_ir(self, body: Node) -> StepIR:
        return StepIR(
            body=body,
            created_blobs=tuple(self._created_blobs),
            private_blobs=self.temporaries.union(self._private_blobs, self.streams, self.used_counters),
            temporaries=self.temporaries,
            streams=self.streams,
            iteration_counters=frozenset(self.used_counters),
            assumed_existence=self._assumed_existence,
        )

    def allocate_name(self, name: str) -> str:
        """Return a private name. It does not change when operators that use other names are inserted."""
        self._name_counts[name] += 1
        return mangle_name(name, self._name_counts[name])

    def create_private_blob(self, name: str) -> str:
        blob = self.allocate_name(name)
        self._private_blobs.add(blob)
        return blob

    def resolve_input(self, name: str, scope: Scope, usage: str, source_location: str = "") -> str:
        """Return the blob that `name` resolves to. `usage` starts the error message if there is none."""
        blob = scope.find_blob(name)
        if blob is None:
            suggestion = suggest_names(name, [*self._existing_blobs, *scope.local_blobs])
            advice = suggestion or " Feed it, or run what writes it first."
            message = f"{usage} blob {name!r}, which does not exist.{advice}"
            raise RunError(append_source_location(source_location, message))
        return blob

    def declare_step(self, step: proto.ExecutionStep, scope: Scope) -> None:
        """Declare, in program order, the blobs that `step` writes outside the child workspaces of its substeps."""
        net_names = list(step.network)
        if step.HasField("report_net"):
            net_names.insert(0, step.report_net)
        for name in net_names:
            if name not in self.nets:
                raise RunError(f"step {step.name!r} runs an unknown net {name!r}.{suggest_names(name, self.nets)}")
            self.declare_net(self.nets[name], scope)
        for substep in step.substep:
            if not substep.create_workspace:
                self.declare_step(substep, scope)

    def declare_net(self, net: proto.NetDef, scope: Scope) -> None:
        for op in net.op:
            self._declare_operator(op, scope)
        if net.external_output:
            defined = {name for op in net.op for name in op.output}.union(net.external_input)
            for name in net.external_output:
                if name not in defined:
                    raise RunError(f"net {net.name!r} lists the output {name!r}, which it never writes")

    def _declare_operator(self, op: proto.OperatorDef, scope: Scope) -> None:
        # The condition of a While may first be written by its `cond_net`.
        inputs = op.input[1:] if op.type == While.name else op.input
        is_inserted_test = op.name == INSERTED_OPERATOR_NAME and find_operator(op.type).takes == "unset"
        for name in inputs:
            may_be_written_later = name in self.temporaries or op.type == PyUnshared.name or is_inserted_test
            if may_be_written_later and scope.find_blob(name) is None:
                scope.declare_blob(name)
            self.resolve_input(name, scope, f"{op.type} reads", op.debug_info)
        for name in op.output:
            # An output of the root scope is declared without a lookup, so the IR assumes nothing about its existence.
            if scope is self.root or scope.find_blob(name) is None:
                scope.declare_blob(name)
        if op.type in (If.name, While.name):
            for argument in op.arg:
                if argument.HasField("n"):
                    self.declare_net(argument.n, scope)

    def _find_workspace_blob(self, name: str) -> str | None:
        if name in self.temporaries:
            return None
        exists = name in self._existing_blobs
        self._assumed_existence[name] = exists
        return name if exists else None

    def _create_workspace_blob(self, name: str) -> str:
        if name not in self.temporaries:
            self._created_blobs[name] = None
        return name
