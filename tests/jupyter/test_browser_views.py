"""Plots, the graph, the slices of an array, tasks and contexts, in a real JupyterLab."""

import pytest
from lab import click_button, expect

pytestmark = pytest.mark.xdist_group("browser")
DECAY = """%%netbuilder decay --watch loss
for step in range(1000):
    loss = np.exp(-step / 100) * scale
images = np.arange(2 * 40 * 12 * 9).reshape(2, 40, 12, 9)"""
DEEP_NET = """from netbuilder import core
net, blob = core.Net("deep"), "x"
for n in range(66):
    blob = net.Relu(blob, f"a_long_name_of_a_scope_of_the_net/block{n // 22}/out{n}")
net"""


def wait_until_inside(locator, container):
    """Wait until the center of `locator` is within the bounds of `container`."""
    is_inside = """([element, container]) => {
        const inner = element.getBoundingClientRect(), outer = container.getBoundingClientRect();
        const x = inner.x + inner.width / 2, y = inner.y + inner.height / 2;
        return x > outer.left && x < outer.right && y > outer.top && y < outer.bottom;
    }"""
    locator.page.wait_for_function(is_inside, arg=[locator.element_handle(), container.element_handle()])


def test_plot_options_and_slices(create_notebook):
    notebook = create_notebook("scale = 1.0", DECAY, "scale = 2.0")
    for index in (1, 2, 3):
        notebook.run_cell(index)
    cell = notebook.run_cell(2)
    chart = cell.locator(".plot .chart")
    expect(chart.locator(".previous")).to_have_count(1)
    chart.hover(position={"x": 20, "y": 0})
    expect(cell.locator(".plot-value")).to_have_text("2 at iteration 0")
    chart.click(position={"x": 200, "y": 120})  # nearer to the previous run's curve, which cannot be replayed
    expect(cell.locator(".time-travel")).to_contain_text("matches the curve")
    click_button(cell, "Previous")
    expect(chart.locator(".previous")).to_have_count(0)
    expect(chart.locator(".y-label")).to_have_text(["9.17e-05", "0.0135", "2"])
    click_button(cell, "Log")
    expect(chart.locator(".y-label")).to_have_text(["9.17e-05", "1", "2"])

    cell.locator("[data-part=results] tr[data-blob=images]").click()
    first_element = cell.locator(".elements td").first
    cell.get_by_label("Next on axis 0").click()
    expect(first_element).to_have_text("4320")
    cell.get_by_title("Index 3 of axis 1").click()
    expect(first_element).to_have_text("4644")
    cell.get_by_label("Index of axis 3").fill("5")
    cell.get_by_label("Index of axis 3").press("Enter")
    expect(first_element).to_have_text("4649")
    wait_until_inside(cell.locator("[data-part=blobs] th").last, cell.locator("[data-part=blobs]"))


def test_the_view_follows_a_search_and_survives_folding(create_notebook):
    cell = create_notebook(DEEP_NET).run_cell(1)
    canvas = cell.locator(".canvas")
    search_input = cell.get_by_label("Find")
    search_input.fill("out64")
    for key, status, blob in [
        ("Enter", "1 of 2", "out64"),
        ("Enter", "2 of 2", "out65"),
        ("Shift+Enter", "1 of 2", "out64"),
    ]:
        search_input.press(key)
        expect(cell.locator("[data-part=search_status]")).to_contain_text(status)
        expect(cell.locator(".selection section").last).to_contain_text(blob)
        wait_until_inside(cell.locator(".node.selected"), canvas)
    click_button(cell, "Fold all")
    expect(cell.locator(".node")).to_have_count(1)
    wait_until_inside(cell.locator(".node"), canvas)


def test_a_net_folds_and_is_searched_by_keyboard(create_notebook):
    notebook = create_notebook(
        "from netbuilder import core\nnet, blob = core.Net('deep'), '<img src=x onerror=fail()>'\n"
        "for n in range(120):\n    blob = net.Relu(blob, f'block{n // 40}/out{n}')\nnet"
    )
    cell = notebook.run_cell(1)
    nodes = cell.locator(".node")
    expect(nodes.first).to_be_visible()
    click_button(cell, "Fold all")
    expect(nodes).to_have_count(3)
    nodes.first.press("Space")
    expect(cell.locator(".cluster")).to_have_count(1)
    cell.get_by_label("Find").fill("onerror")
    cell.get_by_label("Find").press("Enter")
    expect(cell.locator(".node.selected")).to_contain_text("block0/out0")
    expect(cell.locator(".node.input")).to_contain_text("<img src=x")
    with notebook.page.expect_download() as download:
        click_button(cell, "Save SVG")
    assert "block0/out0" in download.value.path().read_text()
    cell.get_by_role("tab", name="Graph").press("ArrowRight")
    notebook.page.keyboard.press("Enter")
    expect(cell.locator(".line").last).to_contain_text("block2/out119 = Relu(block2/out118)")


def test_tasks_and_contexts(create_notebook):
    notebook = create_notebook(
        """from netbuilder.control import Task, TaskGroup, ops
with TaskGroup() as group:
    with Task(name="fast"):
        with ops.local_init():
            queue = ops.CreateBlobsQueue([], "rows", capacity=3)
        with ops.loop(100):
            ops.EnqueueBlobs([queue, ops.Const(1)], [])
    with Task(name="slow"), ops.loop(100):
        ops.Sleep([], [], seconds=100)
        ops.DequeueBlobs(queue)
group""",
        """from netbuilder.layers import LayerModelHelper, Tags
from netbuilder.schema import Struct
model = LayerModelHelper("m", Struct(("x", (np.float32, (2,)))), Struct())
model.output_schema = model.FC(model.input_feature_schema.x, 1)
with Tags(Tags.EXCLUDE_FROM_PREDICTION):
    model.loss = model.AveragedLoss(model.output_schema)
model""",
    )
    cell = notebook.run_cell(1)
    click_button(cell, "Run")
    click_button(cell, "Tasks")
    expect(cell.locator("tr", has_text="waits to write to the full queue 'rows'")).to_contain_text("local/slow")
    expect(cell.locator("[data-part=tasks]")).to_contain_text("3 of 3")
    click_button(cell, "Stop")
    row = notebook.run_cell(2).locator("[data-panel=Contexts] tr").last
    expect(row.locator("td")).to_have_text([*["AveragedLoss"] * 3, "—", "exclude_from_prediction"])
