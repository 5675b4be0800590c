"""Finding and running the peers: the baseline scripts and R.

BAYESFDA_BASELINES names the folder of baseline scripts (default ../shared/baselines), and RSCRIPT
the Rscript that has refund installed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
BASELINES = Path(os.environ.get("BAYESFDA_BASELINES", HERE.parents[1] / "shared" / "baselines"))
sys.path.insert(0, str(BASELINES))

from fgam_problem import simulate  # noqa: E402

__all__ = ["HERE", "hand_written_pymc", "refund_seconds", "rscript", "simulate"]


def output_of(*command):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def rscript(*arguments):
    return output_of(os.environ.get("RSCRIPT", "Rscript"), *arguments)


def hand_written_pymc(n, k, family, seed):
    """Seconds, ESS and divergences of the hand-written model on `simulate(n, seed=seed)`."""
    script = BASELINES / "pymc_fgam.py"
    return json.loads(output_of(sys.executable, script, n, *k, family, seed).splitlines()[-1])


def refund_seconds(problem, k, family):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "problem.csv"
        np.savetxt(path, np.c_[problem.y, problem.X], delimiter=",", fmt="%.10g")
        return float(rscript(BASELINES / "refund_fgam.R", path, *k, family))
