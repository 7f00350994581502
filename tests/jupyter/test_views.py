"""The Graph and Blobs tabs, without a browser."""

import html
import re

import numpy as np
import pytest
from widget_messages import send_action

from netbuilder import core, workspace
from netbuilder.control import Dataset, Task, TaskGroup, ops, pipe, staged
from netbuilder.jupyter.array_slice import ArraySlice
from netbuilder.jupyter.inspection import Inspection
from netbuilder.jupyter.static_view import render_static_html
from netbuilder.jupyter.widget import Inspector
from netbuilder.layers import LayerModelHelper
from netbuilder.schema import Metadata, Scalar, Struct


@pytest.fixture
def open_widget():
    opened = []

    def open_inspector(program):
        inspection = Inspection(program)
        opened.extend([inspection, Inspector(inspection, {}, on_start=lambda: inspection.run.wait(), is_open=True)])
        opened[-1].refresh()
        return opened[-1].widget

    yield open_inspector
    for resource in opened:
        resource.close()


def list_texts(markup):
    return [html.unescape(text).strip() for text in re.findall(r">([^<]+)<", markup) if text.strip()]


def list_nodes(widget, kind=""):
    tags = re.findall(r'aria-label="([^"]*)"[^>]* class="node ([^"]*)"', widget.graph)
    return [html.unescape(title) for title, classes in tags if classes.startswith(kind)]


def test_edge_shapes_follow_a_run(open_widget):
    net = core.Net("n")
    net.Relu(net.Unique("x", "distinct"), "y")
    widget = open_widget(net)
    assert not any("[" in text for text in list_texts(widget.graph))
    for values, expected in [([1, 1, 2], ["int64[3]", "int64[2]"]), ([1, 2, 3, 4, 4], ["int64[5]", "int64[4]"])]:
        workspace.FeedBlob("x", np.int64(values))
        send_action(widget, "run")
        assert [text for text in list_texts(widget.graph) if "[" in text] == expected


def test_a_selection_lists_all_operands_and_arguments(open_widget):
    net = core.Net("n")
    net.Conv(["<x>", "filters", "b"], "y", kernel=3, pads=[1, 1, 1, 1], order="NCHW")
    workspace.FeedBlob("filters", np.zeros((4, 2, 3, 3), np.float32))
    workspace.FeedBlob("b", np.zeros(4, np.float32))
    widget = open_widget(net)
    send_action(widget, "select_operators", [0])
    assert "<x>" not in widget.selection
    assert " ".join(list_texts(widget.selection)).endswith(
        "Inputs x = <x> float32[?, 2, ?, ?] w = filters float32[4, 2, 3, 3] bias = b float32[4] "
        "Outputs y float32[?, 4, ?, ?] Arguments kernel 3 pads [1, 1, 1, 1] order 'NCHW'"
    )


def test_search_visits_each_match_in_both_directions(open_widget):
    net, blob = core.Net("deep"), "x"
    for index in range(60):
        blob = net.Relu(blob, f"block{index // 20}/out{index}")
    net.Tanh(blob, "y")
    widget = open_widget(net)
    for action, query, expected_status, expected_indices in [
        ("search", "OUT59", "1 of 2", [59]),
        ("search", "OUT59", "2 of 2", [60]),
        ("search", "OUT59", "1 of 2", [59]),
        ("search_backward", "OUT59", "2 of 2", [60]),
        ("search", "block1", "1 of 22", list(range(20, 40))),
        ("search", "absent", "No matches", list(range(20, 40))),
    ]:
        send_action(widget, action, query)
        assert list_texts(widget.search_status)[-1] == expected_status
        assert widget.marks["selected"] == expected_indices
        assert query == "absent" or f'data-node="{widget.marks["search"]["current"]}"' in widget.graph


def test_a_pipeline_opens_on_its_stages(open_widget):
    @staged
    def double(batch):
        return Struct(("a", batch.a() * 2))

    with TaskGroup() as group:
        doubled = pipe(Dataset.from_table({"a": np.arange(9)}).reader(), processor=double, name="read")
        pipe(doubled, processor=double, num_threads=2, name="score")
    widget = open_widget(group)
    assert list_nodes(widget) == ["setup", "local/read", "local/score"] and "queue" in list_texts(widget.graph)


