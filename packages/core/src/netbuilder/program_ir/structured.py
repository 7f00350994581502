"""The structured IR: an immutable tree in which steps and control-flow operators share the same node types."""

import dataclasses
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from netbuilder import proto
from netbuilder.operators import Operator, Trait
from netbuilder.operators.python.objects import HostSite

# The name of an operator's net and its index there, followed by an argument name and an index for each nested net.
Origin: TypeAlias = tuple[str | int, ...]
# Receives a call, its input values, its output values, and the iteration count of its loop (None outside loops).
Observer: TypeAlias = Callable[["Call", Sequence[Any], Sequence[Any], Any], None]

# The titles of the staged operators whose names do not describe the Python code that they implement.
_STAGED_TITLES = {
    "PyIndex": "indexing",
    "PyIndexAgain": "indexing",
    "PySetItem": "item assignment",
    "PyAddAt": "np.add.at",
    "PyRequireLength": "unpacking",
    "PyNumber": "conversion to a number",
    "PyTruth": "truth test",
    "PyRangeLength": "range",
    "PyRangeItem": "range",
    "PyCommonLength": "zip",
    "PyLeastLength": "zip",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """One application of an operator."""

    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    source_location: str = ""
    origin: Origin | None = None  # None for a call that a pass or a plugin inserted
    is_gradient: bool = False
    is_confined: bool = False  # comes from an untrusted file; see `operators.confinement`
    host_site: HostSite | None = None  # the host call that it makes, or falls back to when an input is an object
    definition: proto.OperatorDef | None = None  # its source proto, from which `to_proto` copies the metadata

    # The remaining fields are resolved only in the IR of a step.
    stream: str | None = None  # the blob that holds its RNG state
    task: str = ""
    net: str = ""  # the top-level net that contains it
    scopes: tuple[Mapping[str, str], ...] = ()  # the private blobs by name, innermost workspace first
    observer: Observer | None = None  # receives the results before they are stored
    iteration_counter: str | None = None  # the counter of the enclosing loop, which the observer receives
    device: tuple[int, int] | None = None  # device type and device id
    temporaries: frozenset[str] = frozenset()  # of the step; their names mean nothing to a user

    @property
    def title(self) -> str:
        """The name under which users see the call."""
        name = self.operator.name
        if self.operator.has_trait(Trait.STAGED) and name.startswith("Py"):
            name = _STAGED_TITLES.get(name) or " ".join(re.findall("[A-Z][a-z]*", name)[1:]).lower()
        return str(self.arguments.get("op") or self.arguments.get("function") or name)

    def get_input_label(self, index: int, staged_programs: Container[str] = ()) -> str:
        """Return the name under which users see an input: that of its blob, or for a temporary its index.

        Each of `staged_programs` is the name of a program that stores a variable `x` as the blob `<name>/x`.
        """
        name = demangle_name(self.inputs[index])
        if name in self.temporaries:
            return f"input {index}"
        scope, _, variable = name.partition("/")
        return variable if variable and scope in staged_programs else name

    @property
    def reads(self) -> tuple[str, ...]:
        """The inputs, followed by the stream and the iteration counter if it has them."""
        if not (self.stream or self.iteration_counter):
            return self.inputs
        return (*self.inputs, *filter(None, [self.stream, self.iteration_counter]))

    @property
    def writes(self) -> tuple[str, ...]:
        """The outputs, followed by the inputs that the operator updates and by the stream."""
        blobs = self.outputs + self.inputs[: self.operator.updates]
        return (*blobs, self.stream) if self.stream else blobs


@dataclasses.dataclass(frozen=True, eq=False)
class Block:
    """Runs `body` once, or up to a `Break`."""

    name: str
    body: "Body"


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """Repeats `body` until a `Break`, and at most `iteration_count` times if that is set."""

    name: str
    body: "Body"
    iteration_count: int | None = None
    iteration_counter: str | None = None  # the blob that counts completed iterations, if a call reads it
    definition: proto.OperatorDef | None = None  # the While operator that it was built from


@dataclasses.dataclass(frozen=True, eq=False)
class Break:
    """Exits the innermost block or loop."""


@dataclasses.dataclass(frozen=True, eq=False)
class Branch:
    """Runs `then` if the blob `condition` is true, and `otherwise` if it is false."""

    condition: str
    then: "Body" = ()
    otherwise: "Body" = ()
    unset_is_false: bool = False
    source_location: str = ""
    definition: proto.OperatorDef | None = None  # the If operator that it was built from


@dataclasses.dataclass(frozen=True, eq=False)
class Parallel:
    """Runs `threads` concurrently, and meanwhile each reporter at its interval in seconds."""

    threads: tuple["Node", ...]
    reporters: tuple[tuple["Node", float], ...] = ()


Node: TypeAlias = Call | Block | Loop | Break | Branch | Parallel
Body: TypeAlias = tuple[Node, ...]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StepIR:
    """A top-level step, with its blob names resolved."""

    body: Node
    created_blobs: tuple[str, ...]  # the workspace blobs that it writes
    private_blobs: frozenset[str]  # exist only during a run: temporaries, streams, counters, child workspaces
    temporaries: frozenset[str]
    streams: Mapping[str, int | None]  # the seed of each random stream; None selects the workspace's seed
    iteration_counters: frozenset[str]
    assumed_existence: Mapping[str, bool]  # whether each blob that name resolution looked up is in the workspace


def create_while_loop(name: str, condition: str, test: Body, body: Body, source_location: str = "") -> Loop:
    """Return the loop `while True: test; if not condition: break; body`."""
    exit_branch = Branch(condition, otherwise=(Break(),), source_location=source_location)
    return Loop(name, (*test, exit_branch, *body))


def list_children(node: Node) -> Body:
    if isinstance(node, Block | Loop):
        return node.body
    if isinstance(node, Branch):
        return node.then + node.otherwise
    if isinstance(node, Parallel):
        return (*node.threads, *(reporter for reporter, _ in node.reporters))
    return ()


def walk_nodes(*roots: Node) -> Iterator[Node]:
    """Yield `roots` and their descendants in preorder."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(list_children(node)))


def walk_calls(*roots: Node) -> Iterator[Call]:
    return (node for node in walk_nodes(*roots) if isinstance(node, Call))


def map_bodies(node: Node, transform: Callable[[Body], Body]) -> Node:
    """Return `node` with `transform` applied to each of its bodies. A thread counts as a body of one node."""
    if isinstance(node, Block | Loop):
        return dataclasses.replace(node, body=transform(node.body))
    if isinstance(node, Branch):
        return dataclasses.replace(node, then=transform(node.then), otherwise=transform(node.otherwise))
    if isinstance(node, Parallel):
        threads = tuple(Block("thread", transform((thread,))) for thread in node.threads)
        reporters = tuple((Block("reporter", transform((body,))), seconds) for body, seconds in node.reporters)
        return Parallel(threads, reporters)
    return node


def may_break(node: Node) -> bool:
    """Return whether `node` can exit the block or loop that contains it."""
    if isinstance(node, Branch):
        return any(map(may_break, list_children(node)))
    return isinstance(node, Break)


def mangle_name(name: str, number: int) -> str:
    """Return a private name that cannot collide with a user's blob, or with another `number`."""
    return f"{name}\0{number}"


def demangle_name(name: str) -> str:
    """Return a blob's name as the user wrote it."""
    return re.sub(r"(\0-?\d+)+\Z", "", name)
