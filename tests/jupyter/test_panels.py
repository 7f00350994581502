"""The inspector's rendering and actions, without a browser."""

import io

import numpy as np
import pytest
from matplotlib.image import imread
from widget_messages import send_action

from netbuilder import core, workspace
from netbuilder.jupyter.images import colorize_matrices, encode_png
from netbuilder.jupyter.inspection import Inspection
from netbuilder.jupyter.tensors import format_preview
from netbuilder.jupyter.widget import Inspector


@pytest.fixture
def inspection():
    net = core.Net("scale")
    net.Scale("x", "<y>", scale=2.0)
    workspace.FeedBlob("x", np.float32([1, 2, np.inf]))
    return Inspection(net)


@pytest.fixture
def widget(inspection):
    inspector = Inspector(inspection, {}, on_start=lambda: inspection.run.wait(), is_open=True)
    yield inspector.widget
    inspection.close()
    inspector.close()


def test_blob_table_shows_statistics_of_the_finite_elements(widget):
    send_action(widget, "run")
    send_action(widget, "select_blob", "<y>")
    assert widget.tab == "Blobs" and "done" in widget.status
    assert "<td>2</td><td>3</td><td>4</td>" in widget.blobs and "NaN or ∞" in widget.blobs
    assert "<y>" not in widget.blobs + widget.blob_tools + widget.blob_detail + widget.results


@pytest.mark.parametrize(
    ("value", "expected"),
    [(2.5, "2.5"), (np.arange(4), "[0, 1, 2, 3]"), (np.arange(5), "[0, 1, 2, 3, …]"), (np.zeros(0), "[]"), (None, "")],
)
def test_preview(value, expected):
    assert format_preview(value) == expected


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[-1, 0], [1, np.nan]], [[[33, 102, 172], [247, 247, 247]], [[178, 24, 43], [0, 200, 80]]]),
        ([[0, 1], [1, 0]], [[[0, 0, 0], [255, 255, 255]], [[255, 255, 255], [0, 0, 0]]]),
    ],
)
def test_thumbnail_colors(matrix, expected):
    png = encode_png(colorize_matrices(np.array(matrix, float)))
    assert np.rint(255 * imread(io.BytesIO(png))).tolist() == expected
