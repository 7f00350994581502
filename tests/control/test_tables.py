"""`TableReader`: batches, Parquet, tables of several files, and the read position. See also test_csv.py."""

import datetime
import decimal
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_reading import read_columns

import netbuilder
from netbuilder import core, workspace
from netbuilder.control import LocalSession, TableReader, TaskGroup, ops, pipe
from netbuilder.errors import FileError, RunError


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pd.DataFrame(columns).to_csv(path, index=False)
    else:
        pq.write_table(pa.table(columns), path, **options)
    return path


class OpenReader:
    """Reads one batch at a time, as a job does whose init group opens the table."""

    def __init__(self, *arguments, **options):
        reader = TableReader(*arguments, **options)
        init_net = core.Net("open")
        self._read_net = core.Net("read")
        reader.setup_ex(init_net, core.Net("finish"))
        self._is_finished, self._columns = reader.read(self._read_net)
        workspace.RunNetOnce(init_net)
        self.cursor = workspace.current().peek(init_net.Proto().op[0].output[0])

    def read_batch(self):
        workspace.RunNetOnce(self._read_net)
        if workspace.FetchBlob(self._is_finished):
            return None
        return [workspace.FetchBlob(column).tolist() for column in self._columns]

    def read_remaining_batches(self):
        return list(iter(self.read_batch, None))


@pytest.fixture(params=[".csv", ".parquet"])
def suffix(request):
    return request.param


def test_parquet_with_lists_and_selected_columns(tmp_path):
    path = write_table(tmp_path / "data", {"id": [1, 2, 3], "name": list("abc"), "genres": [[4, 5], [], [6]]})
    expected = {"genres:lengths": [2, 0, 1], "genres:values": [4, 5, 6], "id": [1, 2, 3]}
    assert read_columns(TableReader(path, 2, ["genres", "id"])) == expected
    with pytest.raises(FileError, match="Did you mean 'genres'"):
        TableReader(path, columns=["genre"])


@pytest.mark.parametrize("batch_size", [1, 3, 7, 100])
def test_batches_of_nested_columns_span_row_groups(tmp_path, batch_size):
    rows = [[{"value": index, "tags": [index] * (index % 3)}] * (index % 4) for index in range(20)]
    column = pa.array(rows, pa.list_(pa.struct([("value", pa.int64()), ("tags", pa.list_(pa.int64()))])))
    reader = OpenReader(write_table(tmp_path / "data", {"items": column}, row_group_size=5), batch_size)
    expected = []
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        items = [item for row in batch for item in row]
        values = [item["value"] for item in items]
        tag_counts = [len(item["tags"]) for item in items]
        expected.append([list(map(len, batch)), values, tag_counts, [tag for item in items for tag in item["tags"]]])
    assert reader.read_remaining_batches() == expected


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([datetime.datetime(2024, 1, 2, 3, 4)], pa.timestamp("ms")), b"2024-01-02 03:04:00.000000"),
        (pa.array([0], pa.timestamp("us", "Europe/Paris")), b"1970-01-01 00:00:00.000000+0000"),
        (pa.array([datetime.timedelta(seconds=2)]), 2_000_000),
        (pa.array([b"\xff\0"], pa.binary(2)), b"\xff\0"),
        (pa.array(["a"]).dictionary_encode(), b"a"),
        (pa.array([decimal.Decimal("2.5")]), 2.5),
        (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    ],
)
def test_parquet_types(tmp_path, column, expected):
    assert read_columns(TableReader(write_table(tmp_path / "data", {"v": column}))) == {"v": [expected]}


def test_dtype_casts_parquet_columns(tmp_path):
    path = write_table(tmp_path / "data", {"count": [1, None], "id": [decimal.Decimal(2**60 + 1)] * 2})
    reader = TableReader(path, dtype={"count": float, "id": np.int64})
    assert read_columns(reader) == {"count": [1, None], "id": [2**60 + 1] * 2}
    with pytest.raises(TypeError, match="'decimal' does not apply"):
        TableReader(path, decimal=",")


def test_large_row_group_is_read_in_chunks(tmp_path):
    values = np.random.default_rng(0).random(200_000)
    path = write_table(tmp_path / "data", {f"x{index}": values for index in range(32)}, use_dictionary=False)
    allocated_before = pa.total_allocated_bytes()
    reader = OpenReader(path, 2)
    assert reader.read_batch()[31] == values[:2].tolist()
    assert pa.total_allocated_bytes() - allocated_before < 32 * values.nbytes


@pytest.mark.parametrize("pattern", ["", "*", "part-*{suffix}", "**/*{suffix}"])
def test_directory_or_pattern_reads_all_parts_in_natural_order(tmp_path, suffix, pattern):
    directory = tmp_path / "orders [1]"
    write_table(directory / f"part-10{suffix}", {"price": [2.5], "id": [3]})
    write_table(directory / f"part-2{suffix}", {"id": [1, 2], "price": [4, 5]})
    write_table(directory / "_temporary" / f"part-3{suffix}", {"id": [9], "price": [9]})
    for name, content in [("_SUCCESS", "done"), (".part-2.crc", "checksum"), (f"part-5{suffix}", "")]:
        (directory / name).write_text(content)
    reader = TableReader(directory / pattern.format(suffix=suffix), 2)
    assert read_columns(reader) == {"id": [1, 2, 3], "price": [4, 5, 2.5]}


