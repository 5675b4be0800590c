"""Damaged files and oversized requests end in a clear error, before any harm is done."""

import subprocess
import sys
from pathlib import Path

import examples
import numpy as np
import pytest
import xarray as xr

import bayesfda as bf

UNDER_A_CAP = """
import resource, time, numpy as np, bayesfda as bf
rng = np.random.default_rng(0)
data = {name: rng.random(20_000) for name in "yuvw"}
data["X"] = bf.Curves(rng.random((20_000, 9)), range(9))
bf.Model("y ~ s(u) + gp(v)", {name: data[name][:30] for name in "yuv"}).fit("reml", cores=1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
formulas = [
    "y ~ s(u, k=1000000)", "y ~ te(u, v, w, k=900)", "y ~ af(X, k=(999, 999))", "y ~ factor(u)",
    "y ~ " + "(" * 500 + "u" + ")" * 500, "y ~ u" + " + v" * 100_000, "y ~ " + "*".join(["u"] * 40),
    "y ~ gp(u, v, route='exact')", "X ~ s(u, k=900, kt=900)", "y ~ fpc(X, smooth=True, k=5000)",
]
calls = [lambda f=f: bf.Model(f, data).fit(cores=1) for f in formulas]
calls += [lambda: bf.smooth(data["X"], k=10**6), lambda: bf.fpca(data["X"], k=10**6)]
calls += [lambda: bf.Model("y ~ u", data).fit(draws=10**9)]
calls += [lambda: bf.smooth(data["X"], draws=10**9)]
for call in calls:
    start = time.process_time()
    try:
        call()
    except ValueError as error:
        print(time.process_time() - start, str(error).replace("\\n", " "))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is measured through /proc")
def test_what_is_too_large_is_refused_under_a_memory_cap():
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP], capture_output=True, text=True, timeout=120
    )
    lines = done.stdout.splitlines()
    assert len(lines) == 14, done.stderr[-2000:]
    for line in lines:
        assert any(word in line for word in ("limit", "from 4 to", "from 6 to", "may have")), line


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.nc"
    bf.Model("y ~ s(w, k=6) + g", examples.table(40)).fit("reml", draws=50, seed=0).save(path)
    return path


def test_changed_bytes_give_an_error_or_the_same_fit(saved, tmp_path):
    rng, whole = np.random.default_rng(0), np.fromfile(saved, np.uint8)
    expected, refused = bf.load(saved).predict()["mean"].values, 0
    for trial in range(60):
        changed = whole[: rng.integers(whole.size)].copy() if trial % 6 == 0 else whole.copy()
        changed[rng.integers(changed.size, size=3)] ^= 0x55
        changed.tofile(path := tmp_path / f"{trial}.nc")
        try:
            post = bf.load(path)
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
        else:
            np.testing.assert_array_equal(post.predict()["mean"], expected)
    assert refused > 20


def test_a_changed_description_gives_an_error_or_a_fit(tmp_path):
    """In a file from before the checksum."""
    tree, rng = (
        xr.load_datatree(Path(__file__).parent / "saved" / "v1-splines.nc"),
        np.random.default_rng(0),
    )
    group, refused = tree["bayesfda"].to_dataset(), 0
    text = group["structure"].values.tobytes().split(b'"')
    for _ in range(5):
        pieces = list(text)
        pieces[2 * rng.integers(len(text) // 2) + 1] = [b"Fit", b"class", b"os.system", b"array_0"][
            rng.integers(4)
        ]
        changed = np.frombuffer(b'"'.join(pieces), np.uint8)
        tree["bayesfda"] = group.assign(structure=("other", changed))
        tree.to_netcdf(tmp_path / "fit.nc")
        try:
            assert isinstance(bf.load(tmp_path / "fit.nc"), bf.Posterior)
        except ValueError:
            refused += 1
    assert refused


def test_every_kind_of_result_opens_in_a_fresh_process(tmp_path):
    X, quick = bf.simulate.curves(n=30, points=30, seed=0).data, {"method": "advi", "seed": 0}
    X = X["X"] if isinstance(X, dict) else X
    results = {
        "curves()": bf.smooth(X, **quick),
        "reconstruct()": bf.fpca(X, 2, **quick),
        "warps()": bf.register(X, method="shift"),
        "correlations()": bf.cca(X, bf.Curves(X.values[:, ::-1] + X.values[::-1], X.grid), seed=0),
        "means()": bf.cluster(X, seed=0),
        "coefficients()": bf.dynamics(X, seed=0),
        "predict()": bf.simulate.curve_response("linear + re", seed=0).fit(**quick),
        "predict(kind='predictive')": bf.simulate.several_responses(seed=0).fit(**quick),
        "predict(kind='link')": bf.simulate.sparse_fgam(seed=0).fit(method="reml"),
    }
    script = ["import numpy as np, bayesfda as bf"]
    for index, (call, result) in enumerate(results.items()):
        result.save(tmp_path / f"{index}.nc")
        assert "<table" in result._repr_html_()
        script.append(f"np.save('{index}.npy', bf.load('{index}.nc').{call}['upper'])")
    subprocess.run([sys.executable, "-c", "\n".join(script)], cwd=tmp_path, check=True)
    for index, (call, result) in enumerate(results.items()):
        name, _, kind = call.rstrip("')").partition("(kind='")
        band = getattr(result, name.rstrip("("))(**({"kind": kind} if kind else {}))
        np.testing.assert_allclose(np.load(tmp_path / f"{index}.npy"), band["upper"], atol=1e-10)


def test_a_notebook_shows_names_as_text():
    model = bf.Model("y ~ `<b>`", examples.table(30).rename(columns={"w": "<b>"}))
    for shown in (model._repr_html_(), model.fit("reml")._repr_html_()):
        assert "&lt;b&gt;" in shown and "`<b>`" not in shown
