"""Control-flow reversal: the loops and branches that visit the executed segments in reverse order."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence

from netbuilder.program_ir.structured import Block, Body, Branch, Call, Loop, Node, create_while_loop, may_break
from netbuilder.values import get_value_type

from ..tapes import PyCount, PyIsTurn, PyRecall
from .activity import ActivityAnalysis
from .adjoints import Adjoints
from .recording import Environment, ProgramPoint, Recorder
from .segments import reverse_segment


@dataclasses.dataclass(frozen=True)
class ControlFlowGradient:
    """The calls to add to the forward pass, and the backward pass."""

    # These create the tapes. They run once, outside any enclosing loop, so that the tapes keep their memory.
    declarations: Sequence[Call]
    before: Mapping[Node, Sequence[Call]]  # to insert before each forward node
    after: Mapping[Node, Sequence[Call]]  # to insert after each forward node
    backward: Body
    cotangents: Mapping[str, str]  # for each input that a gradient reaches, the blob in which `backward` leaves it


def differentiate_control_flow(
    activity: ActivityAnalysis, seeds: Mapping[str, str], wrt_blobs: Collection[str], environment: Environment
) -> ControlFlowGradient:
    """Return the gradient of `activity.root`, a block, a loop or a branch.

    Args:
        activity: The analysis of the forward pass.
        seeds: For some outputs, the blob that holds the cotangent of their value at the exit.
        wrt_blobs: The inputs to differentiate with respect to, at their value at the entry.
        environment: The front end's blobs.
    """
    recorder = Recorder(activity.root, environment)
    adjoints = Adjoints(activity, seeds, wrt_blobs, recorder)
    reversed_nodes = _Reverser(adjoints, recorder).reverse_node(activity.root, parent_cursor=None)
    initializers = adjoints.build_initializers()
    results = adjoints.build_results()
    return ControlFlowGradient(
        declarations=recorder.declarations,
        before=recorder.before,
        after=recorder.after,
        backward=(*recorder.cursor_initializers, *initializers, *reversed_nodes, *results.values()),
        cotangents={blob: call.outputs[0] for blob, call in results.items()},
    )


class _Reverser:
    """Reverses a body by *groups*: maximal runs of nodes of which only the last can exit the body."""

    def __init__(self, adjoints: Adjoints, recorder: Recorder) -> None:
        self._adjoints = adjoints
        self._recorder = recorder
        self._create_blob = recorder.environment.create_blob

    def reverse_node(self, node: Node, parent_cursor: str | None) -> list[Node]:
        """Return the backward pass of one execution of `node`, whose index on the tapes is `parent_cursor`."""
        if isinstance(node, Block | Loop):
            return self._reverse_body(node, node.body, parent_cursor)
        if isinstance(node, Branch):
            # The counter of the arm that did not run has not advanced, so its backward pass does nothing.
            then = self._reverse_body(node, node.then, parent_cursor)
            return then + self._reverse_body(node, node.otherwise, parent_cursor)
        raise ValueError(f"expected a Block, a Loop or a Branch to differentiate, got a {type(node).__name__}")

    def _reverse_body(self, owner: Node, body: Body, parent_cursor: str | None) -> list[Node]:
        recorder = self._recorder
        groups = self._split_groups(body)
        if not groups:
            return []
        counter = recorder.add_counter(map(self._find_first_active_node, groups))

        # `start` is the count before this execution of `owner`. The backward pass runs until the cursor is back there.
        start = self._create_blob("start")
        if parent_cursor is None:
            load_start = recorder.create_constant(start, 0)
        else:
            tape = recorder.add_tape(counter.count, ProgramPoint(owner), get_value_type(0))
            load_start = recorder.create_call(PyRecall, [tape, parent_cursor], [start])

        is_pending = self._create_blob("is_pending")

        def create_test(**arguments: int) -> Call:
            return recorder.create_call(PyIsTurn, [counter.cursor, start], [is_pending], **arguments)

        nodes: list[Node] = []
        for index, group in reversed(list(enumerate(groups))):
            reversed_group = self._reverse_group(group, counter.cursor, is_only_group=len(groups) == 1)
            if isinstance(owner, Loop) and len(groups) == 1:
                nodes += reversed_group
            else:
                nodes += [create_test(turn=index, turns=len(groups)), Branch(is_pending, then=reversed_group)]
        if isinstance(owner, Loop):
            nodes = [create_while_loop(f"gradient of {owner.name}", is_pending, (create_test(),), tuple(nodes))]
        return [load_start, *nodes]

    def _reverse_group(self, group: Sequence[Node], body_cursor: str, is_only_group: bool) -> Body:
        """Return the backward pass of one execution of `group`. `body_cursor` counts all the groups of its body."""
        recorder = self._recorder
        cursor = body_cursor if is_only_group else recorder.add_counter([self._find_first_active_node(group)]).cursor
        decremented_blobs = dict.fromkeys([body_cursor, cursor])
        nodes: list[Node] = [recorder.create_call(PyCount, [blob], [blob], by=-1) for blob in decremented_blobs]

        for is_segment, run in itertools.groupby(reversed(group), key=lambda node: isinstance(node, Call)):
            if is_segment:
                calls = [node for node in run if isinstance(node, Call)]
                nodes += reverse_segment(calls[::-1], cursor, self._adjoints, recorder)
            else:
                for node in filter(self._adjoints.has_active_writes, run):
                    nodes += self.reverse_node(node, cursor)
        return tuple(nodes)

    def _split_groups(self, body: Body) -> list[list[Node]]:
        """Return the groups of `body` that write an active blob."""
        groups: list[list[Node]] = [[]]
        for node in body:
            groups[-1].append(node)
            if may_break(node):
                groups.append([])
        return [group for group in groups if any(map(self._adjoints.has_active_writes, group))]

    def _find_first_active_node(self, group: Sequence[Node]) -> Node:
        return next(filter(self._adjoints.has_active_writes, group))
