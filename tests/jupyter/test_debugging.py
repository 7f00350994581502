"""Breakpoints, pause conditions, stepping, the NaN report and sliders, without a browser."""

import html
import io
import random
import re
import sys
import textwrap

import ipywidgets
import numpy as np
import pytest
from widget_messages import send_action

from netbuilder import core, workspace
from netbuilder.control import build_cell
from netbuilder.jupyter import bind
from netbuilder.jupyter.inspection import Inspection
from netbuilder.jupyter.widget import Inspector
from netbuilder.layers import AdamOptimizer
from netbuilder.subscribe import check_numerics

TIMEOUT_SECONDS = 60
TRAINING = """
def double(v):
    return v * 2
w = np.ones(2)
for epoch in range(3):
    for step in range(4):
        a = double(w)
        b = double(a)
        loss = b.sum() + step
    w = w + 1
"""


class Debugger:
    """The inspector of a cell, driven by the messages that the browser sends."""

    def __init__(self, program, namespace, source="", assigned=()):
        self.inspection = Inspection(program, source, assigned)
        self.inspector = Inspector(self.inspection, namespace, on_start=lambda: None, is_open=False)
        self.widget = self.inspector.widget

    def send(self, action, value=None):
        send_action(self.widget, action, value)

    def advance(self, action, value=None):
        """Send an action, and wait until the run has paused or ended."""
        self.send(action, value)
        try:
            self.inspection.run.wait(TIMEOUT_SECONDS)
        except FloatingPointError:
            assert self.inspection.status == "failed"
        self.inspector.refresh()

    def toggle_line(self, text):
        self.widget.tab = "Code"
        locations = re.findall(r'data-action="toggle_line_breakpoint" data-value="([^"]*)"', self.widget.code)
        (location,) = (location for location in map(html.unescape, locations) if location.endswith(f": {text}"))
        self.send("toggle_line_breakpoint", location)

    def read_text(self, part):
        return html.unescape(re.sub(r"<[^>]*>", "", re.sub("</div>", "\n", getattr(self.widget, part))))

    def read_values(self, *names):
        return [np.asarray(self.inspection.values.get_value(name)).tolist() for name in names]

    def read_line(self):
        return int(re.search(r"Before .*?line (\d+)", self.read_text("message"))[1])

    def list_paused_lines(self, first_action, *next_action):
        lines = []
        self.advance(first_action)
        while self.inspection.status == "paused":
            lines.append(self.read_line())
            self.advance(*next_action)
        return lines


@pytest.fixture
def open_debugger(notebook):
    debuggers = []

    def open_program(source):
        """Build a cell that replaces the previous one, or open a net."""
        if isinstance(source, core.Net):
            debuggers.append(Debugger(source, notebook))
            return debuggers[-1]
        source = textwrap.dedent(source).lstrip("\n")
        cell = build_cell(source, notebook, "train", first_line=2)
        debugger = Debugger(cell.program, notebook, source, cell.assigned)
        if debuggers:
            debuggers[-1].inspection.close()
            debugger.inspection.debugging.copy_from(debuggers[-1].inspection.debugging)
        debuggers.append(debugger)
        return debugger

    yield open_program
    for debugger in debuggers:
        debugger.inspection.close()
        debugger.inspector.close()


# Breakpoints


def test_a_breakpoint_in_a_function_stops_at_each_call_site(open_debugger, backend):
    debugger = open_debugger(TRAINING)
    debugger.toggle_line("return v * 2")
    debugger.advance("run")
    assert "called from cell train, line 7: a = double(w)" in debugger.read_text("message")
    debugger.advance("resume")
    assert "called from cell train, line 8: b = double(a)" in debugger.read_text("message")
    assert "Next: a * 2" in debugger.read_text("message") and "train/" not in debugger.read_text("message")
    assert debugger.list_paused_lines("resume", "resume") == [3] * 22


def test_a_breakpoint_on_a_for_line_stops_before_each_iteration(open_debugger, backend):
    debugger = open_debugger(TRAINING)
    debugger.toggle_line("for epoch in range(3):")
    debugger.advance("run")
    for epoch in range(3):
        assert f"iteration {epoch} of 3" in debugger.read_text("status")
        assert debugger.read_text("message").split("\n")[1] == "Before cell train, line 5: for epoch in range(3):"
        assert debugger.read_values("w") == [[1 + epoch] * 2]
        debugger.advance("resume")


