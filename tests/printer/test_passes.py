"""The printer's algorithms, each alone, against evaluation on random inputs."""

import itertools
import random

import pytest

from netbuilder.printer.decision_diagrams import FALSE, TRUE, DecisionDiagram
from netbuilder.printer.jump_elimination import build_loop, build_single_iteration, iter_multilevel_jump_labels
from netbuilder.printer.statements import Block, If, Jump, Step

VARIABLES = "abc"
ASSIGNMENTS = [dict(zip(VARIABLES, values, strict=True)) for values in itertools.product([False, True], repeat=3)]


@pytest.mark.parametrize("seed", range(5))
def test_conditions_have_one_id_exactly_if_their_truth_tables_are_equal(seed):
    generator = random.Random(seed)
    diagram = DecisionDiagram()
    conditions = [(FALSE, (False,) * len(ASSIGNMENTS)), (TRUE, (True,) * len(ASSIGNMENTS))]
    for name in VARIABLES:
        conditions.append((diagram.create_variable(), tuple(assignment[name] for assignment in ASSIGNMENTS)))

    for _ in range(100):
        (left, left_table), (right, right_table) = generator.choices(conditions, k=2)
        pairs = list(zip(left_table, right_table, strict=True))
        conditions.append((diagram.build_and(left, right), tuple(map(all, pairs))))
        conditions.append((diagram.build_or(left, right), tuple(map(any, pairs))))
        conditions.append((diagram.build_not(left), tuple(not value for value in left_table)))

    ids, tables = zip(*conditions, strict=True)
    assert len(set(ids)) == len(set(tables)) == len(set(conditions))


def generate_body(generator, names, depth):
    """Return random branches and jumps to the label "exit". A `Step` stands for a statement with an effect."""
    body = []
    for _ in range(generator.randint(0, 3)):
        choice = generator.random()
        if choice < 0.4 and depth:
            then_body = generate_body(generator, names, depth - 1)
            else_body = generate_body(generator, names, depth - 1)
            body.append(If(generator.choice(VARIABLES), then_body, else_body, is_negated=generator.random() < 0.5))
        elif choice < 0.6:
            body.append(Jump("exit"))
        else:
            body.append(Step(next(names), {}, []))
    return body


def run_body(body, assignment, trace):
    """Append the names of the executed steps to `trace`, and return the jump that ends `body`, if any."""
    for statement in body:
        jump = None
        if isinstance(statement, Step):
            trace.append(statement.name)
        elif isinstance(statement, If):
            is_taken = assignment[statement.condition] != statement.is_negated
            jump = run_body(statement.then_body if is_taken else statement.else_body, assignment, trace)
        elif isinstance(statement, Block):
            run_body(statement.body, assignment, trace)
        else:
            jump = statement
        if jump:
            return jump
    return None


def test_jump_elimination_preserves_the_executed_statements():
    eliminated_count = 0
    for seed in range(200):
        body = generate_body(random.Random(seed), itertools.count(), depth=3)
        result = build_single_iteration("exit", body)
        eliminated_count += result != body and not any(isinstance(statement, Block) for statement in result)
        for assignment in ASSIGNMENTS:
            expected_trace, actual_trace = [], []
            run_body(body, assignment, expected_trace)
            assert run_body(result, assignment, actual_trace) is None
            assert actual_trace == expected_trace, f"seed {seed}"
    assert eliminated_count > 50


def test_jump_from_the_last_block_of_a_loop_becomes_continue():
    branch = If("a", [Jump("inner")])
    effect = Step("effect", {}, [])
    (loop,) = build_loop("outer", [Block("inner", [branch, effect], is_loop=False)])
    assert loop.body == [branch, effect]
    assert branch.then_body == [Jump("outer", is_continue=True)]


def test_only_jumps_across_a_block_are_multilevel():
    inner = Block("inner", [If("a", [Jump("inner")], [Jump("outer")])], is_loop=True)
    assert list(iter_multilevel_jump_labels([Block("outer", [inner, Jump("outer")], is_loop=True)])) == ["outer"]
