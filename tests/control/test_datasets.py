"""Datasets that are filled from DataFrames and Arrow tables."""

import decimal
import gc
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from table_reading import fetch_columns, read_columns

from netbuilder import core, schema, workspace
from netbuilder.control import Dataset, LocalSession, TaskGroup, build_cell, pipe

COLUMNS = {"id": [1, 2, 3], "name": ["Zoë", "a, b", "c"], "score": [1.5, -2.25, 1000.0]}
EXPECTED = {**COLUMNS, "name": [name.encode() for name in COLUMNS["name"]]}


@pytest.mark.parametrize("make_table", [pd.DataFrame, pa.table])
def test_lists_and_structs_become_nested_fields(make_table):
    table = make_table({**COLUMNS, "genres": [[4, 5], [], None], "point": [{"x": 0.5}, {"x": None}, {"x": 2.0}]})
    dataset = Dataset.from_table(table)
    assert isinstance(dataset.content().genres, schema.List)
    nested = {"genres:lengths": [2, 0, 0], "genres:values": [4, 5], "point:x": [0.5, None, 2]}
    assert read_columns(dataset.reader(batch_size=2)) == EXPECTED | nested


def test_arrow_map_becomes_map():
    prices = pa.array([[(0, 0.5)], [(1, 1.5), (2, 2.5)], None, [(3, 3.5)]], pa.map_(pa.int64(), pa.float64()))
    actual = fetch_columns(Dataset.from_table(pa.table({"p": prices}).slice(1)))
    assert actual == {"p:lengths": [2, 0, 1], "p:values:keys": [1, 2, 3], "p:values:values": [1.5, 2.5, 3.5]}


def test_dataset_is_a_copy():
    values = np.arange(3.0)
    dataset = Dataset.from_table({"x": values})
    values[0] = 9
    assert fetch_columns(dataset) == {"x": [0, 1, 2]}


def test_net_fills_dataset_from_dataframe():
    net = core.Net("init")
    dataset = Dataset(schema.Struct(("score", np.float32), ("id", np.int32)))
    dataset.init_from_dataframe(net, pd.DataFrame(COLUMNS))
    workspace.RunNetOnce(net)
    assert fetch_columns(dataset) == {"score": COLUMNS["score"], "id": COLUMNS["id"]}
    assert workspace.FetchBlob(dataset.content().score()).dtype == np.float32


@pytest.mark.parametrize("value", [1.5, np.nan, 2**31])
def test_integer_field_rejects_value_that_it_would_change(value):
    dataset = Dataset(schema.Struct(("id", np.int32)))
    with pytest.raises(ValueError, match=f"'id' holds {value}.*int32"):
        dataset.init_from_dataframe(core.Net("init"), pd.DataFrame({"id": [1, value]}))


def test_missing_integer_is_rejected():
    with pytest.raises(ValueError, match="'id' has missing values"):
        Dataset.from_table(pa.table({"id": [1, None]}))


def test_decimal_ids_are_not_rounded():
    with pytest.raises(ValueError, match=f"'id' holds {2**60 + 1}"):
        Dataset.from_table(pa.table({"id": [decimal.Decimal(2**60 + 1)]}))


def list_blobs(prefix):
    core.Net("latest")  # the latest program stays alive
    gc.collect()
    return [name for name in workspace.Blobs() if name.startswith(prefix) and name.endswith("/x")]


def test_blobs_are_freed_with_dataset():
    arrays = []
    for _ in range(5):
        dataset = Dataset.from_table({"x": np.arange(4)}, "rows")
        arrays.append(weakref.ref(workspace.current().peek(dataset.content().x())))
        with TaskGroup() as group:
            pipe(dataset.reader(), processor=lambda batch: None)
        LocalSession().run(group)
    assert list_blobs("rows") == [dataset.content().x()]
    assert [array() is None for array in arrays] == [True] * 4 + [False]


def build_sum_net():
    net = core.Net("sum")
    net.SumElements(Dataset.from_table({"x": np.arange(4.0)}, "rows").content().x(), "total")
    return net


@pytest.mark.parametrize("wrap", [lambda net: net, core.Net.Proto, core.to_plan, lambda net: net.Clone("clone")])
def test_blobs_live_as_long_as_program(wrap):
    program = wrap(build_sum_net())
    assert len(list_blobs("rows")) == 1
    workspace.current().run(program)
    assert workspace.FetchBlob("total") == 6
    del program
    assert list_blobs("rows") == []


def test_blob_lives_as_long_as_reference():
    blob = Dataset.from_table({"x": [1, 2]}, "rows").content().x()
    assert list_blobs("rows") == [blob]
    assert workspace.FetchBlob(blob).tolist() == [1, 2]


def test_blob_that_is_fed_after_expiry_stays():
    name = str(Dataset.from_table({"x": [1, 2]}, "rows").content().x())
    gc.collect()
    workspace.FeedBlob(name, [3])
    assert list_blobs("rows") == [name]


def create_in_cell(cell_name, value):
    namespace = {"Dataset": Dataset}
    workspace.RunPlan(build_cell(f"rows = Dataset.from_table({{'x': [{value}]}})", namespace, cell_name).program)
    return namespace["rows"]


@pytest.mark.parametrize("second_cell_name", ["first", "second"])
def test_cell_does_not_overwrite_live_dataset(second_cell_name):
    datasets = create_in_cell("first", 0), create_in_cell(second_cell_name, 1)
    assert list(map(fetch_columns, datasets)) == [{"x": [0]}, {"x": [1]}]


def test_rerun_with_same_data_gives_same_names():
    gc.collect()  # the datasets of other cells
    first = create_in_cell("cell", 0)
    second = create_in_cell("cell", 0)
    assert first.get_blobs() == second.get_blobs()
