"""Studies, checked on the t interval and the t test, whose behaviour is known exactly."""

import argparse
import importlib
import os
import runpy
import signal
import sqlite3
import subprocess
import sys
import threading
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import bayesfda as bf
from bayesfda.cli.study import add_command
from bayesfda.study.identity import digest
from bayesfda.study.plan import Plan, Task
from bayesfda.study.running import _execute
from bayesfda.study.summary import median, uniformity
from bayesfda.study.workers import WorkerDied, completed, local

N, GRID = 8, np.linspace(0, 1, 3)
run = partial(bf.study.run, workers=1, progress=False)
ignore_failures = pytest.mark.filterwarnings("ignore:.*fits failed")


def normal(seed, shift=0.0):
    """N rows of three independent standard normal columns."""
    y = np.random.default_rng(seed).normal(shift, 1, (N, GRID.size))
    return bf.simulate.Simulation(
        {"y": y, "seed": np.full(N, seed)},
        np.full(y.shape, shift),
        effects={"mu": xr.DataArray(np.full(GRID.size, shift), {"t": GRID})},
        nulls={("mu", "zero"): shift == 0},
        axes={"t": GRID},
    )


class Student:
    """t intervals. The simultaneous ones are Sidak's, which are exact here."""

    def __init__(self, data):
        self.mean, self.se = data["y"].mean(axis=0), data["y"].std(axis=0, ddof=1) / np.sqrt(N)

    def effect(self, label, at, prob=0.95, simultaneous=False):
        prob **= 1 / GRID.size if simultaneous else 1
        reach = special.stdtrit(N - 1, (1 + prob) / 2) * self.se
        return {"mean": self.mean, "lower": self.mean - reach, "upper": self.mean + reach}

    def predict(self, data, prob=0.95, simultaneous=False):
        band = self.effect("mu", None, prob, simultaneous)
        return {name: np.tile(values, (N, 1)) for name, values in band.items()}

    def test(self, label, null):
        return SimpleNamespace(p=2 * special.stdtr(N - 1, -abs(self.mean[0] / self.se[0])))


def sample_mean(data):
    return lambda new: np.tile(data["y"].mean(axis=0), (len(new["y"]), 1))


def moody(data):
    if data["seed"][0] % 4 == 0:
        raise ArithmeticError("not today")
    if data["seed"][0] % 4 == 1:
        warnings.warn("doubtful", stacklevel=1)
    return Student(data)


def logged(data, log, kill_at=None):
    """Note each call. Kill the process at one of them, unless a file says that was done."""
    with open(log, "a") as file:
        print(data["seed"][0], file=file)
    flag = Path(f"{log}.killed")
    if kill_at and len(Path(log).read_text().split()) >= kill_at and not flag.exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return Student(data)


def assert_same(first, second):
    timings = ["seconds", "seconds_se"]
    xr.testing.assert_identical(first.drop_vars(timings), second.drop_vars(timings))


@pytest.fixture(scope="module")
def known():
    scenarios = bf.study.grid(normal, shift=[0.0, 0.8])
    return run(scenarios, {"t": Student, "plain": sample_mean}, 500, prob=0.8, level=0.1)


def test_measures_match_their_closed_forms(known):
    found = known.sel(scenario="shift=0.0", estimator="t", target="mu", test="mu is zero")
    mean_sd = np.sqrt(2 / (N - 1)) * special.gamma(N / 2) / special.gamma((N - 1) / 2)
    error = stats.chi(3, scale=1 / np.sqrt(3 * N))
    expected = {
        "coverage": (0.8, np.sqrt(0.16 / 3)),
        "simultaneous": (0.8, 0.4),
        "size": (0.1, 0.3),
        "bias": (0, 1 / np.sqrt(3 * N)),
        "error": (error.mean(), error.std()),
        "width": 2 * stats.t.ppf(0.9, N - 1) * np.sqrt([mean_sd**2, (1 - mean_sd**2) / 3]) / N**0.5,
    }
    for name, (value, sd) in expected.items():
        assert found[name].item() == pytest.approx(value, abs=4 * sd / np.sqrt(500)), name
        assert found[f"{name}_se"].item() == pytest.approx(sd / np.sqrt(500), rel=0.25), name
    assert abs(found["median_error"] - error.median()) < 4 * found["median_error_se"]
    tests = bf.study.rejections(known).loc["shift=0.8", "t", "mu is zero"]
    power = stats.ncf.sf(stats.f.isf(0.1, 1, N - 1), 1, N - 1, N * 0.8**2)
    assert tests["power"] == pytest.approx(power, abs=4 * tests["power_se"])
    assert np.isnan(tests["size"])
    along = bf.study.pointwise(known, "mu").sel(estimator="t")
    assert along["coverage"].dims == ("scenario", "t") and (along["fits"] == 500).all()
    assert abs(along["coverage"] - 0.8).max() < 4 * 0.4 / np.sqrt(500)
    assert abs(along["squared_error"] - 1 / N).max() < 4 * np.sqrt(2 / 500) / N


