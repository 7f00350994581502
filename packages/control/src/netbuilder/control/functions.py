"""Control flow as functions from nets and steps to steps.

A *body* is a net, a step or a sequence of them. A *condition* is a bool blob, or a net whose last external output is
one; such a net runs before each test. A condition is never a step's stop blob, so a body always runs to completion.
"""

import numbers
from collections.abc import Sequence
from typing import Any

from netbuilder.builders import make_build_error
from netbuilder.core import BlobReference, DataType, ExecutionStep, Net, ScopedName, execution_step, to_execution_step
from netbuilder.extend.building import Blob, build_context, get_scoped_blob_name, to_list


def _allocate_step_name(name: str, function_name: str) -> str:
    base_name = f"{ScopedName(name)}/{function_name}"
    naming = build_context.naming
    return naming.steps.allocate_name(
        lambda attempt: f"{base_name}_{next(naming.step_suffixes)}" if attempt else base_name
    )


def _unpack_varargs(arguments: Sequence[Any], parameter_name: str, has_pair_items: bool = False) -> list[Any]:
    """Return the items of a variadic parameter, which are separate `arguments` or one sequence.

    If the parameter `has_pair_items`, a single tuple is an item and not the sequence.
    """
    if not arguments:
        raise make_build_error(f"{parameter_name} requires at least one item, got none")
    sequence_types = list if has_pair_items else list | tuple
    is_one_sequence = len(arguments) == 1 and isinstance(arguments[0], sequence_types)
    return list(arguments[0] if is_one_sequence else arguments)


# Conditions


def GetConditionBlobFromNet(condition_net: Net) -> BlobReference:
    """Return the last external output of `condition_net`."""
    if not condition_net.external_outputs:
        raise make_build_error(f"condition_net {condition_net.Name()!r} has no external output; call AddExternalOutput")
    return condition_net.external_outputs[-1]


def _resolve_condition(condition: Blob | Net) -> tuple[list[Net], BlobReference]:
    """Return the nets that compute `condition`, and its blob."""
    if isinstance(condition, Net):
        return [condition], GetConditionBlobFromNet(condition)
    return [], BlobReference(get_scoped_blob_name(condition))


def _create_unary_net(name: str, op_type: str, blob: BlobReference) -> tuple[Net, BlobReference]:
    """Return a net that applies `op_type` to `blob`, and its output."""
    net = Net(name)
    output = net.add_operator(op_type, blob, None, {})
    net.AddExternalOutput(output)
    return net, output


def BoolNet(*blobs_with_bool_value: Any) -> Net:
    """Return a net that sets the blob of each `(blob, bool)` pair, and has these blobs as its external outputs."""
    net = Net("bool_net")
    for blob, value in _unpack_varargs(blobs_with_bool_value, "blobs_with_bool_value", has_pair_items=True):
        net.AddExternalOutput(net.Const(bool(value), blob))
    return net


def NotNet(condition_blob_or_net: Blob | Net) -> tuple[Net, BlobReference]:
    """Return a net that negates the condition's blob, and its output. A condition net must run first."""
    _, condition_blob = _resolve_condition(condition_blob_or_net)
    return _create_unary_net("not_net", "Not", condition_blob)


def _reduce_conditions(name: str, condition_nets: Sequence[Net], relation: str, copies_operators: bool) -> Net:
    if relation not in ("And", "Or"):
        raise make_build_error(f"relation must be 'And' or 'Or', got {relation!r}")
    net = Net(name)
    result = None
    for condition_net in condition_nets:
        if copies_operators:
            if condition_net.Proto().type or condition_net.Proto().HasField("device_option"):
                raise make_build_error(f"condition net {condition_net.Name()!r} must have the default type and device")
            net.AppendNet(condition_net)
        blob = GetConditionBlobFromNet(condition_net)
        result = net.Copy(blob) if result is None else net.add_operator(relation, [result, blob], None, {})
    assert result is not None
    del net.Proto().external_output[:]
    net.AddExternalOutput(result)
    return net


