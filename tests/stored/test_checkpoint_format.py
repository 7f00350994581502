"""The strings in a checkpoint of format version 2, which must not change when a class or a field is renamed."""

import json

import numpy as np
import pytest

import netbuilder
from netbuilder import core, workspace
from netbuilder.control import CheckpointManager, Job, JobRunner, LocalSession, Task, epoch_limiter, ops
from netbuilder.operators.caffe2.control_flow import Scope
from netbuilder.operators.caffe2.counters import Counter
from netbuilder.operators.python.lists import ArrayList, NumberList, ScalarList, TensorList
from netbuilder.operators.python.objects import NoneValue
from netbuilder.operators.sparse_gradient import SparseGradient
from netbuilder.values import Composite, Growable

COMPOSITES_BY_TAG = {
    "Items": TensorList(np.array([1.0, 2.0])),
    "NumberItems": NumberList(np.array([1.0, 2.0])),
    "ScalarItems": ScalarList(np.array([1.0, 2.0])),
    "ArrayItems": ArrayList(np.ones((2, 3))),
    "NoneValue": NoneValue(),
    "Rows": SparseGradient(np.array([1]), np.ones((1, 2)), np.array([3, 2])),
    "Scope": Scope(),
}


def train_with_state(value, directory):
    """Run or resume a job of one epoch that declares a write of the blob `state`, and return the saved metadata."""
    workspace.current().put("state", value)
    with Job() as job, Task():
        ops.Python(lambda *_: None)("state", "state")
    epoch_limiter(job, 1)
    JobRunner(job, CheckpointManager(directory)).train(LocalSession())
    path = str(directory / "local.1")
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], "checkpoint/metadata", db=path, absolute_path=True))
    return json.loads(workspace.FetchBlob("checkpoint/metadata").item())


def test_metadata_keys(tmp_path):
    metadata = train_with_state(np.zeros(1), tmp_path)
    assert set(metadata) == {"version", "checkpoint_id", "fingerprint", "layout", "user_seed", "seed_counter"}
    assert set(metadata["layout"]) == {"aliases", "structures", "unsaved_names"}
    assert set(metadata["fingerprint"]) == {
        "init_digest",
        "epoch_digest",
        "input_digests",
        "initial_types",
        "external_names",
        "blob_indices",
        "init_blob_count",
    }


@pytest.mark.parametrize(
    ("value", "expected"),
    [(np.zeros((2, 3), np.float32), "float32[2, 3]"), (np.array([b"a"], object), "text[1]"), (1.5, "float")],
)
def test_type_strings(tmp_path, value, expected):
    assert train_with_state(value, tmp_path)["fingerprint"]["initial_types"] == {"state": expected}


@pytest.mark.parametrize("tag", COMPOSITES_BY_TAG)
def test_composite_is_stored_under_its_tag_and_restored(tmp_path, tag):
    value = COMPOSITES_BY_TAG[tag]
    assert train_with_state(value, tmp_path)["layout"]["structures"] == {"state": tag}
    train_with_state(type(value)(*map(np.zeros_like, value.parts)), tmp_path)
    restored = workspace.current().peek("state")
    assert type(restored) is type(value)
    np.testing.assert_equal(restored.parts, value.parts)


def list_subclasses(base):
    return [descendant for child in base.__subclasses__() for descendant in (child, *list_subclasses(child))]


def test_each_composite_class_has_a_tag():
    classes = {item for item in list_subclasses(Composite) if item.__module__.startswith(netbuilder.__name__)}
    # `Growable` is only a base class, and `Save` stores a `Counter` as one record.
    assert classes - {Growable, Counter} == set(map(type, COMPOSITES_BY_TAG.values()))
