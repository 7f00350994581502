"""The charts of watched blobs, without a browser."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from netbuilder import workspace
from netbuilder.jupyter.axes import Axis
from netbuilder.jupyter.line_charts import LineChart
from netbuilder.subscribe import Curve, Series, watch


def make_curve(values, iterations=None):
    indices = np.arange(len(values))
    return Curve([Series(np.array(values, float), indices, indices if iterations is None else np.array(iterations))])


def parse_chart(curve, previous_curve=None, is_logarithmic=False):
    chart = LineChart("x", curve, previous_curve or Curve())
    return ElementTree.fromstring(chart.render_svg(is_logarithmic, is_interactive=True))


def list_labels(svg, axis):
    return [element.text for element in svg.findall(f"*[@class='{axis}-label']")]


def list_points(svg):
    return json.loads(svg.get("data-plot"))["lines"][0]["points"]


def test_a_long_run_is_plotted_whole_with_its_spike_and_its_first_nan(notebook):
    program = notebook.build(
        "for i in range(2_000_000):\n    x = np.sqrt(np.float64(1_500_001 - i)) + (i == 123_457) * 1e4"
    )
    trace = watch("x")
    workspace.RunPlan(program)
    svg = parse_chart(trace.read_curve())
    points = list_points(svg)
    assert list_labels(svg, "x") == ["0", "1,999,999"] and len(points) < 600
    assert list_labels(svg, "y") == ["0", "5.59e+03", "1.12e+04"]
    assert min(points, key=lambda point: point[1] if point[2] != "nan" else np.inf)[4] == 123_457
    assert next(point for point in points if point[2] == "nan")[4] == 1_500_002


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (Axis(-1.23e-5, 1.23e-5), ["-1.23e-05", "0", "1.23e-05"]),
        (Axis(1.0000001, 1.0000003), ["1.0000001", "1.0000002", "1.0000003"]),
        (Axis(1000, 1001), ["1000", "1000.5", "1001"]),
        (Axis(1e-4, 1, True), ["0.0001", "0.01", "1"]),
        (Axis(-1.7e308, 1.7e308), ["-1.7e+308", "0", "1.7e+308"]),
        (Axis(2.5, 2.5), ["2.5"]),
    ],
)
def test_tick_labels(axis, expected):
    assert [label for _, label in axis.list_ticks()] == expected


def test_labels_are_distinct_and_fit_in_the_margin():
    generator = np.random.default_rng(0)
    for _ in range(100):
        first = generator.normal() * 10.0 ** generator.integers(-300, 300)
        second = first * (1 + 10.0 ** generator.integers(-15, 3))
        svg = parse_chart(make_curve([first, second]), is_logarithmic=first > 0 and generator.random() < 0.5)
        labels = list_labels(svg, "y")
        assert len(set(labels)) == len(labels) > 1
        assert float(svg.find("*[@class='y-label']").get("x")) >= 6 * max(map(len, labels))


def test_the_axes_cover_the_previous_curve():
    svg = parse_chart(make_curve([1, 2]), make_curve([3, 4, 5]))
    assert (list_labels(svg, "x"), list_labels(svg, "y")) == (["0", "2"], ["1", "3", "5"])
    assert len(svg.findall("*[@class='previous']")) == 1


def test_consecutive_loops_are_plotted_by_index():
    svg = parse_chart(make_curve([1, 2, 3, 4], iterations=[0, 1, 0, 1]))
    assert list_labels(svg, "x") == ["0", "3"] and ">index<" in ElementTree.tostring(svg, "unicode")


@pytest.mark.parametrize(
    ("values", "allows", "prefers"),
    [
        ([1, 1000], True, True),
        ([1, 2], True, False),
        ([0, 1, 2], True, False),
        ([-1, 5], False, False),
        ([np.nan], False, False),
    ],
)
def test_log_scale_is_offered_only_where_it_applies(values, allows, prefers):
    chart = LineChart("x", make_curve(values), Curve())
    assert (chart.allows_log_scale, chart.prefers_log_scale) == (allows, prefers)
    assert [point[2] for point in list_points(parse_chart(make_curve(values), None, allows))] == list(map(str, values))


def test_a_marked_iteration_is_a_vertical_line():
    chart = LineChart("x", make_curve([1, 2, 3]), Curve())
    svg = ElementTree.fromstring(chart.render_svg(False, False, marked_iteration=1))
    assert svg.find("*[@class='marker']").get("d") == "M186 22V122"
