"""The example notebook runs from top to bottom in a real kernel, and shows what its text says."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).resolve().parents[1] / "examples" / "leaves.ipynb"


@pytest.mark.long
def test_the_notebook_runs_and_shows_progress_pictures_and_tables(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    bars = []

    class Watching(NotebookClient):
        def process_message(self, msg, cell, cell_index):  # a bar is gone from the cell once its job has ended
            html = msg["content"].get("data", {}).get("text/html", "")
            if html.startswith("<progress"):
                bars.append(html)
            return super().process_message(msg, cell, cell_index)

    Watching(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    _, training, scoring, _, picture, forms, black, table = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    assert bars
    assert any("val" in output.get("text", "") for output in training)
    assert training[-1].data["text/plain"].startswith("<Run ")
    assert scoring[-1].data["text/plain"].startswith("<Evaluation: test accuracy")
    assert "image/png" in picture[-1].data
    assert forms[-1].data["text/plain"].count(": rust") == 3
    assert black[-1].data["text/plain"] == "<Result: unusable: dark>"
    assert "probability_rust" in table[-1].data["text/html"]
    assert len((tmp_path / "work/results.csv").read_text().splitlines()) == 1 + 10