def MergeConditionNets(name: str, condition_nets: Any, relation: str) -> Any:
    """Return one condition net that runs the operators of `condition_nets` and reduces their results by `relation`."""
    if not isinstance(condition_nets, list | tuple):
        return condition_nets
    if len(condition_nets) <= 1:
        return condition_nets[0] if condition_nets else None
    return _reduce_conditions(name, condition_nets, relation, copies_operators=True)


def CombineConditions(name: str, condition_nets: Sequence[Net], relation: str) -> Net | None:
    """Return a condition net that reduces the results of `condition_nets`, which must run first, by `relation`."""
    if not isinstance(condition_nets, list | tuple):
        raise make_build_error(f"condition_nets must be a list of nets, got a {type(condition_nets).__name__}")
    return _reduce_conditions(name, condition_nets, relation, copies_operators=False) if condition_nets else None


# Sequences


def Do(name: str, *nets_or_steps: Any) -> ExecutionStep:
    """Return a step that runs `nets_or_steps` once, in order."""
    body = _unpack_varargs(nets_or_steps, "nets_or_steps")
    if len(body) == 1 and isinstance(body[0], ExecutionStep):
        return body[0]
    return execution_step(_allocate_step_name(name, "Do"), body)


def DoParallel(name: str, *nets_or_steps: Any) -> ExecutionStep:
    """Return a step that runs `nets_or_steps` concurrently, each on its own thread."""
    body = _unpack_varargs(nets_or_steps, "nets_or_steps")
    if len(body) == 1 and isinstance(body[0], ExecutionStep):
        return body[0]
    step_name = _allocate_step_name(name, "DoParallel")
    return execution_step(step_name, list(map(to_execution_step, body)), concurrent_substeps=True)


# Loops


def For(name: str, nets_or_steps: Any, iter_num: int | Blob) -> ExecutionStep:
    """Return a step for `for _ in range(iter_num): body`."""
    outer_name = _allocate_step_name(name, "For")
    inner_name = _allocate_step_name(name, "For-inner")
    body = to_list(nets_or_steps)
    if isinstance(iter_num, numbers.Integral):
        return execution_step(outer_name, execution_step(inner_name, body, num_iter=int(iter_num)))
    if not isinstance(iter_num, str | BlobReference):
        raise make_build_error(f"iter_num must be an integer or a blob, got {iter_num!r}", TypeError)

    init_net = Net("for_init")
    test_net = Net("for_test")
    counter = init_net.Const(0)
    bound = init_net.Cast(iter_num, to=DataType.INT64)
    stop_blob = test_net.GE([counter, bound])
    test_net.Iter(counter, counter)
    loop = execution_step(inner_name, [test_net, *body], should_stop_blob=stop_blob)
    return execution_step(outer_name, [init_net, loop])


def _build_loop(
    function_name: str, name: str, condition: Blob | Net, body: Any, *, continues_if: bool, runs_body_first: bool
) -> ExecutionStep:
    """Return a loop that continues while `condition` equals `continues_if`."""
    outer_name = _allocate_step_name(name, function_name)
    inner_name = _allocate_step_name(name, f"{function_name}-inner")
    condition_nets, condition_blob = _resolve_condition(condition)
    test_net, stop_blob = _create_unary_net("loop_test", "Not" if continues_if else "Copy", condition_blob)
    test = [*condition_nets, test_net]
    children = [*to_list(body), *test] if runs_body_first else [*test, *to_list(body)]
    init_net = BoolNet((stop_blob, False))
    return execution_step(outer_name, [init_net, execution_step(inner_name, children, should_stop_blob=stop_blob)])


def While(name: str, condition_blob_or_net: Blob | Net, nets_or_steps: Any) -> ExecutionStep:
    """Return a step for `while condition: body`."""
    return _build_loop("While", name, condition_blob_or_net, nets_or_steps, continues_if=True, runs_body_first=False)


