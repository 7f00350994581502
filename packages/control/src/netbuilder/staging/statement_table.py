"""Debug information: the executed statement that emitted each operator of a cell."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from netbuilder import proto
from netbuilder.core import Net
from netbuilder.extend.program_ir import Body, Origin


@dataclasses.dataclass(eq=False)
class Statement:
    """One staged copy of a source statement. An inlined function has its own copies for each call site."""

    source_location: str
    parent: "Statement | None" = None  # the statement that contains it, or that calls its function
    call_depth: int = 0
    is_iteration: bool = False  # it is the head of an iteration of the loop `parent`
    has_iterations: bool = False  # then a debugger stops at those, instead of here

    def list_enclosing_statements(self) -> list["Statement"]:
        """Return this statement and its ancestors, innermost first."""
        statements = [self]
        while statements[-1].parent:
            statements.append(statements[-1].parent)
        return statements


class StatementRecorder:
    """Attributes the operators that are appended to `nets`, a growing list, to the current statement."""

    def __init__(self, nets: Sequence[Net]) -> None:
        self.current: Statement | None = None
        self._nets = nets
        self._open_net_index = 0  # of the latest net at the previous switch
        self._statements: dict[Net, list[Statement | None]] = defaultdict(list)  # for each operator
        # By the id of an operator's proto, which the entry keeps alive.
        self._by_operator: dict[int, tuple[proto.OperatorDef, Statement]] = {}

    def switch_to(self, statement: Statement | None) -> None:
        if statement is self.current:
            return
        for net in self._nets[self._open_net_index :]:
            statements = self._statements[net]
            del statements[len(net) :]  # the emitter has discarded those operators
            statements += [self.current] * (len(net) - len(statements))
        self._open_net_index = max(len(self._nets) - 1, 0)
        self.current = statement

    def stop_recording(self) -> None:
        """Identify the operators by their protos, because the passes change their indices."""
        self.switch_to(None)
        for net, statements in self._statements.items():
            pairs = zip(net.Proto().op, statements, strict=False)
            self._by_operator.update((id(op), (op, statement)) for op, statement in pairs if statement)

    def build_table(self, bodies: Sequence[Body]) -> dict[Origin, Statement]:
        """Return the statement of each operator of `bodies`, the final IR of the nets, that has one."""
        table: dict[Origin, Statement] = {}
        for net, body in zip(self._nets, bodies, strict=True):
            for index, node in enumerate(body):
                if entry := self._by_operator.get(id(getattr(node, "definition", None))):
                    table[net.Name(), index] = entry[1]
        return table