def test_plain_predictions_get_an_error_but_no_coverage(known):
    rows = bf.study.table(known).loc["shift=0.0"]
    assert list(rows.index) == [("t", "train"), ("t", "mu"), ("plain", "train")]
    assert np.isnan(rows.loc[("plain", "train"), "coverage"])
    assert rows["error"].to_numpy() == pytest.approx(rows["error"].iloc[0])
    assert len(bf.study.table(known.sel(estimator="t", target="mu"), "median_error")) == 2


def test_the_median_has_its_known_error():
    found = median(np.random.default_rng(0).standard_normal(100_000))[1]
    assert found == pytest.approx(np.sqrt(np.pi / 2 / 100_000), rel=4 / 100_000**0.25)


def test_the_result_survives_netcdf_and_plots(known, tmp_path):
    known.to_netcdf(tmp_path / "study.nc")
    loaded = xr.load_dataset(tmp_path / "study.nc")
    assert bf.study.table(loaded).equals(bf.study.table(known))
    assert len(bf.study.plot(loaded).axes) == 4
    assert len(bf.study.plot_pointwise(loaded, "mu").axes) == 2
    plt.close("all")


def test_failures_and_warnings_are_counted_and_shown():
    methods = {"moody": moody, "nan": lambda data: lambda new: np.nan * new["y"], "t": Student}
    with pytest.warns(bf.ConvergenceWarning, match="15 of 36 fits failed.*not today"):
        result = run(normal, methods, 12)
    found = bf.study.problems(result).loc["normal"]
    assert found[["failed", "warned"]].values.tolist() == [[3, 3], [12, 0]]
    assert "doubtful" in found.loc["moody", "first_warning"]
    assert "not finite" in found.loc["nan", "first_failure"]
    assert bf.study.table(result)["fits"].tolist() == [9, 9, 0, 12, 12]


@ignore_failures
def test_a_study_in_which_all_fails_still_has_a_table():
    result = run(normal, lambda data: 1 / 0, 2)
    assert bf.study.table(result)["failed"].tolist() == [2]
    assert bf.study.rejections(result).empty


@ignore_failures
def test_a_fit_that_answers_nothing_is_a_failure():
    result = run("smooth", sample_mean, 2)
    assert result["failed"].item() == 2 and "none of the targets" in result["first_failure"].item()


def test_a_p_value_at_the_level_rejects():
    class Permuted(Student):
        def test(self, label, null):
            return SimpleNamespace(p=1 / 20)

    assert run(normal, Permuted, 2)["size"].item() == 1


def test_scenarios_do_not_depend_on_each_other():
    alone, both = run({"b": normal}, Student, 5), run({"a": normal, "b": normal}, Student, 5)
    xr.testing.assert_equal(alone["errors"], both["errors"].sel(scenario=["b"]))
    assert not np.array_equal(*both["errors"])


def test_a_killed_study_resumes(tmp_path):
    log, path = str(tmp_path / "log"), str(tmp_path / "study.sqlite")
    call = f"run(normal, partial(logged, log={log!r}, kill_at=6), 10, checkpoint={path!r})"
    script = f"from test_study import *; {call}"
    killed = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent)
    assert killed.returncode == -signal.SIGKILL
    resumed = run(normal, partial(logged, log=log, kill_at=6), 10, checkpoint=path)
    assert sorted(Counter(Path(log).read_text().split()).values()) == [1] * 9 + [2]
    assert_same(resumed, run(normal, {"logged": Student}, 10))


def test_only_the_number_of_replicates_may_change(tmp_path):
    def scaled(factor):
        return {"m": lambda data: lambda new: factor * new["y"]}

    again = partial(run, checkpoint=tmp_path / "study.sqlite")
    again(normal, scaled(1), 4)
    for count in (6, 3):
        assert_same(again(normal, scaled(1), count), run(normal, scaled(1), count))
    for change, what in [
        ({"methods": scaled(2)}, "method 'm'"),
        ({"methods": {"m": sample_mean}}, "method 'm'"),
        ({"scenarios": partial(normal, shift=1.0)}, "scenario 'normal'"),
        ({"seed": 1}, "seed"),
        ({"prob": 0.9}, "prob"),
    ]:
        with pytest.raises(ValueError, match=f"different study: it differs in {what}"):
            again(**{"scenarios": normal, "methods": scaled(1), **change})


