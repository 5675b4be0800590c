"""The command, as a user runs it."""

import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import examples
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import bayesfda as bf
from bayesfda import cli, demo, report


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
        (["fit", "--help"], "--family"),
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


QUICK = "--method reml --draws 50 --seed 1"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """wide.csv and long.csv in the working directory, and the wide table."""
    monkeypatch.chdir(tmp_path)
    wide = examples.table(60).rename(columns={"w": "age", "g": "sex"})
    wide = wide.filter(regex="^(y|age|sex|X_.*)$").assign(id=[f"p{i}" for i in range(60)])
    long = wide.melt(["id", "y", "age", "sex"], var_name="t", value_name="X")
    wide.to_csv("wide.csv", index=False)
    long.assign(t=long["t"].str[2:]).to_csv("long.csv", index=False)
    return wide


@pytest.fixture
def command(capsys):
    def run_line(line, status=0):
        assert cli.main(shlex.split(line)) == status
        output, error = capsys.readouterr()
        return error if status else output

    return run_line


@pytest.fixture
def unreported(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda post, path: path.touch())


def test_the_manual_s_commands(files, command):
    manual = (Path(__file__).parents[1] / "docs" / "command-line.md").read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", manual, re.S)).splitlines():
        arguments, _, target = line.removeprefix("bayesfda").partition(" > ")
        Path(target or "log").write_text(command(arguments))
    post = bf.Model("y ~ lf(X) + s(age) + sex", files).fit(seed=1)
    predicted, effects = pd.read_csv("predictions.csv"), pd.read_csv("results/effects.csv")
    assert list(predicted) == ["id", "mean", "sd", "lower", "upper"]
    assert list(predicted["id"]) == list(files["id"])
    for table in (predicted, pd.read_csv("results/fitted.csv")):
        np.testing.assert_allclose(table["lower"], post.predict()["lower"])
    np.testing.assert_allclose(
        effects.query("term == 'lf(X)'")["mean"], post.effect("lf(X)")["mean"]
    )
    np.testing.assert_allclose(pd.read_csv("results/summary.csv")["sd"], post.summary()["sd"])
    assert "The sampler converged" in Path("results/report.html").read_text(encoding="utf-8")


def test_predict_remembers_how_the_fitted_file_was_read(files, command, unreported):
    long = pd.read_csv("long.csv").rename(columns={"id": "blätter", "t": "a"})
    long = long.assign(b=long["a"] * 2, y=long["y"].fillna(0))
    long.to_csv("odd.csv", index=False, encoding="cp1252", sep=":")
    assert "--encoding cp1252" in command('fit "y ~ lf(X) + sex" odd.csv', status=1)
    fit = f'fit "y ~ lf(X) + sex" odd.csv --encoding cp1252 --sep : {QUICK}'
    assert "--t, from among a, b" in command(fit, status=1)
    assert not Path("bayesfda-fit").exists()
    assert "long, id 'blätter', t 'a'" in command(f"{fit} --t a")
    one = long[long["blätter"] == "p7"].drop(columns="y")
    one.assign(sex=one["sex"].str.upper()).to_csv(
        "one.csv", index=False, encoding="cp1252", sep=":"
    )
    fitted = pd.read_csv("bayesfda-fit/fitted.csv")["mean"]
    for name, expected in {"one.csv": fitted[7:8], "wide.csv": fitted}.items():
        output = command(f"predict bayesfda-fit/fit.nc {name}")
        np.testing.assert_allclose(pd.read_csv(io.StringIO(output))["mean"], expected)


def test_a_second_fit_loses_nothing(files, command, unreported):
    Path("summary.csv").write_text("mine")
    for formula in ("y ~ age", "y ~ 1"):
        command(f'fit "{formula}" wide.csv --out . {QUICK}')
    assert Path("earlier-1/summary.csv").read_text() == "mine"
    assert bf.load("earlier-2/fit.nc").formula == "y ~ age"
    assert bf.load("fit.nc").formula == "y ~ 1"


def test_no_cell_is_a_spreadsheet_s_formula(files, command, unreported):
    table = files.rename(columns={"age": "=1+1"}).assign(
        id="@" + files["id"], sex="+" + files["sex"]
    )
    table.to_csv("wide.csv", index=False)
    command(f'fit "y ~ s(`=1+1`) + `=1+1` + sex" wide.csv --out . {QUICK}')
    Path("new.csv").write_text(command("predict . wide.csv"))
    for name in ("summary.csv", "effects.csv", "fitted.csv", "new.csv"):
        assert not re.search(r'(^|,)"?[=+@]', Path(name).read_text(), re.MULTILINE)
    assert "'=1+1" in pd.read_csv("effects.csv")