def generate_block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 2)):
        heads = ["for i in range(2):", "for k in (1, 2):", "if n % 3:", "while n % 4:"]
        if depth and rng.random() < 0.7:
            head = rng.choice(heads)
            body = generate_block(rng, 0 if head.startswith("while") else depth - 1)
            lines += [head, *(f"    {line}" for line in [*body, "n += 1"])]
        else:
            lines.append(rng.choice(["n = shift(n)", "n = shift(shift(n))", "n += 4", "x = x * 0.5 + n"]))
    return lines


def trace_lines(source):
    """Return the numbers of the lines that Python executes."""
    line_numbers = []

    def record_line(frame, event, _argument):
        if frame.f_code.co_filename != "<traced>":
            return None
        if event == "line":
            line_numbers.append(frame.f_lineno)
        return record_line

    previous_function = sys.gettrace()
    sys.settrace(record_line)
    try:
        exec(compile("\n" + source, "<traced>", "exec"), {"np": np})
    finally:
        sys.settrace(previous_function)
    return line_numbers


@pytest.mark.parametrize("seed", range(6))
def test_breakpoints_stop_as_often_as_python_executes_their_lines(open_debugger, seed):
    setup = ["def shift(v):", "    return v + 4", "x = np.ones(2)", "n = int(x.sum())"]
    lines = [*setup, *generate_block(random.Random(seed), 2)]
    source = "\n".join(lines)
    debugger = open_debugger(source)
    # The head of an unrolled loop has no operator that could stop after its last iteration.
    numbers = [
        number for number, text in enumerate(lines, 2) if not re.search(r"^def |= shift|for k|^[xn] = \w+[.(]", text)
    ]
    for number in numbers:
        debugger.send("toggle_line_breakpoint", f"cell train, line {number}: {lines[number - 2].strip()}")
    assert debugger.list_paused_lines("run", "resume") == [line for line in trace_lines(source) if line in numbers]


def test_a_breakpoint_on_a_line_that_built_a_net_stops_at_each_use(open_debugger):
    net = core.Net("deep")
    for _ in range(3):
        net.Scale("x", "x", scale=2.0)
        net.Relu("x", "x")
    workspace.FeedBlob("x", np.float32(1))
    debugger = open_debugger(net)
    debugger.toggle_line('net.Relu("x", "x")')
    for action, expected in (("run", 2), ("resume", 4), ("resume", 8)):
        debugger.advance(action)
        assert debugger.read_values("x") == [expected] and "Next: Relu(x)" in debugger.read_text("message")


def test_settings_follow_their_lines_to_an_edited_cell_and_can_be_removed(open_debugger):
    first = open_debugger(TRAINING + "unused = w * 3\n")
    first.toggle_line("w = w + 1")
    first.send("toggle_breakpoint", [op.title for op in first.inspection.operators].index("np.sum"))
    first.send("add_pause_condition", "epoch == 2")
    first.send("add_pause_condition", "unused > 0")
    first.send("toggle_numerics_check")

    second = open_debugger("scale = 2\n" + TRAINING)
    second.inspector.refresh()
    settings = "Break atline 12: w = w + 1×Break beforenp.sum(b)×Pause whenepoch == 2×"  # noqa: RUF001
    assert second.read_text("breakpoints") == settings + "Removed the condition `unused > 0`, which no longer applies."
    assert 'aria-pressed="true"' in second.widget.controls
    assert second.list_paused_lines("run", "resume") == [*[11] * 4, 12] * 2 + [8, *[11] * 4, 12]

    for action, value in re.findall(r'data-action="(\w+)" data-value="([^"]*)"', second.widget.breakpoints):
        second.send(action, html.unescape(value))
    assert second.list_paused_lines("run", "resume") == []


def test_a_breakpoint_survives_a_rebuild_for_a_changed_global(open_debugger, notebook):
    notebook["rate"] = 2
    debugger = open_debugger("x = np.ones(2) * rate\nx = x * rate\ny = x + 1\nz = y + 1")
    debugger.toggle_line("y = x + 1")
    notebook["rate"] = 3
    debugger.advance("run")
    assert debugger.read_line() == 4 and debugger.read_values("x") == [[9, 9]]


