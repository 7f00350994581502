"""Breakpoints, steps and time travel, in a real JupyterLab and Chromium."""

import pytest
from lab import click_button, expect, locate_result

pytestmark = pytest.mark.xdist_group("browser")
TRAINING = """%%netbuilder train
def shrink(v):
    return v * 0.5
w = np.full(2, 4096.0)
for epoch in range(3):
    for step in range(2):
        a = shrink(w)
        w = shrink(a)
    margin = np.log(w - 2)"""
DESCENT = """%%netbuilder descent --background
rate, total = 1e-9, 0.0
for step in range(10**15):
    total += rate
    wave = np.sin(np.arange(12.0) * total).reshape(3, 4)
    height = wave.sum()"""
DIVERGENCE = """%%netbuilder descent --watch loss
for step in range(200):
    doubled = 2 * step
    loss = np.sqrt(np.float64(150 - step))
    if step == 10:
        print("tenth step")"""


def toggle_line(cell, text):
    cell.locator(".line[data-location]", has_text=text).get_by_label("Breakpoint").click()


def test_each_kind_of_breakpoint(create_notebook):
    notebook = create_notebook(TRAINING)
    cell = notebook.run_cell(1)
    message = cell.locator("[data-part=message]")
    settings = cell.locator(".setting code")

    # In a function, at each call site, and again after the cell is run again.
    click_button(cell, "Code")
    expect(cell.locator(".line", has_text="a = shrink(w)").locator(".line-time")).not_to_have_attribute("data-time", "")
    toggle_line(cell, "return v * 0.5")
    expect(settings).to_have_text(["line 3: return v * 0.5"])
    notebook.run_cell(1, wait=False)
    expect(message).to_contain_text("called from cell train, line 7: a = shrink(w)")
    click_button(cell, "Resume")
    expect(message).to_contain_text("called from cell train, line 8: w = shrink(a)")
    cell.get_by_label("Remove line 3").click()
    expect(settings).to_have_count(0)

    # On a `for` line, followed by steps.
    click_button(cell, "Code")
    toggle_line(cell, "for step in")
    expect(settings).to_have_count(1)
    click_button(cell, "Resume")
    expect(message).to_contain_text("Before cell train, line 6")
    expect(cell.locator("header")).to_contain_text("iteration 0 of 3, inner iteration 1 of 2")
    toggle_line(cell, "for step in")
    expect(settings).to_have_count(0)
    click_button(cell, "Next line")
    expect(message).to_contain_text("Before cell train, line 7")
    click_button(cell, "Next outer pass")
    expect(message).to_contain_text("Before cell train, line 5")
    expect(locate_result(cell, "w")).to_have_text("[256, 256]")

    # A condition on two variables.
    cell.get_by_label("Pause condition").fill("epoch == 1 and a.max() == 32")
    cell.get_by_label("Pause condition").press("Enter")
    expect(settings).to_have_count(1)
    click_button(cell, "Resume")
    expect(message).to_contain_text("the condition `epoch == 1 and a.max() == 32` is true")
    expect(locate_result(cell, "step")).to_have_text("1")
    cell.get_by_label("Remove epoch").click()
    expect(settings).to_have_count(0)

    # Before one operator.
    cell.get_by_label("Program").locator(".line", has_text="np.log").get_by_label("Breakpoint").click()
    expect(settings).to_have_text(["np.log(w - 2)"])
    click_button(cell, "Resume")
    expect(message).to_contain_text("Next: np.log(w - 2)")
    cell.get_by_label("Remove np.log").click()
    expect(settings).to_have_count(0)
    click_button(cell, "Resume")
    expect(cell.locator(".state")).to_have_text("done")
    notebook.wait_for_cell(1)

    # At the first NaN.
    click_button(cell, "Check NaN")
    expect(message).to_contain_text("np.log(w - 2) gave NaN in iteration 2 of 3")
    expect(cell.locator("header")).to_contain_text("iteration 2 of 3")
    expect(cell.locator(".line.failed").first).to_contain_text("margin = np.log(w - 2)")
    click_button(cell, "Graph")
    expect(cell.locator(".node.failed")).to_contain_text("np.log")
    message.get_by_role("button", name="w - 2").click()
    expect(cell.locator("[data-part=blob_detail]")).to_contain_text("-1")


