"""The case studies run, and still find what their README says. They need the real data."""

import re
import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "case_studies"


@pytest.fixture
def study(originals, tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path)])
        runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        assert 20_000 < (tmp_path / f"{name}.png").stat().st_size < 250_000
        return capsys.readouterr().out

    return run


def numbers(pattern, output):
    return [float(found) for found in re.findall(pattern, output)]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_dti(study):
    output = study("dti")
    zero, linear = (numbers(rf"is {null}: p = (\S+)", output) for null in ("zero", "linear"))
    assert (len(zero), len(linear)) == (3, 2)
    assert max(zero) < 0.05
    assert min(linear) > 0.2
    assert "100 rows" in output
    assert "elpd_diff" in output
    assert "Johns Hopkins University and the Kennedy-Krieger Institute" in output


def test_lidar(study):
    output = study("lidar")
    assert numbers(r"Steepest at range (\d+)", output) == pytest.approx([583, 583], abs=5)
    plain, weighted = numbers(r"by third of range: .* (\d+)%", output)
    assert plain < 85
    assert weighted > 92


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_trawl(study):
    output = study("trawl")
    *surfaces, none = numbers(r"(?m)^[A-Za-z][^\d\n]+ [0-5] +(-?\d+\.\d+) ", output)
    assert len(surfaces) == 5
    assert min(surfaces) > -6
    assert none < -40
    assert "149 rows" in output
    assert "0 divergences" in output
