"""Small nets and datasets for tests of control flow."""

import numpy as np

from netbuilder import core, schema, workspace
from netbuilder.control import Dataset
from netbuilder.core import BlobReference, Net


def feed_blobs(**values):
    for name, value in values.items():
        workspace.FeedBlob(name, value)


def fetch_lists(*names):
    return [workspace.FetchBlob(name).tolist() for name in names]


def run_programs(*programs):
    plan = core.Plan("test")
    for program in programs:
        plan.AddStep(program)
    workspace.RunPlan(plan)


def create_increment_net(name):
    net = Net("inc")
    net.Add([name, net.Const(1)], name)
    return net


def create_assignment_net(name, value):
    net = Net("set")
    net.Const(value, name)
    return net


def create_condition_net(name, op_type, limit, output=None):
    net = Net("test")
    net.AddExternalOutput(getattr(net, op_type)([name, net.Const(limit)], output))
    return net


def create_failing_net():
    net = Net("bad")
    net.Add([net.Const(1), net.Const(1.5)])
    return net


def create_dataset(blob, values):
    """Return a dataset whose only field, `v`, is `blob`."""
    workspace.FeedBlob(blob, values)
    return Dataset(schema.Struct(("v", BlobReference(blob))))


def create_range_dataset(count):
    return create_dataset(f"numbers{count}", np.arange(count))


def create_sink_writer():
    return create_dataset("sink", np.zeros(0, np.int64)).writer()
