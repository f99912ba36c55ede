import re
from pathlib import Path

import nbclient
import nbformat
import pytest


@pytest.mark.slow
def test_the_tour_runs_and_its_classifier_works(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    shown = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in shown if output.get("name") == "stdout")
    assert float(re.search(r"top-1 ([\d.]+) on", printed)[1]) > 0.85
    assert "Bag/0.png is a Bag" in printed
    assert any("image/svg+xml" in output.get("data", ()) for output in shown)
