"""Records and schemas."""

import pickle

import numpy as np
import pytest

from netbuilder import core, schema, workspace
from netbuilder.schema import List, Map, Metadata, Scalar, Struct

USER = Struct(
    ("id", Scalar(np.int64, metadata=Metadata(categorical_limit=9))),
    ("profile:location", Scalar((np.float32, (2,)))),
    ("profile:name", str),
    ("ratings", Map(np.int32, np.float32)),
)
NAMES = ["id", "profile:location", "profile:name", "ratings:lengths", "ratings:values:keys", "ratings:values:values"]
VALUES = [[7], [[0.5, 1]], ["é"], [2], [3, 4], [4.5, 1]]


def test_columns_are_named_by_their_paths():
    assert USER.field_names() == NAMES
    assert USER.ratings.slice() == slice(3, 6)
    assert USER["ratings:values:keys"] is USER.ratings.keys
    assert USER.ratings.values is USER.ratings.items[1]
    assert "profile:name" in USER
    assert "profile:age" not in USER
    assert USER.get("age", 0) == 0
    assert USER["ratings", "id"].field_names() == [*NAMES[3:], "id"]
    with pytest.raises(AttributeError, match="Did you mean 'ratings'"):
        _ = USER.rating


def test_a_schema_survives_every_round_trip():
    rebuilt = schema.from_column_list(NAMES, USER.field_types(), col_metadata=USER.field_metadata())
    assert rebuilt == USER.clone() == pickle.loads(pickle.dumps(USER)) == USER
    assert isinstance(rebuilt.ratings, List)


def test_structs_merge_and_subtract():
    extra = Struct(("profile:age", np.int32))
    assert (USER + extra).profile.field_names() == ["location", "name", "age"]
    assert USER + extra - extra == USER
    assert schema.is_schema_subset(USER, USER + extra)
    assert not schema.equal_schemas(USER, USER + extra)
    with pytest.raises(TypeError, match="'id'"):
        USER + USER
    with pytest.raises(TypeError, match="immutable"):
        USER.id = Scalar()


def test_schemas_from_dtypes_containers_and_tuples():
    assert schema.from_dtype([("a", "f4", (2,)), ("b", "i4")]) == Struct(("a", (np.float32, (2,))), ("b", np.int32))
    assert schema.as_record([core.BlobReference("x"), {"k": np.int32}]).field_names() == ["field_0", "field_1:k"]
    assert schema.RawTuple(2, "p") == schema.NamedTuple("p", Scalar(), Scalar())


def test_feeding_and_fetching_a_record():
    with core.NameScope("in"):
        record = schema.NewRecord(core.Net("n"), USER)
    schema.FeedRecord(record, VALUES)
    fetched = schema.FetchRecord(record)
    assert record.profile.location() == "in/profile:location"
    assert fetched.id.metadata.categorical_limit == 9
    assert fetched.profile.location().dtype == np.float32
    assert fetched.profile.name().tolist() == ["é".encode()]
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        schema.from_blob_list(record.profile.location, [[1, 2, 3]])


def test_nets_fill_records():
    net = core.Net("n")
    empty = schema.InitEmptyRecord(net, USER)
    full = schema.ConstRecord(net, schema.from_blob_list(USER, VALUES))
    workspace.RunNetOnce(net)
    assert schema.FetchRecord(empty).profile.location().shape == (0, 2)
    assert schema.FetchRecord(full).ratings.values().tolist() == [4.5, 1]


def test_a_clone_is_bound_to_other_inputs_and_shares_the_weights():
    net = core.Net("model")
    inputs = net.set_input_record(Struct(("x", np.float32)))
    net.set_output_record(Struct(("y", net.Mul([inputs.x(), "w"], "y"))))
    clone, _ = core.clone_and_bind_net(net, "c", "copy/", inputs=Struct(("x", core.BlobReference("z"))))
    assert (list(clone.Proto().op[0].input), clone.output_record().y()) == (["z", "w"], "copy/y")
