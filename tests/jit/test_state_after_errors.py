"""After an error in compiled code, every blob has the value that the interpreter would leave."""

import numpy as np
import pytest

from netbuilder import workspace

# With n = 2**22 it requests more memory than any machine has.
HUGE_ALLOCATION = "huge = part[:, None, None] * part[:, None] * w[0]"


@pytest.mark.parametrize(
    ("update", "expected"),
    [("w += 1", [3, 3, 3]), ("w[i] = 7", [7, 7, 7]), ("w[i] = 7; sizes[i] += 0", [7, 7, 7])],
)
def test_blob_updated_in_place_survives_running_out_of_memory(notebook, backend, update, expected):
    notebook.update(x=np.ones(1 << 22), sizes=np.array([2, 3, 1 << 22]))
    with pytest.raises(MemoryError):
        notebook.run(f"""
            w = np.zeros(3)
            for i in range(3):
                {update}
                part = x[: sizes[i]]
                {HUGE_ALLOCATION}
        """)
    assert np.asarray(notebook["w"]).tolist() == expected
    assert np.asarray(notebook["huge"]).shape == (3, 3, 1)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("total += table[i]", IndexError),
        ("total += table[indices[i]]", IndexError),
        ("total += table[index]; index += 1", IndexError),
        ("total += table[int(x[0])]", IndexError),  # the index depends on an array that the loop changes
        ("count = 100 // (50 - i)", ZeroDivisionError),
    ],
)
def test_intermediate_of_the_previous_iteration_survives_an_error(notebook, backend, statement, error):
    notebook.update(table=np.ones(50), indices=np.arange(100))
    with pytest.raises(error):
        notebook.run(f"""
            x, total, index = np.zeros(1000), 0.0, 0
            for i in range(100):
                {statement}
                doubled = 2 * x
                x = x + np.sign(doubled + 1)
        """)
    np.testing.assert_array_equal(np.asarray(notebook["doubled"]), np.full(1000, 98.0))


@pytest.mark.parametrize("increment", ["1", "table[i]"])
def test_loop_whose_errors_are_predictable_stores_an_intermediate_conditionally(notebook, monkeypatch, increment):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")
    notebook.update(table=np.ones(100))
    notebook.run(f"""
        x = np.zeros(1000)
        for i in range(100):
            doubled = 2 * x
            x = x + np.sign(doubled + {increment})
    """)
    np.testing.assert_array_equal(np.asarray(notebook["doubled"]), np.full(1000, 198.0))
    assert notebook.list_interpreted_in_loops() == []
    assert "label %then" in workspace.explain(notebook.program).source