@pytest.mark.parametrize("is_rebuilt_elsewhere", [False, True])
def test_the_graph_and_the_code_follow_a_rebuild(open_debugger, notebook, is_rebuilt_elsewhere):
    notebook["activate"] = np.tanh
    debugger = open_debugger("x = np.ones(2)\nfor step in range(2):\n    x = activate(x)")
    debugger.send("toggle_watch", "x")
    for tab in ("Graph", "Code"):
        debugger.widget.tab = tab
    notebook["activate"] = np.square
    if is_rebuilt_elsewhere:
        workspace.RunPlan(debugger.inspection.program)
        debugger.inspector.refresh()
    assert "np.tanh" in debugger.widget.code and "np.tanh" in debugger.widget.graph
    debugger.advance("run")
    debugger.widget.tab = "Graph"
    assert all("np.square" in part and "np.tanh" not in part for part in (debugger.widget.code, debugger.widget.graph))
    assert debugger.inspection.watches.traces["x"].values[-1].tolist() == [1, 1] and "polyline" in debugger.widget.plots


def test_the_code_follows_an_operator_that_was_added_to_a_net(open_debugger):
    net = core.Net("grown")
    net.ConstantFill([], "x", shape=[2], value=-1.0)
    debugger = open_debugger(net)
    debugger.widget.tab = "Code"
    net.Abs("x", "y")
    debugger.advance("run")
    assert "y = Abs(x)" in debugger.read_text("code") and debugger.read_values("y") == [[1, 1]]


def test_a_global_array_is_shown_by_its_name(open_debugger, notebook):
    notebook["w"] = np.ones(2)
    debugger = open_debugger("v = w + w")
    debugger.advance("step")
    assert "Next: w + w" in debugger.read_text("message") and debugger.read_values("w") == [[1, 1]]
    for tab in ("Graph", "Blobs"):
        debugger.widget.tab = tab
    debugger.send("select_blob", "train/w")
    assert all(
        "w" in debugger.read_text(part) and "train/" not in debugger.read_text(part)
        for part in ("graph", "blobs", "blob_tools")
    )


def test_the_blob_table_has_only_the_users_variables(open_debugger, notebook):
    notebook.update(x=np.ones(1), log=io.StringIO())
    debugger = open_debugger("y = np.arange(5000) * x\nlog.write('a')")
    debugger.widget.tab = "Blobs"
    debugger.advance("run")
    assert re.findall(r"<code>(.*?)</code>", debugger.widget.blobs) == ["y", "x"]


def test_a_generator_is_not_among_the_results(open_debugger):
    debugger = open_debugger("rng = np.random.default_rng()\nx = rng.random(2)")
    debugger.advance("run")
    assert re.findall('data-blob="(.*?)"', debugger.widget.results) == ["x"]


def test_a_stop_at_a_breakpoint_is_not_attributed_to_it(open_debugger):
    debugger = open_debugger(TRAINING)
    debugger.toggle_line("w = w + 1")
    debugger.advance("run")
    debugger.advance("stop")
    assert debugger.inspection.status == "stopped" and debugger.read_text("message") == ""


# Stepping


def test_next_line_steps_over_calls(open_debugger, backend):
    debugger = open_debugger(TRAINING.replace("range(3)", "range(1)").replace("range(4)", "range(2)"))
    assert debugger.list_paused_lines("step", "step", "line") == [4, 5, 6, 7, 8, 9, 6, 7, 8, 9, 6, 10, 5]


def test_next_outer_pass_runs_the_inner_loop_and_pauses_once(open_debugger):
    debugger = open_debugger("n = 0\nfor epoch in range(4):\n    for step in range(200_000):\n        n += 1")
    debugger.send("add_pause_condition", "n == 7")
    debugger.advance("run")
    assert "iteration 0 of 4, inner iteration 7 of 200,000" in debugger.read_text("status")
    for epoch in (1, 2):
        debugger.advance("step", "outer")
        assert debugger.read_values("n") == [200_000 * epoch] and debugger.read_line() == 3
    debugger.inspection.run.resume()
    assert debugger.inspection.run.wait(TIMEOUT_SECONDS)


def test_a_step_is_not_lost_after_a_change_of_the_breakpoints(open_debugger):
    debugger = open_debugger("x = np.ones(2)\nx += 1\nx += 1\nx += 1\ny = x * 2")
    debugger.advance("step")
    for expected in (1, 2, 3):
        debugger.toggle_line("y = x * 2")
        debugger.advance("step", "operator")
        assert debugger.read_values("x") == [[expected] * 2]


# Pause conditions

COUNTING = """
params = [np.zeros(2)]
names = []
limit = 0.5
for step in range(20_000):
    params[0] += 1
    loss = 1 / (step + 1) * limit
"""


