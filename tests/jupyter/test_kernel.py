"""Cells in a real kernel, which awaits their runs. The tests send the messages that JupyterLab would."""

import dataclasses
import re
import time

import pytest
from jupyter_client.manager import start_new_kernel

pytestmark = pytest.mark.xdist_group("kernel")
TIMEOUT_SECONDS = 60
SETUP = "%load_ext netbuilder\nimport time\nimport numpy as np\nfrom netbuilder.subscribe import watch"
ENDLESS_LOOP = "x = np.zeros(2)\nwhile True:\n    x += 1"


@dataclasses.dataclass
class Request:
    """The effects of one request so far."""

    text: str = ""  # printed, or the value of the last line
    error: dict | None = None
    display: dict | None = None
    comm_id: str | None = None
    is_finished: bool = False


class Client:
    def __init__(self, manager, channels):
        self.manager = manager
        self._channels = channels
        self._requests = {}
        self._display_owners = {}

    def submit(self, code, is_interactive=True):
        content = {"code": code, "silent": False, "allow_stdin": is_interactive, "stop_on_error": False}
        return self._send("execute_request", content, {"cellId": str(len(self._requests)), "deletedCells": []})

    def execute(self, code, is_interactive=True):
        request = self.submit(code, is_interactive)
        self.wait_until(lambda: request.is_finished)
        return request

    def send_action(self, request, action, value=None):
        data = {"method": "custom", "content": {"action": action, "value": value}}
        self._send("comm_msg", {"comm_id": request.comm_id, "data": data}, {})

    def wait_for_status(self, request, status):
        self.wait_until(lambda: request.display and f": {status}," in request.display["text/plain"])

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS  # a live run sends messages without end
        while not condition():
            assert time.monotonic() < deadline
            self._receive(self._channels.get_iopub_msg(timeout=TIMEOUT_SECONDS))

    def _send(self, message_type, content, metadata):
        message = self._channels.session.msg(message_type, content, metadata=metadata)
        self._channels.shell_channel.send(message)
        return self._requests.setdefault(message["msg_id"], Request())

    def _receive(self, message):
        request = self._requests.get(message["parent_header"].get("msg_id"), Request())
        content = message["content"]
        match message["msg_type"]:
            case "stream":
                request.text += content["text"]
            case "execute_result":
                request.text += content["data"]["text/plain"]
            case "error":
                request.error = content
            case "display_data" | "update_display_data":
                owner = self._display_owners.setdefault(content["transient"]["display_id"], request)
                owner.display = request.display = content["data"]
            case "comm_open":
                request.comm_id = content["comm_id"]
            case "status":
                request.is_finished = content["execution_state"] == "idle"


@pytest.fixture(scope="module")
def shared_client():
    manager, channels = start_new_kernel()
    client = Client(manager, channels)
    client.execute(SETUP)
    yield client
    channels.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def client(shared_client):
    yield shared_client
    shared_client.execute("%netbuilder reset")


def test_a_cell_has_the_result_and_the_context_of_an_ordinary_one(client):
    assert client.execute("%%netbuilder\nnp.set_printoptions(precision=2)\nnp.ones(1) / 3").text == "array([0.33])"
    assert client.execute("options = np.get_printoptions()\nnp.set_printoptions(8)\noptions['precision']").text == "2"


@pytest.mark.parametrize("prefix", ["%%time\n", "%%capture\n"])
def test_a_cell_runs_inside_another_magic(client, prefix):
    assert client.execute(f"{prefix}%%netbuilder\ny = {len(prefix)} * 2").error is None
    assert client.execute("y").text == str(len(prefix) * 2)


@pytest.mark.parametrize(
    ("line", "error_name"),
    [
        ("open('/missing/file')", "FileNotFoundError"),
        ("x = x @ np.ones(5)", "ValueError"),
        ("next(iter(time.tzname[:0]))", "StopIteration"),
    ],
)
def test_an_error_names_the_users_line(client, line, error_name):
    error = client.execute(f"%%netbuilder\nx = np.ones(2)\n{line}").error
    assert error["ename"] == error_name and line in re.sub(r"\x1b\[[0-9;]*m", "", "".join(error["traceback"]))


def test_an_interrupt_pauses_a_loop_and_stops_a_host_call(client):
    for source, state in ((ENDLESS_LOOP, "paused, as cell_run"), ("y = 1\ntime.sleep(1000)", "stopped")):
        request = client.submit(f"%%netbuilder\n{source}")
        client.wait_for_status(request, "running")
        client.manager.interrupt_kernel()
        client.wait_until(lambda request=request: request.is_finished)
        assert (request.error["ename"], request.error["evalue"]) == ("KeyboardInterrupt", f"the run is {state}")
    assert client.execute("cell_run.status").text == "'paused'"


def test_a_pause_from_the_inspector_keeps_the_next_cell_waiting(client):
    request = client.submit(f"%%netbuilder\n{ENDLESS_LOOP}\n    time.sleep(0.001)")
    next_request = client.submit("print(type(x).__name__)")
    client.wait_for_status(request, "running")
    for action, status in (("pause", "paused"), ("resume", "running"), ("stop", "stopped")):
        assert not request.is_finished
        client.send_action(request, action)
        client.wait_for_status(request, status)
    client.wait_until(lambda: next_request.is_finished)
    assert request.error is None and next_request.text == "ndarray\n"


def test_a_pause_from_the_program_ends_the_cell(client):
    client.execute(f"%%netbuilder spin\nwatch('x', pause=lambda x: x[0] == 3)\n{ENDLESS_LOOP}")
    assert client.execute("spin_run.status, x.tolist()").text == "('paused', [3.0, 3.0])"


def test_prints_go_to_the_output_of_their_run(client):
    request = client.execute(
        """from netbuilder import core
nets = [core.Net(name) for name in "ab"]
for net in nets:
    net.Print(net.Const(1, net.Name()), [])
core.execution_step("both", nets, concurrent_substeps=True)"""
    )
    client.execute("import threading\nevent = threading.Event()")
    background = client.execute("%%netbuilder --background\nevent.wait()\nprint('end')")
    other = client.execute("event.set()\nis_done = cell_run.wait()")
    client.send_action(request, "run")
    client.wait_until(lambda: request.text.count("\n") == 2 and background.text == "end\n")
    client.wait_for_status(request, "done")
    assert other.text == ""


def test_without_a_widget_a_later_cell_publishes_the_results_of_a_background_run(client):
    client.execute("import threading\nevent = threading.Event()")
    client.execute("%%netbuilder --background\nevent.wait()\ntotal = 6 * 7", is_interactive=False)
    # nbconvert takes updates only from the cell that it is executing.
    assert (
        "total  int  42" in client.execute("event.set()\ncell_run.wait()", is_interactive=False).display["text/plain"]
    )


def test_reruns_leave_no_widgets_or_threads(client):
    request = client.execute(
        """import gc, threading, ipywidgets

def count_leaks(reruns):
    for n in range(reruns):
        options = "--background" if n % 2 else ""
        get_ipython().run_cell_magic("netbuilder", f"again --watch x {options}", "for i in range(9):\\n    x = i / 2")
    gc.collect()
    widgets = sum(issubclass(type(x), ipywidgets.Widget) for x in gc.get_objects())
    return widgets, sum("netbuilder" in x.name for x in threading.enumerate())

before, after = count_leaks(3), count_leaks(15)
print("same" if after <= before and after[1] == 0 else (before, after))"""
    )
    assert request.text == "same\n"
