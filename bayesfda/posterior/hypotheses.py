"""Tests that a term is zero, or linear."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.fit import BlockFit

DESIGN_ROWS = 10_000


@dataclass(frozen=True)
class TestResult:
    """`p` is small when the `null` fails. `statistic` is roughly chi-squared on `df` under it."""

    label: str
    null: str
    statistic: float
    df: float
    p: float

    def __str__(self) -> str:
        return (
            f"{self.label} is {self.null}: p = {self.p:.3g} "
            f"(statistic {self.statistic:.1f} on {self.df:.3g} df)"
        )


def informed_directions(block: Block, fit: BlockFit, tested: Array, rows: int) -> Array:
    """Draws of the tested part's fitted values, in the directions where the data have a say.

    Those are the directions of largest posterior variance, as many as the part has degrees of
    freedom. In the others the prior holds the fit near zero, and they would only dilute the test.
    """
    columns = block.columns(np.arange(0, rows, 1 + rows // DESIGN_ROWS))
    allowed = np.column_stack([np.ones(len(columns)), columns[:, ~tested]])
    columns = columns[:, tested] - allowed @ np.linalg.lstsq(allowed, columns[:, tested])[0]
    root = np.linalg.qr(columns, mode="r")
    penalised = block.prior.penalties > 0
    flat = min(fit.flat, int((tested & ~penalised.any(axis=0)).sum()))
    # A scale counts if most of the coefficients that it holds are tested.
    counted = (penalised & tested).sum(axis=1) > 0.95 * penalised.sum(axis=1)
    results = []
    parts = np.split(fit.coefficients[tested], len(fit.scale_edf), axis=1)
    for coefficients, edf in zip(parts, fit.scale_edf, strict=True):
        values = root @ coefficients if penalised.any() else coefficients
        spread = values.std(axis=1)
        if not penalised.any():
            results.append(values[spread > 0] / spread[spread > 0, None])
            continue
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(values)))
        rank = min(
            max(int(np.ceil(flat + edf[counted].sum())), 1),
            (variances > 1e-10 * variances[-1]).sum(),
        )
        results.append(directions[:, len(variances) - rank :].T @ values)
    return np.vstack(results)


def wald_test(draws: Array, residual_df: float | None) -> tuple[float, float, float]:
    """The statistic, df and p for a mean of zero: an F test with `residual_df`, else chi2."""
    rank, count = draws.shape
    if not rank:
        raise ValueError("The term is aliased with others and was dropped, so it has no test.")
    if count < 4 * rank:
        raise ValueError(f"This test has {rank} dimensions, and needs at least {4 * rank} draws.")
    mean = draws.mean(axis=1)
    statistic = float(mean @ np.linalg.solve(np.atleast_2d(np.cov(draws)), mean))
    statistic *= (count - rank - 2) / (count - 1)  # the inverse of a sample covariance is too large
    if residual_df is None:
        return statistic, rank, float(special.chdtrc(rank, statistic))
    return statistic, rank, float(special.fdtrc(rank, max(residual_df, 1), statistic / rank))


def variance_test(ratios: Array) -> tuple[float, float, float]:
    """From the likelihood ratios of variances against zero. Half the time a null one is zero."""
    if np.isnan(ratios).any():
        raise ValueError("A term whose tau is fixed cannot be tested against zero.")
    statistic, count = float(ratios.sum()), np.arange(1, ratios.size + 1)
    chances = special.binom(ratios.size, count) / 2**ratios.size
    p = float(chances @ special.chdtrc(count, statistic)) if statistic > 1e-4 else 1.0
    return statistic, ratios.size, p