DESIGN = """
import functools, logging
import study_helper
from study_helper import imported

SIZES, RARE, LOG = [1], 0.001, logging.getLogger("design")

class Fit:
    def __init__(self, data):
        self.y = data["y"]

    @staticmethod
    def shift():
        return 2

    def predict(self, new):
        return self.y * SIZES[0] + self.shift() + imported() + study_helper.dotted() + cached()

@functools.cache
def cached():
    return 3

def scenario(seed):
    LOG.debug("drawing")
    return normal(seed, shift=5.0 * (seed % 1000 < 1000 * RARE))
"""
HELPER = "def imported(): return 10\ndef dotted(): return 20\ndef unused(): return 30\n"


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """A function that writes a module of the user's, and imports it anew."""

    def write(text):
        (tmp_path / "study_helper.py").write_text(text)
        sys.modules.pop("study_helper", None)
        importlib.invalidate_caches()
        return importlib.import_module("study_helper")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("study_helper", None)


@pytest.mark.parametrize(
    "edit", [("[1]", "[7]"), ("n 2\n", "n 7\n"), ("n 3\n", "n 7\n"), ("n 10", "n 7"),
             ("n 20", "n 7"), ("0.001", "0.002")],
)  # fmt: skip
def test_a_checkpoint_sees_all_that_the_users_code_reads(tmp_path, helper, edit):
    def study(old, new):
        helper(HELPER.replace(old, new))
        (tmp_path / "design.py").write_text(DESIGN.replace(old, new))
        found = runpy.run_path(str(tmp_path / "design.py"), {"normal": normal})
        return run(found["scenario"], found["Fit"], 2, checkpoint=tmp_path / "study.sqlite")

    assert_same(study("", ""), study("n 30", "n 7"))
    with pytest.raises(ValueError, match="different study"):
        study(*edit)


def test_a_librarys_closure_counts_by_what_it_holds():
    truths = [bf.simulate.parts.times(abs, factor) for factor in (1, 1, 2)]
    assert digest(truths[0]) == digest(truths[1]) != digest(truths[2])


def test_workers_do_not_keep_a_module_that_was_edited(helper):
    for value in (1, 2):
        module = helper(f"def method(data): return lambda new: {value} + 0 * new['y']")
        assert run(normal, module.method, 4, workers=2)["error"].item() == value


