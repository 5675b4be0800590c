"""The command, as a user runs it."""

import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import bayesfda as bf
from bayesfda import cli, demo


def run(*arguments, cwd=None):
    """A whole process: its output, and the modules that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "bayesfda", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return done.stdout, set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "demo"),
        (["--help"], "demo"),
        (["demo", "--help"], "--seed"),
        (["--version"], bf.__version__),
    ],
)
def test_help_and_version_import_nothing_heavy(arguments, expected):
    output, modules = run(*arguments)
    assert expected in output
    assert "bayesfda.cli" in modules
    assert not modules & {"numpy", "pandas", "matplotlib", "scipy"}


def test_the_demo_writes_under_the_working_directory_without_pymc(tmp_path):
    output, modules = run("demo", cwd=tmp_path)
    assert "sigma" in output
    assert "67 rows" in output
    assert not modules & {"pymc", "pytensor", "pooch"}
    assert [path.name for path in tmp_path.iterdir()] == ["bayesfda-demo.png"]
    assert imread(tmp_path / "bayesfda-demo.png")[..., :3].std() > 0.1


@pytest.mark.filterwarnings("default::bayesfda.ExtrapolationWarning")
def test_the_demo_reports_the_fit_for_its_seed(tmp_path, capsys):
    out = tmp_path / "new" / "folder"
    assert cli.main(["demo", "--out", str(out), "--seed", "7"]) == 0
    (output, error), study = capsys.readouterr(), bf.simulate.fgam(100, seed=7)
    assert "bayesfda: warning: af(X) was fitted for x in" in error  # a test curve goes further
    with pytest.warns(bf.ExtrapolationWarning):
        band = bf.Model("y ~ af(X)", study[:67].data).fit(seed=7).predict(study[67:].data)
    truth = study.mean[67:]
    assert f"true means  {np.sqrt(np.mean((band['mean'].values - truth) ** 2)):.3f}" in output
    assert f"cover {int(((band['lower'] <= truth) & (truth <= band['upper'])).sum())} of" in output
    assert (out / "bayesfda-demo.png").is_file()


@pytest.mark.parametrize("out", ["file", "file/below", "taken"])
def test_a_bad_folder_is_one_line_before_any_work(tmp_path, capsys, out):
    (tmp_path / "file").touch()
    (tmp_path / "taken" / "bayesfda-demo.png").mkdir(parents=True)
    assert cli.main(["demo", "--out", str(tmp_path / out)]) == 1
    output, error = capsys.readouterr()
    assert not output
    assert error.count("\n") == 1
    assert "--out" in error


@pytest.mark.parametrize("arguments", [["dmeo"], ["demo", "--seed", "-1"], ["demo", "--seed", "x"]])
def test_usage_errors(arguments, capsys):
    assert cli.main(arguments) == 2
    assert arguments[-1] in capsys.readouterr().err


def test_an_interrupt_leaves_no_traceback_and_no_file(tmp_path, monkeypatch, capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(demo, "run", interrupted)
    assert cli.main(["demo", "--out", str(tmp_path)]) == 130
    assert capsys.readouterr().err.strip() == "bayesfda: interrupted"
    assert not list(tmp_path.iterdir())