def test_the_static_html_has_the_times_of_tasks():
    with TaskGroup() as group:
        with Task(name="source"):
            with ops.local_init():
                queue = ops.CreateBlobsQueue([], "rows", capacity=1)
            ops.Sleep([], [], seconds=0.05)
            ops.EnqueueBlobs([queue, ops.Const(1)], [])
        with Task(name="sink"):
            ops.DequeueBlobs(queue)
    inspection = Inspection(group)
    inspection.start_run().wait()
    tab = render_static_html(inspection, include_tabs=True).partition(">Tasks</summary>")[2]
    rows = {row[0]: row[1:] for row in re.findall(r"<code>(.*?)</code></td>" + "<td>(.*?)</td>" * 3, tab)}
    working, reading, writing = rows["local/source"]
    assert not working.endswith("µs") and not reading and writing
    assert list(map(bool, rows["local/sink"][1:])) == [True, False]


def test_a_layer_model_opens_on_its_features(open_widget):
    user = Scalar(np.int64, metadata=Metadata(categorical_limit=50))
    model = LayerModelHelper("m", Struct(("user", user), ("age", (np.float32, (1,)))), Struct())
    features = model.input_feature_schema
    model.output_schema = model.FC(model.Concat([model.SparseLookup(features.user, 8), features.age]), 1)
    workspace.FeedBlob("age", np.zeros(3))  # the blob of another program
    widget = open_widget(model)
    assert widget.tab == "Graph" and sorted(list_nodes(widget, "input")) == ["age", "user"]
    assert {"int64[?]", "float32[?, 1]", "float32[?, 8]", "float32[?, 9]"} <= {*list_texts(widget.graph)}


def test_any_slice_can_be_paged(open_widget):
    net = core.Net("n")
    net.Copy("x", "y")
    array = np.arange(3 * 40 * 12 * 9).reshape(3, 40, 12, 9)
    workspace.FeedBlob("x", array)
    widget = open_widget(net)
    send_action(widget, "select_blob", "x")
    for action, value, key, tile_count in [
        ("set_slice_index", "0:2", "[2, 0, 0:10, 0:8]", 32),
        ("set_slice_index", "1:35", "[2, 35, 0:10, 0:8]", 8),
        ("set_slice_index", "2:10", "[2, 35, 10:12, 0:8]", 8),
        ("set_slice_index", "3:99", "[2, 35, 10:12, 8:9]", 8),
        ("set_row_axis", "1", "[2, 35:40, 10, 8:9]", 12),
    ]:
        send_action(widget, action, value)
        cells = re.findall(r"<td[^>]*>(\d+)</td>", widget.blob_detail)
        assert key in widget.blob_detail and list(map(int, cells)) == eval(f"array{key}").ravel().tolist()
        assert widget.blob_detail.count("<img") == tile_count


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.zeros((0, 3)), "float64[0, 3]"),
        (np.float64(0.1 + 0.2), "0.30000000000000004"),
        (np.array(["<b>", "c"], object), "<b>"),
        (np.full((2, 2, 3), np.nan), "nan"),
        (np.array([[-1.7e308, 1.7e308], [0, 1]]), "-1.7e+308"),
        (np.ones((1, 1, 1), bool), "True"),
    ],
)
def test_unusual_values_are_displayed(open_widget, value, expected):
    net = core.Net("n")
    net.Copy("x", "y")
    workspace.FeedBlob("x", value)
    widget = open_widget(net)
    send_action(widget, "select_blob", "x")
    assert "<b>" not in widget.blob_detail and expected in " ".join(list_texts(widget.blob_detail))


@pytest.mark.parametrize(
    ("shape", "page_axes", "channel_axis"),
    [
        ((9,), [0], None),
        ((9, 1), [0, 1], None),
        ((2, 16, 8, 8), [2, 3], 1),
        ((20, 1, 5, 5), [2, 3], 0),
        ((16, 3, 3, 3), [2, 3], 1),
        ((64, 16, 1, 1), [0, 1], None),
        ((2, 32, 32, 3), [1, 2], 3),
    ],
)
def test_default_axes(shape, page_axes, channel_axis):
    array_slice = ArraySlice(shape)
    assert (array_slice.page_axes, array_slice.channel_axis) == (page_axes, channel_axis)