def test_controls_of_a_background_run(create_notebook):
    cell = create_notebook(DESCENT).run_cell(1)
    state = cell.locator(".state")
    plot = cell.locator("[data-part=plots] polyline")
    click_button(cell, "Graph")
    cell.locator(".node", has_text="height").click()
    expect(cell.locator(".selection")).to_contain_text("line 6: height = wave.sum()")
    click_button(cell, "Watch")
    last_step = cell.locator("[data-part=plots] .x-label").last
    expect(plot).to_be_attached()
    expect(last_step).not_to_have_text(last_step.text_content())
    click_button(cell, "Code")
    expect(cell.locator(".line.selected")).to_have_text(
        ["6    height = wave.sum()", "height = PyFunction(wave, function='np.sum', call='[[\"_\"], {}]')"]
    )

    click_button(cell, "Pause")
    expect(state).to_have_text("paused")
    cell.locator(".line", has_text="total += rate").get_by_label("Breakpoint").click()
    expect(cell.locator(".line.breakpoint")).to_have_count(2)
    click_button(cell, "Resume")
    expect(cell.locator(".pause-message")).to_contain_text("it came to a breakpoint")
    cell.get_by_label("Remove line 4").click()
    click_button(cell, "Step")
    expect(cell.locator(".line.current").first).to_contain_text("wave =")
    click_button(cell, "Next pass")
    expect(cell.locator(".line.current").first).to_contain_text("for step")
    step = int(locate_result(cell, "step").inner_text())

    locate_result(cell, "rate").click()
    cell.locator("input[type=range]").press("End")
    expect(locate_result(cell, "rate")).to_have_text("1e-07")
    cell.locator("[data-part=blobs] tr[data-blob=step]").click()
    expect(cell.locator("[data-part=blob_tools] h4")).to_have_text("step")
    cell.get_by_label("Pause when").fill(f"step == {step + 300_000}")
    cell.get_by_label("Pause when").press("Enter")
    click_button(cell, "Resume")
    expect(locate_result(cell, "step")).to_have_text(str(step + 300_000))
    expect(state).to_have_text("paused")
    assert float(locate_result(cell, "total").inner_text()) > 0.029
    cell.locator("[data-part=blobs] tr[data-blob=wave]").click()
    expect(cell.locator(".thumbnail")).to_be_visible()
    click_button(cell, "Watch")
    expect(cell.locator("[data-part=blob_tools]")).to_contain_text("watch('wave', within=descent, summary=True)")
    click_button(cell, "Profile")
    expect(cell.locator("[data-part=profile]")).to_contain_text("fused")
    click_button(cell, "Stop")
    expect(state).to_have_text("stopped")


def test_a_click_on_the_curve_shows_the_variables_at_that_iteration(create_notebook):
    notebook = create_notebook(DIVERGENCE, "print(step, doubled)")
    cell = notebook.run_cell(1)
    bar = cell.locator(".time-travel")
    expect(bar).to_contain_text("Click a curve")

    cell.locator("[data-part=plots] svg").first.click()
    expect(bar).to_contain_text("matches the curve")
    iteration = int(bar.get_by_label("Iteration", exact=True).input_value())
    assert 0 < iteration < 199
    expect(locate_result(cell, "doubled")).to_have_text(str(2 * iteration))

    click_button(cell, "First NaN")
    expect(locate_result(cell, "step")).to_have_text("151")
    expect(locate_result(cell, "loss")).to_have_text("nan")
    bar.get_by_label("Previous iteration").click()
    expect(locate_result(cell, "step")).to_have_text("150")
    bar.get_by_label("Iteration", exact=True).fill("50")
    bar.get_by_label("Iteration", exact=True).press("Enter")
    expect(locate_result(cell, "loss")).to_have_text("10")
    expect(notebook.run_cell(2)).to_contain_text("199 398")

    click_button(cell, "Back to the present")
    expect(locate_result(cell, "step")).to_have_text("199")
    expect(cell.locator(".jp-OutputArea").get_by_text("tenth step").filter(visible=True)).to_have_count(1)
