"""The life cycle of an output in a real JupyterLab: during its cell, after other cells, and without its kernel."""

import nbformat
import pytest
from lab import click_button, expect, locate_result

pytestmark = pytest.mark.xdist_group("browser")


def test_a_foreground_cell_takes_clicks_and_run_all_keeps_its_order(create_notebook):
    notebook = create_notebook(
        "%%netbuilder\nrate, height = 0.0, 0.0\nwhile height < 1:\n    height += rate",
        "import time\nprint('height', round(height))",
        "%%netbuilder\nn = np.zeros(2)\nwhile True:\n    n += 1\n    time.sleep(0.001)",
        "print('after', n[0] > 0)",
    )
    notebook.execute_command("notebook:run-all-below")
    first, second, third, fourth = map(notebook.locate_cell, range(1, 5))
    click_button(first, "Pause")
    expect(first).to_contain_text("Other cells wait")
    for tab, content in (("Code", ".line.current"), ("Graph", ".node"), ("Profile", "[data-part=profile] table")):
        click_button(first, tab)
        expect(first.locator(content).first).to_be_visible()
    locate_result(first, "rate").click()
    first.locator("[data-panel=Blobs] input[type=range]").press("End")
    expect(locate_result(first, "rate")).to_have_text("1")
    expect(second.locator(".jp-InputPrompt")).to_contain_text("*")
    click_button(first, "Resume")
    expect(second.locator(".jp-OutputArea")).to_contain_text("height 1")

    click_button(third, "Pause")  # its loop has a host call, which the cell serves
    expect(third.locator(".state")).to_have_text("paused")
    click_button(third, "Stop")
    expect(fourth.locator(".jp-OutputArea")).to_contain_text("after True")


def test_a_bound_slider_moves_repeatedly_during_a_cell(create_notebook):
    notebook = create_notebook(
        "%%netbuilder\nlevel = 0.0",
        "import ipywidgets\nfrom netbuilder.jupyter import bind\nbind('level', ipywidgets.FloatSlider(step=1))",
        "%%netbuilder\nseen = 0.0\nwhile level < 3:\n    seen = np.maximum(seen, level)",
    )
    notebook.run_cell(1)
    handle = notebook.run_cell(2).locator(".noUi-handle")
    cell = notebook.run_cell(3, wait=False)
    for level in range(3):
        expect(locate_result(cell, "seen")).to_have_text(str(level))
        handle.press("ArrowRight")
    notebook.wait_for_cell(3)
    expect(cell.locator(".state")).to_have_text("done")


def test_outputs_are_records_of_their_own_runs_also_after_a_restart(create_notebook):
    notebook = create_notebook(
        "%%netbuilder\nw = np.ones(2)\nloss = w.sum()\nprint('first', loss)",
        "%%netbuilder\nw *= 5\nloss = w.sum()",
        "%%netbuilder --background\ntotal = 0\nfor i in range(101):\n    total += i",
    )
    first, second, third = map(notebook.run_cell, range(1, 4))
    click_button(first, "Blobs")
    expect(first.locator("[data-part=blobs] tr[data-blob=loss]")).to_contain_text("2")
    expect(locate_result(first, "w")).to_have_text("[1, 1]")
    expect(locate_result(second, "w")).to_have_text("[5, 5]")
    expect(locate_result(third, "total")).to_have_text("5050")
    click_button(first, "Run")
    expect(first.locator(".jp-OutputArea")).to_contain_text("first 2.0\nfirst 2.0")
    expect(locate_result(second, "loss")).to_have_text("10")

    click_button(second, "Code")
    notebook.page.keyboard.press("b")  # outside the inspector, this inserts a cell
    with notebook.page.expect_response(lambda response: response.request.method == "PUT" and ".ipynb" in response.url):
        notebook.page.keyboard.press("Control+s")
    assert [len(cell.outputs) for cell in nbformat.read(notebook.path, 4).cells] == [0, 2, 1, 1]
    html = notebook.export_html()
    assert all(f">{title}</summary>" in html for title in ("Graph", "Code", "Blobs", "Profile"))
    assert "data:image/svg+xml" in html

    notebook.restart_kernel()
    expect(notebook.page.locator(".netbuilder")).to_have_count(0)
    notebook.reload()
    for cell, text in ((first, "[1, 1]"), (second, "[5, 5]"), (third, "5050")):
        expect(cell.locator(".jp-OutputArea").get_by_text(text).first).to_be_visible()
    assert "Error displaying widget" not in notebook.page.content()


def test_an_interrupt_pauses_an_endless_loop(create_notebook):
    notebook = create_notebook("%%netbuilder\nn = 0\nwhile True:\n    n += 1", "%%netbuilder\nm = n + 1")
    cell = notebook.run_cell(1, wait=False)
    expect(cell.locator(".netbuilder")).to_contain_text("native code")
    notebook.execute_command("notebook:interrupt-kernel")
    expect(cell.locator(".state")).to_have_text("paused")
    expect(cell).to_contain_text("KeyboardInterrupt")
    count = locate_result(cell, "n").inner_text()
    click_button(cell, "Resume")
    expect(locate_result(cell, "n")).not_to_have_text(count)
    click_button(cell, "Pause")
    expect(cell.locator(".state")).to_have_text("paused")
    expect(notebook.run_cell(2).locator(".state")).to_have_text("done")
    expect(cell.locator(".state")).to_have_text("paused")


def test_output_that_is_updated_and_cleared_while_it_loads_raises_no_page_error(create_notebook):
    notebook = create_notebook(
        """import threading
from IPython.display import clear_output

for _ in range(10):
    get_ipython().run_cell_magic("netbuilder", "again --background", "x = 1")
    for thread in threading.enumerate():
        if thread.name == "netbuilder inspector":
            thread.join()  # its last action is to update the output
    clear_output()""",
        "%%netbuilder\ny = 2",
    )
    # The page is busy, as on a loaded machine, so it gets the kernel's messages before any widget has loaded.
    notebook.run_cell(1, wait=False)
    notebook.page.evaluate("() => { for (const end = Date.now() + 1500; Date.now() < end; ); }")
    expect(notebook.run_cell(2).locator(".state")).to_have_text("done")
    assert notebook.errors == []