def test_a_worker_imports_arviz_only_when_it_is_used():
    script = """
import os, sys
from bayesfda.study.startup import start_worker
start_worker(os.getppid(), None)
assert "nutpie" in sys.modules and not {"arviz", "matplotlib"} & set(sys.modules)
assert sys.modules["nutpie.sample"].arviz.from_dict is sys.modules["arviz"].from_dict
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_workers_end_with_a_killed_study():
    method = "lambda data: print(os.getpid(), flush=True) or threading.Event().wait(60)"
    script = f"from test_study import *; run(normal, {method}, 1, workers=2)"
    where = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **where) as study:
        assert int(study.stdout.readline()) != study.pid
        study.kill()
        study.communicate(timeout=30)  # the pipe is open for as long as any worker lives


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database\n" * 20)
    with sqlite3.connect(tmp_path / "other") as other:
        other.execute("CREATE TABLE mine (x)")
    other.close()
    for path in (tmp_path / "notes", tmp_path / "other"):
        before = path.read_bytes()
        with pytest.raises(OSError, match="as a checkpoint"):
            run(normal, Student, 2, checkpoint=path)
        assert path.read_bytes() == before


@ignore_failures
def test_processes_agree_and_survive_a_killed_worker(tmp_path):
    methods = {"moody": moody, "t": partial(logged, log=tmp_path / "log", kill_at=5)}
    parallel = run(normal, methods, 12, workers=2)
    assert (tmp_path / "log.killed").exists()
    assert_same(parallel, run(normal, methods, 12))


@ignore_failures
def test_a_fit_that_always_kills_its_worker_is_one_failure():
    def pool(plan, tasks):
        for task in tasks:
            if task.replicate == 1 and "bad" in plan.methods:
                raise WorkerDied
            yield from local(1, plan, [task])

    plan = Plan.of(normal, {"bad": Student, "good": Student}, 0, 0.95)
    found = list(completed(pool, plan, (Task("normal", r) for r in range(3))))
    failures = [(t.replicate, m) for t, records in found for m in records if records[m].failure]
    assert len(found) == 3 and failures == [(1, "bad")]


def command(*words):
    parser = argparse.ArgumentParser()
    add_command(parser.add_subparsers())
    options = parser.parse_args(["study", *map(str, words)])
    options.run(options)
    plt.close("all")


@ignore_failures
def test_dask_agrees_and_survives_a_killed_worker(tmp_path, capsys, monkeypatch):
    distributed = pytest.importorskip("distributed")
    methods = {"moody": moody, "t": partial(logged, log=tmp_path / "log", kill_at=5)}
    design = tmp_path / "design.py"
    design.write_text("from test_study import *\nscenarios, methods = normal, Student\n")
    here = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    here |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **here) as cluster:
        with distributed.Client(cluster) as client:
            found = run(normal, methods, 24, workers=None, client=client)
            (tmp_path / "only_here.py").write_text("def method(data): pass")
            monkeypatch.syspath_prepend(tmp_path)
            for method, cause in [
                (importlib.import_module("only_here").method, "No module named 'only_here'"),
                (partial(logged, log=threading.Lock()), "lock"),
            ]:
                with pytest.raises(ValueError, match=f"cannot be sent.*{cause}"):
                    run(normal, method, 2, workers=None, client=client)
        address = cluster.scheduler_address
        command(design, "--replicates", 5, "--scheduler", address, "--out", tmp_path / "out")
    assert (tmp_path / "log.killed").exists()
    assert_same(found, run(normal, methods, 24))
    assert_same(xr.load_dataset(tmp_path / "out/bayesfda-study.nc"), run(normal, Student, 5))
    assert "mu is zero" in capsys.readouterr().out


def test_models_and_the_map_of_coverage():
    small = partial(bf.simulate.fgam, 40, points=30, test=10)
    quick = {"method": "reml", "draws": 100, "chains": 1}
    methods = {"af": quick, "lf": {"formula": "y ~ lf(X)", **quick}}
    result = run(small, methods, 3)
    assert result["target"].values.tolist() == ["train", "test", "new y", "af(X)"]
    assert result["fits"].values.tolist() == [[[3, 3, 3, 3], [3, 3, 3, 0]]]
    assert bf.study.pointwise(result)["coverage"].dims == ("scenario", "estimator", "x", "t")
    assert bf.study.plot_pointwise(result).axes[0].get_ylabel() == "x"
    with pytest.raises(ValueError, match="0 panels"):
        bf.study.plot_pointwise(result.sel(estimator="lf"))
    plt.close("all")


def conjugate(seed):
    """mu ~ N(0, 1) and y ~ N(mu, 1), so that mu given y is N(y / 2, 1 / 2)."""
    mu, noise = np.random.default_rng(seed).standard_normal(2)
    return bf.simulate.Simulation({"y": np.array([mu + noise])}, np.array([mu]))


def drawn(data, seed, sd):
    def predict(_, prob, simultaneous=False, draws=False):
        values = np.random.default_rng([seed, 1]).normal(data["y"] / 2, sd, (1, 99, 1))
        return {"mean": data["y"] / 2, "draws": xr.DataArray(values, dims=("chain", "draw", "obs"))}

    return SimpleNamespace(predict=predict)


def test_ranks_are_uniform_only_for_the_right_posterior():
    methods = {"right": partial(drawn, sd=0.5**0.5), "narrow": partial(drawn, sd=0.3)}
    plan = Plan.of(conjugate, methods, 0, 0.95, ranks=99)
    result = _execute(plan, 300, 0.05, partial(local, 1), None, False)
    right, narrow = result["uniformity"].values.ravel()
    assert right > 1e-4 > narrow
    assert bf.study.plot_ranks(result, "narrow").axes[0].get_title("left") == "train"
    plt.close("all")


def test_a_model_is_calibrated():
    data = bf.simulate.regression("s", n=30, test=0, seed=0).data
    quick = {"nuts": {"draws": 200, "chains": 1}}
    result = bf.study.calibrate("y ~ s(w, k=6)", data, quick, 50, workers=1, progress=False)
    assert "parameter sigma" in result["quantity"] and result["uniformity"].min() > 1e-4
    assert result["coverage"].min() > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 50)


def test_the_test_of_uniformity_is_the_chi_squared():
    ranks = np.random.default_rng(0).integers(0, 100, 300)
    expected = stats.chisquare(np.bincount(ranks // 10)).pvalue
    assert uniformity(1.0 * ranks, 99) == pytest.approx(expected)


def test_the_command_imports_nothing_heavy():
    script = "import sys, bayesfda.cli.study; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenarios": "fgan"}, "Did you mean 'fgam'"),
        ({"scenarios": normal(0)}, "not called"),
        ({"scenarios": lambda seed: {}}, "must return bf.simulate.Simulation"),
        ({"scenarios": lambda seed: normal(np.random.default_rng().integers(2**32))}, "same seed"),
        ({"scenarios": lambda seed: normal(1)}, "same data for every seed"),
        ({"scenarios": "s", "methods": "nut"}, "method is 'nut'"),
        ({"scenarios": "s", "methods": "y ~ s(age)"}, "age"),
        ({"methods": {"draws": 500}}, "Name each"),
        ({"methods": {"m": {"seed": 1}}}, "sets a seed"),
        ({"methods": None}, "A formula is needed"),
        ({"replicates": 0}, "replicates is 0"),
        ({"workers": 0}, "workers is 0"),
        ({"client": "127.0.0.1:8786"}, "must be a dask"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        run(**{"scenarios": normal, "methods": Student, **arguments})
