"""Markers decide whether staged code calls one of netbuilder's functions at build time or at run time."""

from netbuilder import workspace
from netbuilder.control import LocalSession


def list_host_calls(notebook):
    return [call.function for call in workspace.explain(notebook.program).host_calls]


def test_workspace_function_runs_at_its_position_in_the_run(notebook):
    notebook.update(workspace=workspace)
    program = notebook.build("workspace.FeedBlob('fed', np.arange(2))")
    assert not workspace.HasBlob("fed")
    workspace.RunPlan(program)
    assert workspace.FetchBlob("fed").tolist() == [0, 1]


def test_marker_of_a_class_applies_to_its_subclasses(notebook):
    class CountingSession(LocalSession):
        instance_count = 0

        def __init__(self):
            super().__init__()
            CountingSession.instance_count += 1

    notebook.update(CountingSession=CountingSession)
    program = notebook.build("session = CountingSession()")
    assert CountingSession.instance_count == 0
    workspace.RunPlan(program)
    assert CountingSession.instance_count == 1


def test_operator_methods_are_called_at_build_time(notebook):
    notebook.run("y = ops.Relu(np.array([-1.0, 2.0])).Negative()")
    assert notebook["y"].tolist() == [0, -2]
    assert list_host_calls(notebook) == []
