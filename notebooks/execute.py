"""Runs notebooks and stores their outputs: `python notebooks/execute.py notebooks/*.ipynb`."""

import sys
import tempfile

import nbformat
from nbclient import NotebookClient


def execute_notebook(path: str) -> None:
    notebook = nbformat.read(path, nbformat.NO_CONVERT)
    with tempfile.TemporaryDirectory() as working_directory:
        NotebookClient(notebook, record_timing=False).execute(cwd=working_directory)
    for cell in notebook.cells:
        # Warnings contain absolute paths, so they are printed and not stored.
        for output in [output for output in cell.get("outputs", []) if output.get("name") == "stderr"]:
            print(output.text, file=sys.stderr)
            cell.outputs.remove(output)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for notebook_path in sys.argv[1:]:
        execute_notebook(notebook_path)
