"""The first fit's whole process, with every cache empty, beside the hand-written PyMC model's."""

import os
import sys
import tempfile
import time

from peers import hand_written_pymc, output_of

OURS = """import bayesfda as bf
bf.Model("y ~ af(X, k=(6, 7))", bf.simulate.fgam(seed=1).data).fit(seed=1)"""
calls = {
    "bayesfda": lambda: output_of(sys.executable, "-c", OURS),
    "PyMC": lambda: hand_written_pymc(100, (6, 7), "gaussian", 1),
}
for name, call in calls.items():
    with tempfile.TemporaryDirectory() as empty:
        os.environ |= {"NUMBA_CACHE_DIR": empty, "PYTENSOR_FLAGS": f"base_compiledir={empty}"}
        start = time.perf_counter()
        call()
        print(f"{name}: {time.perf_counter() - start:.1f} s")
