"""Boolean conditions as reduced ordered binary decision diagrams, in which equivalent conditions have one id."""

from typing import NamedTuple

Condition = int  # the id of a node
FALSE = 0
TRUE = 1


class _DecisionNode(NamedTuple):
    variable: int  # a greater variable is closer to the root; that of a terminal is 0
    if_true: Condition
    if_false: Condition


class DecisionDiagram:
    """The node table that a set of conditions shares."""

    def __init__(self) -> None:
        self._nodes = [_DecisionNode(0, FALSE, FALSE), _DecisionNode(0, TRUE, TRUE)]
        self._unique_table: dict[_DecisionNode, Condition] = {}
        self._select_cache: dict[tuple[Condition, Condition, Condition], Condition] = {}

    def create_variable(self) -> Condition:
        """Return a condition that is independent of all others."""
        return self._intern_node(_DecisionNode(len(self._nodes), TRUE, FALSE))

    def build_select(self, test: Condition, if_true: Condition, if_false: Condition) -> Condition:
        """Return the condition `if_true if test else if_false`."""
        if test == FALSE:
            return if_false
        if test == TRUE or if_true == if_false:
            return if_true
        if (if_true, if_false) == (TRUE, FALSE):
            return test
        operands = (test, if_true, if_false)
        if operands not in self._select_cache:
            # Shannon expansion on the root variable.
            variable = max(self._nodes[operand].variable for operand in operands)
            true_branch = self.build_select(*(self._get_cofactor(operand, variable, True) for operand in operands))
            false_branch = self.build_select(*(self._get_cofactor(operand, variable, False) for operand in operands))
            self._select_cache[operands] = self._intern_node(_DecisionNode(variable, true_branch, false_branch))
        return self._select_cache[operands]

    def build_and(self, left: Condition, right: Condition) -> Condition:
        return self.build_select(left, right, FALSE)

    def build_or(self, left: Condition, right: Condition) -> Condition:
        return self.build_select(left, TRUE, right)

    def build_not(self, condition: Condition) -> Condition:
        return self.build_select(condition, FALSE, TRUE)

    def _get_cofactor(self, condition: Condition, variable: int, value: bool) -> Condition:
        node = self._nodes[condition]
        if node.variable != variable:
            return condition
        return node.if_true if value else node.if_false

    def _intern_node(self, node: _DecisionNode) -> Condition:
        if node.if_true == node.if_false:
            return node.if_true
        if node not in self._unique_table:
            self._unique_table[node] = len(self._nodes)
            self._nodes.append(node)
        return self._unique_table[node]
