"""The case studies run, and still find what their README says. Most need the real data."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

FOLDER = Path(__file__).parent.parent / "case_studies"
ACKNOWLEDGMENT = "Johns Hopkins University and the Kennedy-Krieger Institute"

# The quick setting's short chains can miss the R-hat check, so the tests judge the findings.
pytestmark = [
    pytest.mark.filterwarnings("ignore::bayesfda.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto"),
]


@pytest.fixture
def study(request, tmp_path, monkeypatch, capsys):
    def run(name, *options):
        if name != "fgam_study":
            request.getfixturevalue("originals")
        monkeypatch.syspath_prepend(FOLDER)
        monkeypatch.syspath_prepend(FOLDER.parent)
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", str(tmp_path), *options])
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        assert 5_000 < (tmp_path / f"{name}.png").stat().st_size < 100_000
        output = capsys.readouterr().out
        assert (ACKNOWLEDGMENT in output) == name.startswith("dti")
        return output

    return run


def numbers(pattern, output):
    return [float(found) for found in re.findall(pattern, output)]


def test_dti(study):
    output = study("dti")
    zero, linear = (numbers(rf"is {null}: p = (\S+)", output) for null in ("zero", "linear"))
    assert (len(zero), len(linear)) == (3, 2)
    assert max(zero) < 0.05
    assert min(linear) > 0.2
    assert "100 rows" in output
    assert "elpd_diff" in output


def test_lidar(study):
    output = study("lidar")
    assert numbers(r"Steepest at range (\d+)", output) == pytest.approx([583, 583], abs=5)
    plain, weighted = numbers(r"by third of range: .* (\d+)%", output)
    assert plain < 85
    assert weighted > 92


def test_trawl(study):
    output = study("trawl")
    *surfaces, none = numbers(r"(?m)^[A-Za-z][^\d\n]+ [0-5] +(-?\d+\.\d+) ", output)
    assert len(surfaces) == 5
    assert min(surfaces) > -6
    assert none < -40
    assert "149 rows" in output
    assert "0 divergences" in output


def test_temperature(study):
    output = study("temperature")
    assert numbers(r"Component \d explains ([\d.]+)%", output) == pytest.approx([88, 9, 2], abs=2)
    assert numbers(r"(\d) clusters of 35", output)[0] in (3, 4)


def test_growth(study):
    output = study("growth")
    assert numbers(r"peaks at (\S+) years", output) == pytest.approx([11.7, 13.7], abs=0.3)
    final, *curves = numbers(r"(?m)^(?:height at 18|\w+ curve) +(\d+)$", output)
    assert len(curves) == 2
    assert max(curves) < final


def test_cd4(study):
    counts = numbers(r"count at month \S+ is (\d+)", study("cd4"))
    assert counts == pytest.approx([960, 870, 605, 450], rel=0.05)


def test_medfly(study):
    output = study("medfly")
    assert numbers(r"is zero: p = (\S+)", output)[0] < 0.001
    assert numbers(r"at day 30, times 1,000: \S+ \((\S+) to", output)[0] > 0


def test_pbc(study):
    low, middling, high = numbers(r"bilirubin: (\d+)%", study("pbc"))
    assert low > middling > high


def test_pbc_does_not_look_ahead(dataset, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    at_landmark = runpy.run_path(str(FOLDER / "pbc.py"))["at_landmark"]
    visits = dataset("pbcseq")
    data = at_landmark(visits)
    other = at_landmark(visits.assign(bili=visits["bili"].where(visits["day"] <= 730, 99.0)))
    np.testing.assert_array_equal(data.pop("bilirubin").values, other.pop("bilirubin").values)
    pd.testing.assert_frame_equal(pd.DataFrame(data), pd.DataFrame(other))
    assert data["years"].min() > 0


def test_dti_sparse(study):
    output = study("dti_sparse")
    recovered, mean = numbers(r"(?:RMSE|mean curve gives) (0\.\d+)", output)
    assert recovered < 0.8 * mean


def test_dti_groups(study):
    output = study("dti_groups")
    assert "control is above patient" in output
    assert numbers(r"largest at (\d+)", output) == pytest.approx([75, 75], abs=6)


def test_dti_table(study):
    errors = numbers(r"(?:GCV|REML|CV|none) +(\d+\.\d+)", study("dti_table"))
    assert errors == pytest.approx([12.8] * 12, abs=0.5)


def test_weather(study):
    output = study("weather")
    year, day, _, nothing = numbers(r"From [^:]+: (\S+)", output)
    assert year < day < nothing
    assert "Atlantic and Arctic" in output


def test_fgam_study_resumes(study, tmp_path):
    output = study("fgam_study")
    result = xr.load_dataset(tmp_path / "fgam_study.nc")
    assert result["failed"].shape == (16, 6)
    assert not result["failed"].any()
    hill = result["error"].sel(target="test")[8:].mean("scenario")
    assert hill.sel(estimator="FGAM") < 0.6 * hill.sel(estimator="FLM1")
    width = result["width"].sel(target="af(X)").mean("scenario")
    assert width.sel(estimator="sandwich") < width.sel(estimator="FGAM")
    assert study("fgam_study") == output  # the times too, so nothing was fitted again
    with pytest.raises(SystemExit, match="replicates"):
        study("fgam_study", "--replicates", "0")


def test_every_study_is_tested_and_described():
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    for script in set(FOLDER.glob("*.py")) - {FOLDER / "common.py"}:
        assert f'study("{script.stem}")' in Path(__file__).read_text(encoding="utf-8")
        assert f"({script.name})" in readme
