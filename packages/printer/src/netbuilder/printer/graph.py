"""A program as a dataflow graph of operators, in nested groups that can be collapsed."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence

from netbuilder.extend.program_ir import Origin
from netbuilder.extend.values import ValueType
from netbuilder.operators import Trait

from .control_flow import StructuredProgram, recover_control_flow
from .graph_nodes import Edge, Node
from .grouping import get_source_line, group_nodes, is_generated_name, limit_sibling_count
from .operator_types import OperatorTypes, format_abstract_type, infer_operator_types
from .outline import Op, Outline, iter_steps
from .statements import Block, If, Statement, Step, walk_statements

_CONTROL_KINDS = {"loop", "branch", "task"}
_STRUCTURE_KINDS = {*_CONTROL_KINDS, "chunk", "scope"}
_ALL_GROUP_KINDS = {*_STRUCTURE_KINDS, "stage", "setup", "line", "backward"}
_MAX_REACHING_DEFINITIONS = 4  # of one blob after a branch; edges from earlier ones are not drawn
_STOP_LOGIC_TYPES = ("Or", "Not", "Copy", "ConstantFill", "GivenTensorBoolFill")


class Graph:
    """The graph of `outline`. Its edges have types once `infer_types` is called."""

    def __init__(self, outline: Outline) -> None:
        program = recover_control_flow(outline)
        builder = _GraphBuilder(outline, program)
        body = builder.build_nodes(program.body)
        self.root = Node("program", outline.name, limit_sibling_count(builder.declared_inputs) + body)
        self.outline = outline
        self.blob_names = {blob for op in builder.operators for blob in (*op.inputs, *op.outputs)}
        self.operator_types: dict[Origin, OperatorTypes] = {}
        self._operators = builder.operators
        self.edges = builder.edges
        self.nodes: dict[str, Node] = {}  # by id
        for index, node in enumerate(self.root.walk_subtree()):
            node.id = f"n{index}"
            self.nodes[node.id] = node
            for child in node.children:
                child.parent = node

    def infer_types(self, blob_types: Mapping[str, ValueType]) -> None:
        """Set `operator_types`, given the types of the current values of those `blob_names` that have one."""
        self.operator_types = infer_operator_types(self.outline, self._operators, blob_types)

    def format_edge_type(self, edge: Edge) -> str:
        """Return the type of the value on `edge`, or an empty string if it is unknown."""
        source, target = edge.source.op, edge.target.op
        assert target
        if source and source.has_trait(Trait.ENQUEUES) and edge.blob in source.inputs[:1]:
            return "queue"
        types = self.operator_types.get(target.origin)
        return format_abstract_type(types.inputs[target.inputs.index(edge.blob)]) if types else ""

    def choose_expanded_groups(self, max_nodes: int, details: bool = True) -> set[Node]:
        """Return the groups to expand, level by level, so that at most about `max_nodes` nodes are visible.

        Loops, branches and tasks come first, then scopes, and with `details` all other groups: the stages of a
        pipeline and their setup, source lines and the backward pass.
        """
        expanded = {self.root}
        visible_count = len(self.root.children)
        levels = [_CONTROL_KINDS, _STRUCTURE_KINDS]
        if details:
            levels.append(_ALL_GROUP_KINDS)
        for kinds in levels:
            while groups := _list_collapsed_groups(expanded, kinds):
                visible_count += sum(len(group.children) - 1 for group in groups)
                if visible_count > max_nodes:
                    return expanded
                expanded.update(groups)
        return expanded


def _list_collapsed_groups(expanded: set[Node], kinds: set[str]) -> list[Node]:
    visible_nodes = (child for group in expanded for child in group.children)
    return [node for node in visible_nodes if node.children and node not in expanded and node.kind in kinds]


class _GraphBuilder:
    """Converts statements to nodes, and adds an edge from each reaching definition to its uses."""

    def __init__(self, outline: Outline, program: StructuredProgram) -> None:
        self.edges: list[Edge] = []
        self.operators: list[Op] = []  # in program order, including the hidden ones
        self.declared_inputs: list[Node] = []  # these belong to no group
        self._outline = outline
        self._temporaries = program.temporaries
        self._stop_blobs = {step.stop_blob for step in iter_steps(*outline.parts)}
        self._definitions: dict[str, list[Node]] = {}  # the reaching definitions of each blob

        self._loop_counter_ops: set[Op] = set()
        for statement in walk_statements(program.body):
            if isinstance(statement, Block) and statement.range and not statement.range.target:
                self._loop_counter_ops.update(statement.range.ops)

    def build_nodes(self, statements: Iterable[Statement]) -> list[Node]:
        nodes: list[Node] = []
        for is_operator_run, run in itertools.groupby(statements, lambda statement: isinstance(statement, Op)):
            run_nodes = [node for statement in run for node in self._convert_statement(statement)]
            if is_operator_run:
                nodes += group_nodes(run_nodes)
            else:
                nodes += [node for node in run_nodes if node.children or node.kind in ("operator", "input")]
        return limit_sibling_count(nodes)

    def _convert_statement(self, statement: Statement) -> list[Node]:
        match statement:
            case Op():
                return self._convert_operator(statement)
            case If():
                return self._convert_if(statement)
            case Block(is_loop=True):
                return [self._convert_loop(statement)]
            case Block():
                return [Node("branch", "block with early exit", self.build_nodes(statement.body))]
            case Step():
                return self._convert_step(statement)
        return []

    def _convert_if(self, statement: If) -> list[Node]:
        title = self._get_branch_title(statement)
        entry_definitions = dict(self._definitions)
        then_group = Node("branch", title, self.build_nodes(statement.then_body))
        then_definitions = self._definitions
        self._definitions = entry_definitions
        else_group = Node("branch", "else", self.build_nodes(statement.else_body))
        for blob, then_nodes in then_definitions.items():
            else_nodes = self._definitions.get(blob, [])
            if then_nodes is not else_nodes:
                merged_nodes = list(dict.fromkeys([*else_nodes, *then_nodes]))
                self._definitions[blob] = merged_nodes[-_MAX_REACHING_DEFINITIONS:]
        return [then_group, else_group]

    def _get_branch_title(self, statement: If) -> str:
        if statement.condition in self._temporaries:
            ops = [node.op for node in self._definitions.get(statement.condition, []) if node.op]
            if ops and get_source_line(ops[0]):
                return get_source_line(ops[0])
        return f"if not {statement.condition}" if statement.is_negated else f"if {statement.condition}"

    def _convert_loop(self, loop: Block) -> Node:
        body = loop.body
        if loop.range and loop.range.target:
            # The operator that defines the loop variable is drawn, without its internal inputs.
            body = [dataclasses.replace(loop.range.ops[-1], inputs=()), *body]
        is_staged = bool(self._temporaries)
        title = get_source_line(body[0]) if is_staged and body and isinstance(body[0], Op) else ""
        return Node("loop", title or _format_iteration_count(loop), self.build_nodes(body))

    def _convert_step(self, step: Step, is_thread: bool = False) -> list[Node]:
        """Return a group for a loop, a task, a thread or a reporter, and only the children for any other step."""
        options = step.options
        if "concurrent_substeps" in options:
            substeps = [substep for substep in step.body if isinstance(substep, Step)]
            children = [node for substep in substeps for node in self._convert_step(substep, len(step.body) > 1)]
        else:
            children = self.build_nodes(step.body)

        if step.heading == "TaskGroup()":
            children = _group_setup(children)
        if "num_iter" in options or "should_stop_blob" in options:
            return [Node("loop", step.name, children)]
        title = ""
        if "num_concurrent_instances" in options:
            title = f"{options['num_concurrent_instances']} instances"
        elif "run_every_ms" in options:
            title = f"every {options['run_every_ms']} ms"
        elif step.heading not in ("", "TaskGroup()") or (is_thread and not any(map(_is_task, children))):
            title = step.name
        if not (title and children):
            return children
        group = Node("task", title, children)
        uses_queue = any(op.has_trait(Trait.ENQUEUES | Trait.DEQUEUES) for op in group.list_operators())
        if step.heading.startswith("Task(") and uses_queue:
            group.kind = "stage"
        return [group]

    def _convert_operator(self, op: Op) -> list[Node]:
        """Return the nodes of the external inputs that `op` is the first to read, and then its own node."""
        self.operators.append(op)
        named_outputs = [
            blob for blob in op.outputs if blob not in self._temporaries and not is_generated_name(blob, op)
        ]
        if self._is_hidden(op, named_outputs):
            self._definitions.update({blob: [] for blob in op.outputs})
            return []

        node = Node("operator", "for" if op.type == "PyRangeItem" else op.title, op=op, blobs=named_outputs)
        input_nodes: list[Node] = []
        for index, blob in enumerate(self._list_drawn_inputs(op)):
            if blob not in self._definitions and self._is_input_drawn(op, index, blob):
                input_node = Node("input", self._outline.get_blob_label(blob), blobs=[blob])
                self._definitions[blob] = [input_node]
                (self.declared_inputs if blob in self._outline.input_types else input_nodes).append(input_node)
            self.edges += [Edge(source, node, blob) for source in self._definitions.get(blob, ())]

        self._definitions.update({blob: [node] for blob in op.writes})
        if op.has_trait(Trait.ENQUEUES):  # so that an edge leads to the queue's reader
            self._definitions.update({queue: [node] for queue in op.inputs[:1]})
        return [*input_nodes, node]

    def _is_input_drawn(self, op: Op, index: int, blob: str) -> bool:
        """Return whether the external input `blob` gets a node. Weights do not, since they would clutter the graph."""
        if blob in self._outline.input_types:
            return True
        is_likely_weight = index > 0 and not op.has_trait(Trait.STAGED)
        return not (is_likely_weight or blob in self._outline.weight_types)

    def _is_hidden(self, op: Op, named_outputs: Sequence[str]) -> bool:
        """Return whether `op` is an anonymous constant, implements control flow, or is auxiliary."""
        is_scalar_fill = op.has_trait(Trait.FILL) and not op.arguments.get("shape")
        if not op.inputs and not named_outputs and (is_scalar_fill or op.has_trait(Trait.LITERAL)):
            return True
        if op.type in _STOP_LOGIC_TYPES and op.outputs and self._stop_blobs.issuperset(op.outputs):
            return True
        return op in self._loop_counter_ops or op.has_trait(Trait.AUXILIARY)

    def _list_drawn_inputs(self, op: Op) -> list[str]:
        """Return the distinct inputs of `op`. For a gradient operator, the values of the forward pass are omitted."""
        inputs = list(dict.fromkeys(op.inputs))
        if not op.proto.is_gradient_op:
            return inputs
        return [blob for blob in inputs if self._is_gradient(blob)] or inputs

    def _is_gradient(self, blob: str) -> bool:
        return any(node.op and node.op.proto.is_gradient_op for node in self._definitions.get(blob, ()))


def _is_task(node: Node) -> bool:
    return node.kind in ("task", "stage")


def _group_setup(nodes: list[Node]) -> list[Node]:
    """Group the nodes of a task group that precede its stages, and those that follow them."""
    if not any(node.kind == "stage" for node in nodes):
        return nodes
    result: list[Node] = []
    for is_task, members in itertools.groupby(nodes, _is_task):
        run = list(members)
        result += run if is_task else [Node("setup", "cleanup" if result else "setup", run)]
    return result


def _format_iteration_count(loop: Block) -> str:
    if loop.range is None:
        return "loop"
    count = loop.range.stop
    return f"{count:,} times" if isinstance(count, int) else f"{count} times"