@pytest.mark.parametrize(
    ("expression", "expected_step"),
    [
        ("step > 15000", 15_001),
        ("x < 0.5 / threshold", 100),
        ("step > 5 and loss < 0.001", 500),
        ("step == 900 or not loss > 0.001", 499),
        ("300 < step < 400", 301),
        ("params[0].max() >= 77", 76),
    ],
)
def test_a_condition_may_name_any_variables(open_debugger, notebook, backend, expression, expected_step):
    notebook["threshold"] = 100
    debugger = open_debugger(COUNTING)
    debugger.send("select_blob", "loss")
    debugger.send("add_blob_condition", expression)
    debugger.advance("run")
    assert debugger.inspection.status == "paused" and debugger.read_values("step") == [expected_step]
    assert expression in debugger.read_text("message")
    if backend == "jit":  # the predicate is compiled with the loop
        explanation = str(workspace.explain(debugger.inspection.program))
        assert "in native code" in explanation and "WatchPredicate" not in explanation


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("stepp > 1", "'stepp', which is not a variable of the program. Did you mean 'step'"),
        ("threshold > 1", "would never be tested"),
        ("step > 1 and len(names) > 1", "cannot use 'names'"),
        ("step = 1", "is not a Python expression"),
        ("loss[3] > 1", "raises IndexError"),
        ("str(step)", "must give a truth value"),
    ],
)
def test_a_condition_that_cannot_fire_is_rejected(open_debugger, notebook, expression, message):
    notebook["threshold"] = 100
    debugger = open_debugger(COUNTING.replace("20_000", "2"))
    debugger.advance("run")
    debugger.send("add_pause_condition", expression)
    assert message in debugger.read_text("message") and not debugger.widget.breakpoints


def test_a_condition_that_raises_pauses_the_run(open_debugger, backend):
    debugger = open_debugger(COUNTING)
    debugger.send("add_pause_condition", "params[0][step] > 9")
    debugger.advance("run")
    assert debugger.read_values("step") == [2] and "raised IndexError" in debugger.read_text("message")


# The NaN report


@pytest.mark.parametrize("step_count", [10, 3000])
def test_check_nan_finds_the_cause_in_one_click(open_debugger, backend, step_count):
    debugger = open_debugger(f"""
        x = np.array([9e9, {3 * step_count - 3.5}])
        for epoch in range(4):
            for step in range({step_count}):
                y = np.log(x - (epoch * {step_count} + step)) * 2
    """)
    debugger.advance("run")
    debugger.advance("toggle_numerics_check")
    iterations = f"iteration 2 of 4, inner iteration {step_count - 3:,} of {step_count:,}"
    assert debugger.read_values("epoch", "step") == [2, step_count - 3]
    assert f"np.log(x - (… + step)) gave NaN in {iterations}" in debugger.read_text("message")
    assert debugger.read_text("status").endswith(iterations)
    error_text = str(debugger.inspection.error)
    assert f"iteration {step_count - 3:,} of its loop, in iteration 2 of the loop around that" in error_text
    assert "train/" not in error_text + debugger.read_text("message")

    label = html.unescape(re.search(r'data-action="select_blob" data-value="([^"]*)"', debugger.widget.message)[1])
    debugger.send("select_blob", label)
    assert debugger.read_values(label)[0][1] == -0.5 and "float64[2]" in debugger.widget.blob_detail


def test_check_nan_does_not_repeat_a_run_with_finite_results(open_debugger):
    debugger = open_debugger(TRAINING)
    debugger.advance("run")
    run = debugger.inspection.run
    debugger.advance("toggle_numerics_check")
    assert debugger.inspection.run is run


def test_an_operator_error_names_no_temporary(notebook):
    notebook.update(a=np.ones(2), n=0)
    with pytest.raises(ValueError, match=r"with input 0: float64\[2\], b: float64\[3\]"):
        notebook.run("from netbuilder.control import ops\nb = np.ones(3)\nc = ops.Add([a * 2, b])")


@pytest.mark.parametrize(
    ("statement", "title"),
    [("y = w[i]", "indexing"), ("y = w.reshape(i, 2)", "reshape")],
)
def test_an_operator_error_has_the_users_terms(notebook, statement, title):
    notebook["w"] = np.ones(3)
    with pytest.raises((IndexError, ValueError), match=rf"(?s)^{title} failed.*with w: float64\[3\], i: int"):
        notebook.run(f"for i in range(9):\n    {statement}", "train", watched=["i"])


