"""Execute notebooks in full and store their outputs: all of notebooks/, or those named."""

import sys
import tempfile
import time
from pathlib import Path

import nbformat
from absl import app
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parent.parent


def execute(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        client = NotebookClient(notebook, timeout=900, record_timing=False, coalesce_streams=True)
        client.execute(cwd=scratch)
    for cell in notebook.cells:
        # TensorFlow's start-up notes and the progress bar say nothing to a later reader.
        for output in [o for o in cell.get("outputs", ()) if o.get("name") == "stderr"]:
            cell.outputs.remove(output)
            for line in output.text.splitlines():
                if "Warning:" in line:
                    print(f"{path.name}: {line}", file=sys.stderr)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def main(arguments: list[str]) -> None:
    for path in map(Path, arguments[1:] or sorted(ROOT.glob("notebooks/*.ipynb"))):
        began = time.monotonic()
        execute(path)
        print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    app.run(main)
