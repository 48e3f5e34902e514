import re

import nbformat
import pytest

from tests.examples import ROOT, broken_links, run_cheaply

NOTEBOOKS = sorted(ROOT.glob("notebooks/[0-9]_*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


@each_notebook
@pytest.mark.long
def test_the_code_runs(path, tmp_path):
    run_cheaply([(f"{path.name}, {c.id}", c.source) for c in cells(path, "code")], tmp_path)


@each_notebook
def test_it_is_stored_executed_with_pictures_and_without_noise(path):
    code = cells(path, "code")
    outputs = [output for cell in code for output in cell.outputs]
    counts = [cell.execution_count for cell in code]
    assert counts == list(range(1, len(code) + 1)), "run tools/run_notebooks.py"
    assert any("image/png" in output.get("data", ()) for output in outputs)
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(?<![\w.])/\w+/\w+", text), "an absolute path"
    assert path.stat().st_size < 500_000


@each_notebook
def test_links_lead_somewhere(path):
    assert not broken_links("\n".join(cell.source for cell in cells(path, "markdown")), path)


def test_the_new_algorithm_is_short_and_uses_public_names_only():
    source = cells(ROOT / "notebooks/4_new_algorithm.ipynb", "code")[0].source
    assert "(tfl.Agent)" in source
    assert len(source.splitlines()) <= 60
    assert not re.search(r"\._|from tfagents_lite|import tfagents_lite\.", source)
