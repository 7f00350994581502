"""The IR that an explanation prints after each compiler pass."""

import pickle
import re

import pytest

from netbuilder import workspace
from netbuilder.errors import RunError

LOOP = "x = np.ones(64)\nfor i in range(10):\n    x = np.tanh(x) * 0.5 + np.sqrt(x)"


def explain_cell(notebook, backend):
    program = notebook.build(LOOP)
    workspace.current().run(program, backend)
    return workspace.explain(program)


def list_pass_names(text):
    return re.findall(r"^=== .*, after (.*) ===$", text, re.MULTILINE)


def test_ir_is_printed_after_each_pass(notebook):
    explanation = explain_cell(notebook, "jit")
    text = explanation.format_ir()
    pass_names = list_pass_names(text)
    assert len(pass_names) > 2
    for pass_name in pass_names:
        section = explanation.format_ir(after=pass_name)
        assert list_pass_names(section) == [pass_name]
        assert ("has no nest, because" if pass_name == "loop versioning" else "tanh") in section


def test_unknown_pass_name_raises(notebook):
    explanation = explain_cell(notebook, "jit")
    first_pass = list_pass_names(explanation.format_ir())[0]
    with pytest.raises(ValueError, match=f"after='unknown' is not a compiler pass.*{first_pass}"):
        explanation.format_ir(after="unknown")


def test_interpreted_program_has_no_ir(notebook):
    assert explain_cell(notebook, "numpy").format_ir() == ""


def test_pickled_explanation_keeps_its_summary_but_not_its_ir(notebook):
    explanation = explain_cell(notebook, "jit")
    copy = pickle.loads(pickle.dumps(explanation))
    assert repr(copy) == repr(explanation)
    assert copy.source == explanation.source
    with pytest.raises(RunError, match="only available in the process that compiled it"):
        copy.format_ir()