def test_roles_and_classes(files, command, unreported):
    files.assign(n=np.arange(60) % 5, Exposure=2.0).to_csv("counts.csv", index=False)
    command(f'fit "n ~ 1" counts.csv --family poisson --offset "log(exposure)" --out a {QUICK}')
    Path("new.csv").write_text("exposure\n1\n2\n")
    mean = pd.read_csv(io.StringIO(command("predict a new.csv")))["mean"]
    assert mean[1] == pytest.approx(2 * mean[0]) == pytest.approx(2, rel=0.05)
    assert "'exposure'" in command("predict a wide.csv", status=1)
    command(f'fit "sex ~ age" wide.csv --family categorical --out b {QUICK}')
    chances = pd.read_csv(io.StringIO(command("predict b wide.csv")))
    assert list(chances["class"][:3]) == ["a", "b", "c"]
    np.testing.assert_allclose(chances.groupby("id")["mean"].sum(), 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('fit "y ~ age" none.csv', "no file none.csv"),
        ('fit "y age" wide.csv', "formula"),
        ('fit "y ~ age" wide.csv --family normal', "'gaussian'"),
        ('fit "y ~ age" wide.csv --trials age', "--trials belongs to the binomial"),
        ("predict wide.csv long.csv", "not a saved fit"),
    ],
)
def test_a_mistake_is_one_line(files, command, line, cause):
    error = command(line, status=1)
    assert cause in error
    assert error.count("\n") == 1


def test_areal_effects_scores_and_a_process(files, command, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    files.assign(region=np.arange(60) % 6).to_csv("wide.csv", index=False)
    Path("pairs.csv").write_text("a,b\n0,1\n1,2\n2,3\n3,4\n4,5\n")
    formula = "y ~ car(region, W) + fpc(X, n_components=2) + gp(age)"
    command(f'fit "{formula}" wide.csv --graph pairs.csv --out . {QUICK}')
    predicted = pd.read_csv(io.StringIO(command("predict . wide.csv")))
    np.testing.assert_allclose(predicted["mean"], pd.read_csv("fitted.csv")["mean"], atol=1e-6)
    assert "similar to those of its neighbours" in Path("report.html").read_text(encoding="utf-8")


def test_sparse_curves_from_a_long_file(files, command, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    long = pd.read_csv("long.csv").groupby("id").sample(8, random_state=0)
    long["X"] += np.random.default_rng(0).normal(0, 0.3, len(long))
    long.to_csv("long.csv", index=False)
    assert "60 sparse curves" in command('fit "y ~ lf(X)" long.csv --out . --seed 1 --draws 500')
    predicted = pd.read_csv(io.StringIO(command("predict . long.csv")))
    expected = bf.load("fit.nc").predict({"X": bf.Curves.from_long(long, value="X")})["mean"]
    np.testing.assert_allclose(predicted["mean"], expected.sel(obs=list(predicted["id"])))
    assert "inferred together with the model" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("formula", "file", "axis", "maths"),
    [
        ("X ~ sex", "wide.csv", "t", "β1[sexi](t)"),
        ("X ~ age", "ragged.csv --layout long", "t", "β1(t) agei"),
        ("y + age ~ sex", "wide.csv", "response", "β1[sexi](r)"),
    ],
)
def test_a_response_with_an_axis(files, command, monkeypatch, formula, file, axis, maths):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    rng, curves = np.random.default_rng(0), files.filter(like="X_")
    files.assign(**curves + rng.normal(0, 0.2, curves.shape)).to_csv("wide.csv", index=False)
    long = pd.read_csv("long.csv").groupby("id").sample(8, random_state=0)
    long.assign(X=long["X"] + rng.normal(0, 0.2, len(long))).to_csv("ragged.csv", index=False)
    command(f'fit "{formula}" {file} --out . {QUICK}')
    predicted = pd.read_csv(io.StringIO(command(f"predict . {file.split()[0]}")))
    assert list(predicted)[:3] == ["id", axis, "mean"]
    np.testing.assert_allclose(
        predicted["mean"], bf.load("fit.nc").predict()["mean"].values.ravel()
    )
    text = re.sub("<.*?>", "", Path("report.html").read_text(encoding="utf-8"))
    assert maths in text
    assert all(int(share) >= 88 for share in re.findall(r"and (\d+)% of the values", text))


def test_predict_reads_a_file_that_a_spreadsheet_saved_again(files, command, unreported):
    days = np.arange(60) * 3
    files = files.assign(
        start=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"), lot=["007", "012"] * 30
    )
    files.to_csv("dates.csv", index=False)
    files.assign(start=days + 45292, lot=[7, 12] * 30).to_csv("serials.csv", index=False)
    files.assign(start=days).to_csv("days.csv", index=False)
    command(f'fit "y ~ start + factor(lot)" dates.csv --out a {QUICK}')
    assert command("predict a serials.csv") == command("predict a dates.csv")
    assert "'start' holds numbers, but held dates" in command("predict a days.csv", status=1)
    command(f'fit "y ~ start" serials.csv --out b {QUICK}')
    assert "'start' holds dates, but held numbers" in command("predict b dates.csv", status=1)
