"""Imports point one way, and starting up loads nothing heavy."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bayesfda as bf

ROOT = Path(bf.__file__).parent
LAYERS = [
    "arrays", "messages", "runtime", "stored", "drafts", "native", "data", "bases", "blocks",
    "formula", "families", "outcome", "likelihood", "fields", "components", "latent", "responses",
    "fit", "terms", "engines", "posterior", "training", "kfold", "model", "toolbox", "loading",
    "datasets", "simulate", "plots", "report", "study", "files", "sklearn", "demo", "cli",
    "__main__",
]  # fmt: skip
LEAVES = ("plots", "report")  # which a method may import when it is called
UNKNOWN_TO = {"engines": "terms", "posterior": "engines"}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("bayesfda."):
                other = node.module.split(".")[1]
                is_lazy_leaf = node.col_offset and other in LEAVES
                assert LAYERS.index(other) <= LAYERS.index(layer) or is_lazy_leaf, (path, other)
                assert UNKNOWN_TO.get(layer) != other, (path, other)


def test_every_module_has_a_layer():
    found = {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")}
    assert found - {"__init__"} == set(LAYERS)


def test_importing_the_package_loads_no_library():
    script = "import sys, bayesfda; assert not {'numpy', 'pandas', 'pymc'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_reference_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`bf\.(\w+)`", page)) == set(bf.__all__)
    assert all(getattr(bf, name) for name in bf.__all__)
