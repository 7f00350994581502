"""Constructors of small programs in the program IR, and a generator of random nets with control flow."""

import random
import textwrap

import numpy as np

from netbuilder import core, proto, workspace
from netbuilder.operators import find_operator
from netbuilder.program_ir.from_proto import create_call
from netbuilder.program_ir.lowering import build_cfg
from netbuilder.program_ir.printer import format_nodes
from netbuilder.program_ir.structured import Block, StepIR
from netbuilder.proto.tensors import encode_tensor

NET_INPUTS = {"x": np.array([0.3, -0.8]), "w": np.array([0.7, 0.4]), "threshold": np.array(0.13)}


def make_call(op_type, inputs="", outputs="", **arguments):
    """Return a call. `inputs` and `outputs` are blob names, separated by spaces."""
    return create_call(find_operator(op_type), inputs.split(), outputs.split(), **arguments)


def make_constant(blob, value):
    return make_call("Constant", "", blob, value=encode_tensor(np.asarray(value)), kind="number")


def make_step_ir(*nodes, private="", existing="", streams=None):
    return StepIR(
        body=Block("step", nodes),
        created_blobs=(),
        private_blobs=frozenset([*private.split(), *(streams or ())]),
        temporaries=frozenset(),
        streams=streams or {},
        iteration_counters=frozenset(),
        assumed_existence=dict.fromkeys(existing.split(), True),
    )


def make_cfg(*nodes, private=""):
    """Return the graph of `nodes`, before any pass."""
    return build_cfg(make_step_ir(*nodes, private=private)).cfg


def dedent_text(text):
    return textwrap.dedent(text).strip("\n")


def assert_nodes_match(nodes, expected_text):
    assert format_nodes(nodes) == dedent_text(expected_text)


def run_net(net, inputs, output_blobs):
    """Run `net` on an empty workspace that has been fed `inputs`, and return the values of `output_blobs`."""
    workspace.ResetWorkspace()
    for blob, value in inputs.items():
        workspace.FeedBlob(blob, value)
    workspace.RunNetOnce(net)
    return [np.array(workspace.FetchBlob(blob)) for blob in output_blobs]


def generate_net(seed):
    """Return a net that computes `y` from `NET_INPUTS` with nested If and While operators."""
    generator = _NetGenerator(random.Random(seed))
    net = core.Net("generated")
    net.Copy("x", "u")
    net.Mul(["x", "w"], "v")
    generator.add_statements(net, depth=2, statement_kinds=["while", "if"])
    net.Mul(["u", "v"], "y")
    return net


class _NetGenerator:
    def __init__(self, rng):
        self._rng = rng
        self._name_count = 0

    def add_statements(self, net, depth, statement_kinds=("while", "if", "assignment", "assignment")):
        for _ in range(self._rng.randint(1, 3)):
            kind = self._rng.choice(statement_kinds) if depth else "assignment"
            if kind == "while":
                self._add_loop(net, depth)
            elif kind == "if":
                self._add_branch(net, depth)
            else:
                self._add_assignment(net)

    def _allocate_name(self, stem):
        self._name_count += 1
        return f"{stem}{self._name_count}"

    def _add_assignment(self, net):
        operands = [self._rng.choice("uv"), self._rng.choice("uvxw")]
        result = net.add_operator(self._rng.choice(["Add", "Sub", "Mul"]), operands, self._allocate_name("t"), {})
        net.add_operator(self._rng.choice(["Sin", "Tanh", "PyAssign"]), [result], self._rng.choice("uv"), {})

    def _generate_body(self, depth):
        body = core.Net("body")
        self.add_statements(body, depth - 1)
        return body

    def _add_branch(self, net, depth):
        total = net.SumElements(self._rng.choice("uv"), self._allocate_name("sum"))
        condition = net.GT([total, "threshold"], self._allocate_name("condition"))
        arms = ["then_net", "else_net"][: self._rng.randint(1, 2)]
        nets = {arm: self._generate_body(depth).Proto() for arm in arms}
        net.append([core.CreateOperator("If", [condition], [], **nets)])

    def _add_loop(self, net, depth):
        count = net.Const(0, self._allocate_name("count"))
        bound = net.Const(self._rng.randint(0, 3), self._allocate_name("bound"))
        condition = net.Const(False, self._allocate_name("condition"))
        test = proto.NetDef(op=[core.CreateOperator("LT", [count, bound], [condition])])
        body = self._generate_body(depth)
        body.Add([count, body.Const(1, self._allocate_name("one"))], count)
        net.append([core.CreateOperator("While", [condition], [], cond_net=test, loop_net=body.Proto())])