def Until(name: str, condition_blob_or_net: Blob | Net, nets_or_steps: Any) -> ExecutionStep:
    """Return a step for `while not condition: body`."""
    return _build_loop("Until", name, condition_blob_or_net, nets_or_steps, continues_if=False, runs_body_first=False)


def DoWhile(name: str, condition_blob_or_net: Blob | Net, nets_or_steps: Any) -> ExecutionStep:
    """Return a step for `body`, then `while condition: body`."""
    return _build_loop("DoWhile", name, condition_blob_or_net, nets_or_steps, continues_if=True, runs_body_first=True)


def DoUntil(name: str, condition_blob_or_net: Blob | Net, nets_or_steps: Any) -> ExecutionStep:
    """Return a step for `body`, then `while not condition: body`."""
    return _build_loop("DoUntil", name, condition_blob_or_net, nets_or_steps, continues_if=False, runs_body_first=True)


# Branches


def _build_branch(step_name: str, condition_blob: BlobReference, body: Any, *, runs_if: bool) -> ExecutionStep:
    """Return a step that runs `body` once if `condition_blob` equals `runs_if`."""
    test_net, stop_blob = _create_unary_net("branch_test", "Not" if runs_if else "Copy", condition_blob)
    return execution_step(step_name, [test_net, *to_list(body)], should_stop_blob=stop_blob, only_once=True)


def _build_if_else(
    function_name: str, name: str, condition: Blob | Net, then_body: Any, else_body: Any, *, runs_then_if: bool
) -> ExecutionStep:
    outer_name = _allocate_step_name(name, function_name)
    condition_nets, condition_blob = _resolve_condition(condition)
    # Both branches test a copy, because `then_body` may overwrite the condition.
    copy_net, condition_copy = _create_unary_net("branch_condition", "Copy", condition_blob)
    then_name = _allocate_step_name(name, f"{function_name}-then")
    branches = [_build_branch(then_name, condition_copy, then_body, runs_if=runs_then_if)]
    if to_list(else_body):
        else_name = _allocate_step_name(name, f"{function_name}-else")
        branches.append(_build_branch(else_name, condition_copy, else_body, runs_if=not runs_then_if))
    return execution_step(outer_name, [*condition_nets, copy_net, *branches])


def If(
    name: str, condition_blob_or_net: Blob | Net, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    """Return a step for `if condition: true_nets_or_steps`, `else: false_nets_or_steps`."""
    return _build_if_else("If", name, condition_blob_or_net, true_nets_or_steps, false_nets_or_steps, runs_then_if=True)


def IfNot(
    name: str, condition_blob_or_net: Blob | Net, true_nets_or_steps: Any, false_nets_or_steps: Any = None
) -> ExecutionStep:
    """Return a step for `if not condition: true_nets_or_steps`, `else: false_nets_or_steps`."""
    return _build_if_else(
        "IfNot", name, condition_blob_or_net, true_nets_or_steps, false_nets_or_steps, runs_then_if=False
    )


def _build_switch(function_name: str, name: str, cases: Sequence[Any], *, runs_if: bool) -> ExecutionStep:
    outer_name = _allocate_step_name(name, function_name)
    children: list[Any] = []
    for condition, body in _unpack_varargs(cases, "conditions", has_pair_items=True):
        condition_nets, condition_blob = _resolve_condition(condition)
        case_name = _allocate_step_name(name, f"{function_name}-case")
        children += [*condition_nets, _build_branch(case_name, condition_blob, body, runs_if=runs_if)]
    return execution_step(outer_name, children)


def Switch(name: str, *conditions: Any) -> ExecutionStep:
    """Return a step for `if condition: body`, for each `(condition, body)` in order. Every true case runs."""
    return _build_switch("Switch", name, conditions, runs_if=True)


def SwitchNot(name: str, *conditions: Any) -> ExecutionStep:
    """Return a step for `if not condition: body`, for each `(condition, body)` in order."""
    return _build_switch("SwitchNot", name, conditions, runs_if=False)
