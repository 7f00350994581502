"""Constructors of statements that replace jumps with `if`, `else` and `continue` where possible."""

from collections.abc import Iterable, Iterator

from .statements import Block, If, Jump, Label, Range, Statement, count_jumps, get_bodies, list_bodies, walk_statements

_MAX_ELIMINATED_JUMPS = 6  # of one block; each may add a level of nesting


def build_branch(
    condition: str, then_body: list[Statement], else_body: list[Statement], is_negated: bool = False
) -> list[Statement]:
    """Return an `If` with a non-empty `then_body`, or nothing if both bodies are empty."""
    if then_body:
        return [If(condition, then_body, else_body, is_negated)]
    if else_body:
        return [If(condition, else_body, [], not is_negated)]
    return []


def build_single_iteration(label: Label, body: list[Statement]) -> list[Statement]:
    """Return a block that runs once, or equivalent branches if its jumps can be eliminated."""
    if count_jumps(body, label) <= _MAX_ELIMINATED_JUMPS:
        structured_body = _eliminate_jumps(body, label)
        if structured_body is not None:
            return structured_body
    return [Block(label, body, is_loop=False)]


def build_loop(label: Label, body: list[Statement], loop_range: Range | None = None) -> list[Statement]:
    """Return a loop. A block that ends its body is inlined, and the jumps from that block become `continue`."""
    continue_jump = Jump(label, is_continue=True)
    if loop_range is None and body[-1:] == [Jump(label)] and continue_jump not in walk_statements(body):
        return build_single_iteration(label, body)  # Caffe2 builds a branch as a loop that ends with a stop
    while body:
        last = body[-1]
        if not isinstance(last, Block) or last.is_loop:
            break
        _replace_jumps(last.body, last.label, continue_jump)
        body = body[:-1] + last.body
    return [Block(label, body, is_loop=True, range=loop_range)]


def _replace_jumps(body: list[Statement], label: Label, replacement: Jump) -> None:
    for statements in list_bodies(body):
        for index, statement in enumerate(statements):
            if isinstance(statement, Jump) and statement.label == label:
                statements[index] = replacement


def _eliminate_jumps(body: list[Statement], label: Label) -> list[Statement] | None:
    """Return `body` without jumps to `label`, or None if that would duplicate code or leave a nested block."""
    for index, statement in enumerate(body):
        if not count_jumps([statement], label):
            continue
        if isinstance(statement, Jump):
            return body[:index]
        if not isinstance(statement, If):
            return None
        # The remaining statements move into the branch that falls through.
        continuation = body[index + 1 :]
        branches = get_bodies(statement)
        if continuation and not any(map(_always_jumps, branches)):
            return None
        then_body, else_body = (
            _eliminate_jumps(branch if _always_jumps(branch) else branch + continuation, label) for branch in branches
        )
        if then_body is None or else_body is None:
            return None
        return body[:index] + build_branch(statement.condition, then_body, else_body, statement.is_negated)
    return body


def _always_jumps(body: list[Statement]) -> bool:
    for statement in body:
        if isinstance(statement, Jump):
            return True
        if isinstance(statement, If) and all(map(_always_jumps, get_bodies(statement))):
            return True
    return False


def iter_multilevel_jump_labels(body: Iterable[Statement], innermost_label: Label = None) -> Iterator[Label]:
    """Yield the label of each jump that leaves more than the innermost block, which Python's `break` cannot do."""
    for statement in body:
        if isinstance(statement, Jump) and statement.label != innermost_label:
            yield statement.label
        enclosing_label = statement.label if isinstance(statement, Block) else innermost_label
        for nested_body in get_bodies(statement):
            yield from iter_multilevel_jump_labels(nested_body, enclosing_label)
