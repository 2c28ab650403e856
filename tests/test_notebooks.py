"""Each notebook runs from top to bottom in a kernel, and then a last cell checks its results."""

import nbclient
import nbformat
import pytest
from folders import ROOT

pytestmark = pytest.mark.slow
CHECKS = {
    "1_tquate": """
assert abs(strength.to_numpy() - by_hand).max() < 1e-3
assert run.metrics["test"]["mrr"] > 0.8 and (comparison["valid_mean"] > 0.5).all()""",
    "2_kg_ctf": """
assert filled.notna().all(axis=None) and (errors["OKG-CTF"] < errors["carried forward"]).all()""",
    "3_together": """
assert right["completed"] > 0.8 and right["recorded"] < 0.4
assert result.notna().all(axis=None) and result["gain, %"].abs().max() < 5""",
}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_and_shows_what_it_says(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS[path.stem]))
    nbclient.execute(notebook, cwd=str(tmp_path))
    assert not list(tmp_path.iterdir())
