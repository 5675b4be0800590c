"""`register`: its arguments, and the way from each method to a result."""

from typing import Any

import numpy as np

from bayesfda.data.curves import Curves
from bayesfda.data.sources import as_curves
from bayesfda.engines.nuts import sample_density
from bayesfda.engines.options import Options
from bayesfda.fit import Run
from bayesfda.messages import check_choice, check_whole
from bayesfda.posterior.diagnostics import checked
from bayesfda.runtime import job
from bayesfda.toolbox.registration.alignment import Alignment
from bayesfda.toolbox.registration.draws import NormalEffects, SampledEffects
from bayesfda.toolbox.registration.landmarks import Landmarks, given_landmarks, main_peaks
from bayesfda.toolbox.registration.mode import State, fit_curves
from bayesfda.toolbox.registration.model import MAX_WARP_SIZE, WarpModel
from bayesfda.toolbox.registration.result import Registration
from bayesfda.toolbox.registration.sampling import Density
from bayesfda.toolbox.result import Seed, labels_of

METHODS = ("nuts", "map", "shift", "landmarks")
WARP_SIZE = 6
MAX_TEMPLATE_SIZE = 200
MIN_TIMES = 4
FEW_READINGS = 3000


def register(
    X: Curves,
    method: str | None = None,
    seed: Seed = None,
    *,
    landmarks: Any = None,
    k: int | None = None,
    k_warp: int | None = None,
    centre: str = "population",
    draws: int | None = None,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool | None = None,
) -> Registration:
    """Find increasing warps h for which the curves ``x(h(t))`` line up.

    `method` is "nuts" (smooth warps with fixed ends, sampled), "map" (their mode), "shift" or
    "landmarks". The default is "nuts", or "landmarks" if those are given: their times, one row a
    curve. Without them each curve's main peak is used.

    The template has `k` B-splines, and a smooth warp `k_warp` degrees of freedom. The mean warp of
    the population is the identity, or with ``centre="sample"`` that of these curves.
    docs/registration.md gives the model.

    >>> t = np.linspace(0, 10, 101)
    >>> X = Curves([np.exp(-((t - peak) ** 2)) for peak in (4, 5, 6)], t)
    >>> register(X, "shift", seed=1).warps(at=5)["mean"].values.round(1).ravel()
    array([4., 5., 6.])
    """
    curves = _checked_curves(X)
    method = method or ("nuts" if landmarks is None else "landmarks")
    check_choice("method", method, METHODS)
    check_choice("centre", centre, ("population", "sample"))
    for name, value, methods in (
        ("landmarks", landmarks, ("landmarks",)),
        ("k_warp", k_warp, ("nuts", "map")),
        ("tune", tune, ("nuts",)),
        ("target_accept", target_accept, ("nuts",)),
    ):
        if value is not None and method not in methods:
            raise ValueError(f"{name}= belongs to method={methods[0]!r}, not {method!r}.")
    if draws is None:  # more where they cost little, which steadies R-hat
        is_cheap = curves.is_sparse or curves.counts.sum() <= FEW_READINGS
        draws = 1000 if is_cheap and method == "nuts" else 500
    options = Options("nuts", draws, chains, tune, target_accept)
    k = _template_size(curves) if k is None else check_whole("k", k, 5, MAX_TEMPLATE_SIZE)
    k_warp = WARP_SIZE if k_warp is None else check_whole("k_warp", k_warp, 1, MAX_WARP_SIZE)
    rng = np.random.default_rng(seed)

    with job(cores if cores is None else check_whole("cores", cores, 1), progress):
        warping: Alignment | Landmarks
        if landmarks is not None:
            warping = given_landmarks(landmarks, curves)
            run = _landmark_run(warping, curves, options, rng)
        else:
            model = WarpModel.shift(k) if method == "shift" else WarpModel.smooth(k, k_warp)
            if method == "nuts":
                options.check_storage(len(curves) * model.curved)
            mode = fit_curves(model, curves)
            if method == "landmarks":
                warping = main_peaks(mode)
                run = _landmark_run(warping, curves, options, rng)
            else:
                run, effects = _draw(method, mode, np.ptp(curves.domain), options, rng)
                warping = Alignment.of(mode, effects, run.seed if centre == "population" else None)
        result = Registration(
            checked(run), curves.samples, labels_of(curves), curves.matching, warping, k
        )
    vars(result)["data"] = curves  # its index may have a name, or levels
    return result


def _checked_curves(X: Any) -> Curves:
    curves = as_curves(X)
    if len(curves) < 2:
        raise ValueError("X holds one curve, but registration needs at least 2 to line up.")
    if curves.grid.size < MIN_TIMES or curves.counts.max() < 2:
        raise ValueError(
            f"X has {curves.grid.size} distinct times and at most {curves.counts.max()} readings a "
            f"curve. Registration needs at least {MIN_TIMES} times, and a curve with 2."
        )
    if np.nanmin(curves.samples.values) == np.nanmax(curves.samples.values):
        raise ValueError("Every value of X is the same, so the curves have no features to line up.")
    return curves


def _template_size(curves: Curves) -> int:
    """The penalty sets the smoothness. This only has to leave it room."""
    return int(np.clip(min(2 * curves.grid.size / 3, np.sqrt(curves.counts.sum())), 8, 35))


def _draw(
    method: str, mode: State, width: float, options: Options, rng: np.random.Generator
) -> tuple[Run, NormalEffects | SampledEffects]:
    model, count, unit = mode.model, options.count, mode.readings.unit
    normal = NormalEffects.at(mode, count, int(rng.integers(2**32)))
    seed, moves = int(rng.integers(2**32)), model.reach / mode.precisions[: model.warps]
    if method == "nuts":
        density = Density(mode, normal)
        points, statistics = sample_density(density, options, rng)
        effects, scales = density.unpack(points)
        scalars = {
            "sigma": unit * scales[:, 0],
            "warp_sd": width * moves.sum() ** 0.5 * scales[:, 2],
        }
        watched = (effects.templates[:, model.template.size // 2],)
        return Run(method, options.chains, count, seed, scalars, statistics, {}, watched), effects
    root = np.linalg.cholesky(np.linalg.inv(mode.variance_precision)[: model.warps, : model.warps])
    factors = np.exp(rng.standard_normal((count, model.warps)) @ root.T)
    noise = mode.noise * mode.residual_df / rng.chisquare(mode.residual_df + 2, count)
    scalars = {"sigma": unit * np.sqrt(noise), "warp_sd": width * np.sqrt(factors @ moves)}
    return Run(method, 1, count, seed, scalars, diagnostics={"converged": mode.converged}), normal


def _landmark_run(
    landmarks: Landmarks, curves: Curves, options: Options, rng: np.random.Generator
) -> Run:
    """The scalars are the landmarks' mean times in the population."""
    (low, high), times = curves.domain, landmarks.times
    errors = times.std(axis=0, ddof=1) / np.sqrt(len(times))
    noise = rng.standard_t(len(times) - 1, (options.count, len(errors)))
    means = low + (high - low) * (times.mean(axis=0) + errors * noise)
    scalars = {f"landmark[{j}]": values for j, values in enumerate(means.T)}
    return Run("landmarks", 1, options.count, int(rng.integers(2**32)), scalars)