def test_only_directories_below_table_add_columns(tmp_path, suffix):
    directory = tmp_path / "run=7"
    first_path = write_table(directory / "year=2023/city=New%20York/id=0" / f"part{suffix}", {"id": [1, 2]})
    write_table(directory / "year=2024/city=Oslo/id=0" / f"part{suffix}", {"id": [3]})
    expected = {"id": [1, 2, 3], "year": [2023, 2023, 2024], "city": [b"New York", b"New York", b"Oslo"]}
    assert read_columns(TableReader(directory)) == expected
    assert read_columns(TableReader(directory / "year=*")) == expected
    assert read_columns(TableReader(directory, columns=["year"])) == {"year": expected["year"]}
    assert read_columns(TableReader(first_path)) == {"id": [1, 2]}


def test_part_without_column_is_rejected(tmp_path, suffix):
    write_table(tmp_path / f"a{suffix}", {"id": [1], "price": [2]})
    write_table(tmp_path / f"b{suffix}", {"id": [1]})
    with pytest.raises(FileError, match=rf"b\{suffix}.*'price'"):
        TableReader(tmp_path)


def test_invalid_directories_are_rejected(tmp_path):
    with pytest.raises(FileNotFoundError):
        TableReader(tmp_path / "*.parquet")
    write_table(tmp_path / "a.parquet", {"id": [1]})
    path = write_table(tmp_path / "b.parquet", {"id": ["x"]})
    with pytest.raises(FileError, match=r"'id' is string in .*b\.parquet, but int64"):
        TableReader(tmp_path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(FileError, match=r"b\.parquet"):
        TableReader(tmp_path)
    path.write_text("notes")
    with pytest.raises(FileError, match=r"b\.parquet is not"):
        TableReader(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(FileError, match="Delta table"):
        TableReader(tmp_path)


def test_loaded_net_cannot_match_file_outside_root(tmp_path):
    root = tmp_path / "root"
    write_table(root / "table" / "a.csv", {"id": [1]})
    (root / "table" / "b.csv").symlink_to(write_table(tmp_path / "outside.csv", {"id": [2]}))
    net = core.Net("open")
    TableReader(root / "table").setup_ex(net, core.Net("finish"))
    netbuilder.save(net, tmp_path / "net.pb")
    with pytest.raises(PermissionError, match=r"b\.csv"):
        workspace.Workspace(root_folder=root).run(netbuilder.load(tmp_path / "net.pb"))


def test_long_file_streams(tmp_path):
    def accumulate(record):
        ops.Add(["total", ops.SumElements(record.v())], "total")

    path = tmp_path / "long.csv"
    path.write_text("v\n" + "123456\n" * 4_000_000)
    workspace.FeedBlob("total", 0)
    tracemalloc.start()
    with TaskGroup() as group:
        pipe(TableReader(path, 10_000), processor=accumulate)
    LocalSession(workspace.current()).run(group)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert workspace.FetchBlob("total") == 123456 * 4_000_000
    assert peak_bytes < path.stat().st_size / 2


def test_columns_join_into_vectors_for_several_epochs(tmp_path, suffix):
    columns = {"digit": [7, 8, 9], 'p"0': [1, 2, 3], "p1": [0.5, None, 2.5], "note": list("abc")}
    path = write_table(tmp_path / f"data{suffix}", columns)
    actual = read_columns(TableReader(path, 2, {"image": pd.Index(["p1", 'p"0']), "label": "digit"}, epochs=2))
    assert actual == {"image": [[0.5, 1], [None, 2], [2.5, 3]] * 2, "label": [7, 8, 9] * 2}
    with pytest.raises(FileError, match=r"'note' (is text|holds 'a')"):
        TableReader(path, columns={"image": ["p1", "note"]})


def test_selected_name_may_differ_in_case_and_spaces(tmp_path, suffix):
    path = write_table(tmp_path / f"data{suffix}", {"Unit Price": [1], "x": [2], "X": [3]})
    assert read_columns(TableReader(path, columns=["unit_price", "X"])) == {"unit_price": [1], "X": [3]}


def test_changed_file_is_scanned_again(tmp_path):
    path = tmp_path / "data.csv"
    for text, expected in [("v\n1\n2\n", [1, 2]), ("v\na\nb\n", [b"a", b"b"])]:
        path.write_text(text)
        assert read_columns(TableReader(path)) == {"v": expected}


def test_file_that_changes_while_it_is_read_raises_on_each_read(tmp_path, suffix):
    path = write_table(tmp_path / f"data{suffix}", {"v": [1, 2]})
    reader = OpenReader(path, 2, epochs=2)
    reader.read_batch()
    write_table(path, {"v": [1, 2, 3]})
    for _ in range(2):  # a failed read must not look like the end of the table
        with pytest.raises(RunError, match="has changed since it was opened"):
            reader.read_batch()


def test_state_restores_each_position(tmp_path, suffix):
    path = write_table(tmp_path / f"data{suffix}", {"v": range(7)}, row_group_size=2)
    reader = OpenReader(path, 3, epochs=2)
    expected = [[[0, 1, 2]], [[3, 4, 5]], [[6]]] * 2
    states = []
    for batch in [*expected, None]:
        states.append(reader.cursor.get_state())
        assert reader.read_batch() == batch
    moved_reader = OpenReader(shutil.copy(path, tmp_path / f"moved{suffix}"), 3, epochs=2)
    for index, state in enumerate(states):
        moved_reader.cursor.set_state(state)
        assert moved_reader.read_remaining_batches() == expected[index:]


def test_state_of_changed_file_is_rejected(tmp_path, suffix):
    path = write_table(tmp_path / f"data{suffix}", {"v": [1, 2, 3]})
    state = OpenReader(path, 2).cursor.get_state()
    reader = OpenReader(write_table(path, {"v": [1, 2, 4]}), 2)
    with pytest.raises(ValueError, match=rf"data\{suffix} has changed"):
        reader.cursor.set_state(state)
