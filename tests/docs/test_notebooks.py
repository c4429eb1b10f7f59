import re
from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def test_notebook_stores_outputs_without_absolute_paths(path):
    cells = read_code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for cell in cells:
        if "analysis.plot_" in cell.source:
            assert "image/png" in cell.outputs[-1].data
        for output in cell.outputs:
            text = output.text if output.output_type == "stream" else output.data["text/plain"]
            assert not re.search(r"(?<![\w.])/\w+/", text)


def test_notebook_runs(path, small_budget, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "notebook"}
    for index, cell in enumerate(read_code_cells(path)):
        exec(compile(cell.source, f"{path.name}, code cell {index}", "exec"), namespace)
        if "parameters" in cell.metadata.get("tags", []):
            namespace["EPISODE_COUNT"] = 2