def test_a_numerics_error_has_the_users_names(notebook):
    notebook["w"] = np.zeros(3)
    check_numerics(notebook.build("y = np.log(w)", "train"))
    with pytest.raises(FloatingPointError, match=r"with w: float64\[3\]"):
        workspace.RunPlan(notebook.program)


# Times


def test_a_line_has_the_time_of_its_calls_and_a_mark_if_it_calls_python(open_debugger):
    debugger = open_debugger("import time\ndef nap():\n    time.sleep(0.05)\nx = np.ones(2) + 1\nnap()\nx = x * 2")
    debugger.widget.tab = "Code"
    debugger.advance("run")
    times = {location.partition(": ")[2]: item[0] for location, item in debugger.widget.marks["line_times"].items()}
    assert times["nap()"] == times["time.sleep(0.05)"] >= 0.05 and times["x = x * 2"] > 0
    assert re.findall(r">host</span><code>\s*([^<]*)", debugger.widget.code)[-2:] == ["time.sleep(0.05)", "nap()"]


def test_each_line_of_a_loop_has_a_time(open_debugger, backend):
    debugger = open_debugger("x = np.ones(4)\nfor step in range(500):\n    y = x * 2\n    x = y / 2")
    debugger.widget.tab = "Code"
    debugger.advance("run")
    times = {location.partition(": ")[2]: item[0] for location, item in debugger.widget.marks["line_times"].items()}
    assert {"y = x * 2", "x = y / 2"} <= times.keys() and 0 < sum(times.values()) < debugger.inspection.run.seconds


def test_the_profile_names_no_generated_operator(open_debugger):
    debugger = open_debugger("x = np.ones(2)\nfor step in range(3):\n    x = x * 2")
    debugger.send("toggle_watch", "x")
    debugger.widget.tab = "Profile"
    debugger.advance("run")
    titles = set(re.findall(r"<code>(.*?)</code>", debugger.widget.profile))
    assert {"mul", "loop", "inspection"} <= titles and not any(re.match("Py|Watch|Count", title) for title in titles)


# Sliders


def test_only_a_blob_that_the_loop_reads_has_a_slider(open_debugger):
    debugger = open_debugger("rate, count = 0.5, 10**15\nfor step in range(count):\n    loss = rate * step")
    debugger.send("run")
    while debugger.inspection.values.get_value("loss") is None:
        assert not debugger.inspection.run.wait(0.01)
    for name in ("count", "step", "loss", "rate"):
        debugger.send("select_blob", name)
        assert ("range" in debugger.widget.slider) == (name == "rate")
    debugger.send("set_scalar", 10.0)
    debugger.advance("stop")
    assert 'value="1.0"' in debugger.widget.slider and "disabled" in debugger.widget.slider  # its scale is logarithmic


@pytest.mark.parametrize("is_created_earlier", [False, True])
def test_a_rate_has_a_slider_only_if_the_optimizer_follows_it(open_debugger, notebook, is_created_earlier):
    notebook["AdamOptimizer"] = AdamOptimizer
    creation = "lr = 1e-300\noptimizer = AdamOptimizer(lr)\n"
    if is_created_earlier:
        notebook.run(creation, "setup")
    loop = "w = np.ones(2)\nwhile w[0] > 0.5:\n    loss = (w * w).sum()\n    optimizer.step(loss, [w])"
    debugger = open_debugger(loop if is_created_earlier else creation + loop)
    debugger.send("run")
    while debugger.inspection.values.get_value("loss") is None:
        assert not debugger.inspection.run.wait(0.01)
    debugger.send("select_blob", "lr")
    assert ("range" in debugger.widget.slider) != is_created_earlier
    if not is_created_earlier:
        debugger.advance("set_scalar", 0.01)
        assert debugger.inspection.status == "done" and 0.48 < notebook["w"][0] <= 0.5


def test_a_bound_control_shows_the_value_at_the_end_of_the_run(open_debugger, notebook):
    notebook.run("rate = 1.0", "setup")
    slider, narrow_slider = (bind("rate", ipywidgets.FloatSlider(min=low, step=0.001)) for low in (0, 0.5))
    open_debugger("for step in range(3):\n    rate *= 0.5").advance("run")
    assert (slider.value, narrow_slider.value, notebook["rate"]) == (0.125, 0.5, 0.125)
