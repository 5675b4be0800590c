"""The checks that every fit goes through, and what to do when one fails."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesfda.arrays import Array
from bayesfda.fit import MAX_EMULATOR_ERROR, Fit, Run
from bayesfda.messages import ConvergenceWarning, warn

MAX_R_HAT = 1.01
MIN_ESS_A_CHAIN = 100
MAX_PARETO_K = 0.7
MIN_EFFICIENCY = 0.7
MAX_ROUTE_ERROR = 0.1
MARKOV_METHODS = ("nuts", "gibbs")


def mixing(draws: Array, chains: int) -> tuple[float, float]:
    """Rank-normalised split R-hat and bulk ESS. One chain is judged by its halves."""
    from arviz_stats.base import array_stats

    if np.ptp(draws) == 0:
        return np.nan, np.nan
    by_chain = (
        draws[: draws.size // 2 * 2].reshape(2, -1) if chains == 1 else draws.reshape(chains, -1)
    )
    return float(array_stats.rhat(by_chain)), float(array_stats.ess(by_chain))


def checked[F: (Fit, Run)](fit: F) -> F:
    """The fit with its diagnostics complete. Each failure is a warning, and a note."""
    diagnostics: dict[str, Any] = dict(fit.diagnostics)
    if fit.method in MARKOV_METHODS:
        diagnostics |= _mixing_diagnostics(fit)
    if "diverging" in fit.statistics:
        diagnostics["divergences"] = int(fit.statistics["diverging"].sum())
    problems = _problems(diagnostics, fit)
    for problem in problems:
        warn(problem, ConvergenceWarning)
    diagnostics["problems"] = tuple(problems)
    return replace(fit, diagnostics=diagnostics)


def _mixing_diagnostics(fit: Fit | Run) -> dict[str, Any]:
    by_name = {name: mixing(draws, fit.chains) for name, draws in fit.scalars.items()}
    watched = [*by_name.values(), *(mixing(draws, fit.chains) for draws in fit.watched)]
    r_hat, ess = np.transpose(watched)
    return {
        "r_hat": float(np.fmax.reduce(r_hat)),
        "ess": float(np.fmin.reduce(ess)),
        "by_parameter": by_name,
    }


def _ways_out(fit: Fit | Run) -> dict[str, str]:
    """The advice that depends on which options the call has."""
    if isinstance(fit, Fit):
        return {
            "diverged": "Raise target_accept towards 0.999, fix a term's smoothness with df=, or "
            "drop terms that the data cannot tell apart.",
            "disagree": "Raise draws and tune. If that does not help, look for two modes in "
            "az.plot_trace_dist(post.idata).",
            "stopped": ("Raise max_steps, or use" if fit.method == "advi" else "Use")
            + ' method="nuts".',
        }
    has_nuts = fit.method in ("advi", "map")
    return {
        "diverged": "Raise target_accept towards 0.999, or lower k.",
        "disagree": "Raise draws. If that does not help, look for two modes by passing the "
        "result's idata to az.plot_trace_dist.",
        "stopped": 'Use method="nuts".' if has_nuts else "Fit fewer components or coefficients.",
    }


def _problems(found: dict[str, Any], fit: Fit | Run) -> list[str]:
    problems, way_out = [], _ways_out(fit)
    if found.get("divergences"):
        problems.append(
            f"{found['divergences']} of {fit.count} transitions diverged, so the draws may be "
            f"biased. {way_out['diverged']}"
        )
    if not found.get("r_hat", 1) <= MAX_R_HAT:
        problems.append(
            f"The chains disagree: R-hat is {found['r_hat']:.3f}, above {MAX_R_HAT}. "
            + way_out["disagree"]
        )
    if found.get("ess", np.inf) < MIN_ESS_A_CHAIN * fit.chains:
        problems.append(
            f"The smallest effective sample size is {found['ess']:.0f}, under {MIN_ESS_A_CHAIN} a "
            "chain, so the ends of the bands are noisy. Raise draws."
        )
    if not found.get("converged", True):
        problems.append(f"The {fit.method.upper()} fit has not converged. {way_out['stopped']}")
    if not found.get("settled", True):
        problems.append(
            "The residuals' covariance was still changing when its fit stopped. Remove terms that "
            "can stand in for the residual curves, or use the gaussian family."
        )
    # Pareto k ignores scale, so it can be high even when the ratios are all but equal.
    if not (found.get("pareto_k", 0) <= MAX_PARETO_K or found["efficiency"] >= MIN_EFFICIENCY):
        problems.append(
            f"The variational approximation has a Pareto k of {found['pareto_k']:.2f}, above "
            f'{MAX_PARETO_K}, so it misses part of the posterior. Check it with method="nuts".'
        )
    if found.get("emulator_error", 0) > MAX_EMULATOR_ERROR:
        problems.append(
            f"The hyperparameters' log posterior has an error of {found['emulator_error']:.2f}. "
            'Fix some parameters of the kernel, use a simpler one, or use engine="pymc".'
        )
    if found.get("far_from_normal"):
        problems.append(
            "The data bound the field only loosely, so its posterior is far from the normal that "
            'stands for it, and the bands are likely too wide. Use engine="pymc".'
        )
    if found.get("route_error", 0) > MAX_ROUTE_ERROR:
        problems.append(
            f"The scalable route is still off by {found['route_error']:.2f} posterior sd at its "
            'finest. Use route="exact", or a rougher kernel.'
        )
    return problems
