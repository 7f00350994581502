import pathlib
import re
import runpy

import pytest

NOTEBOOKS = pathlib.Path(__file__).parent.parent / "notebooks"
RUNNER = runpy.run_path(NOTEBOOKS / "run.py")


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs(path):
    text = RUNNER["get_output_text"](RUNNER["execute_notebook"](path))
    assert ": done" in text and "Warning" not in text
    if path.stem == "01-tour":
        assert "837,799 takes 524 steps" in text and re.search(r"train: done.*native code", text)
        accuracy, after_loading = map(float, re.findall(r"test accuracy: ([\d.]+)%", text))
        assert accuracy == after_loading >= 97
    elif path.stem == "02-control-flow":
        assert all(count in text for count in ("78,498 primes", "9,592 primes", "1,229 primes", "= 78,498"))
    elif path.stem == "04-models":
        assert "to feed: image" in text and float(re.search(r"accuracy: ([\d.]+)%", text)[1]) >= 93
    elif path.stem == "05-layers":
        assert float(re.search(r"test AUC after \d+ epochs: ([\d.]+)", text)[1]) > 0.787
    elif path.stem == "06-numerics":
        sampled, exact = map(float, re.search(r"([\d.]+) sampled, ([\d.]+) exact", text).groups())
        assert abs(sampled - exact) < 0.05 and float(re.search(r"longer waves: ([\d.]+)", text)[1]) < 0.005
    elif path.stem == "07-debugging":
        assert "np.log gave NaN" in text and float(re.search(r"final loss: (\S+)", text)[1]) < 0.2
    elif path.stem == "08-gpu":
        assert (
            re.search("There is no GPU to use|Running on", text) and float(re.search(r"([\d.]+)% right", text)[1]) > 95
        )
    elif path.stem == "09-cluster":
        assert "the sum is 49,995,000" in text and float(re.search(r"loss: ([\d.]+)", text)[1]) < 0.05
    elif path.stem == "11-transformer":
        assert re.findall(r"interpreted: cell train, line \d+: ([\w.]+)", text) == ["history.append", "np.savez"]
        assert float(re.search(r"([\d.]+) at the end", text)[1]) < 2.2
    elif path.stem == "03-pipelines":
        assert int(re.search(r"(\d+) of 50 are right", text)[1]) >= 45 and "deadlock" in text
