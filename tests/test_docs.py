"""The examples in the docs, and the recipes in models/, run as they stand."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_page(page, tmp_path, monkeypatch, request):
    if "bf.datasets" in EXAMPLES[page]:
        request.getfixturevalue("originals")
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(EXAMPLES[page], encoding="utf-8")
    runpy.run_path("example.py")
    plt.close("all")


@pytest.mark.parametrize("recipe", sorted(path.name for path in ROOT.glob("models/*.py")))
def test_recipe(recipe, capsys):
    runpy.run_path(str(ROOT / "models" / recipe), run_name="__main__")
    assert "0 divergences" in capsys.readouterr().out
