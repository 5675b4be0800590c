"""Expectation propagation: a normal reading that stands in for each binary or count one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesfda.arrays import Array
from bayesfda.families import Family, Response
from bayesfda.latent.quadrature import IntegratedLikelihood
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.covariance import CurveCovariance
from bayesfda.responses.sums import Readings, Sums

LEAST_WEIGHT = 1e-5  # in the family's units
FAR = 10.0  # a site's squared distance from its cavity, over its own variance
DAMPING = 0.8


@dataclass(frozen=True, eq=False)
class Sites:
    """Reading i counts as exp(constants[i] - weights[i] (y[i] - eta)**2 / 2), where eta is its
    predictor less the offset of `response`.

    An outlier's site is all but a straight line: a huge y with next to no weight. `excess` is what
    such sites add to the sum of squares, whatever the predictor.
    """

    family: Family
    response: Response
    psi: Array
    y: Array
    weights: Array
    constants: Array
    psi_precision: Array
    change: float = np.inf
    excess: float = 0.0

    @classmethod
    def first(cls, family: Family, response: Response, psi: Array) -> "Sites":
        zero = np.zeros(response.y.size)
        sites = cls(family, response, psi, zero, zero, zero, np.zeros(psi.size))
        return sites._matched(zero, zero + family.unit**2, 1.0, learn_psi=False)

    def readings(self, plain: Readings) -> Readings:
        weights = self.weights * self.family.unit**2
        return replace(plain, y=self.y, weights=weights, excess=self.excess)

    def updated(
        self, readings: Readings, blocks: Sequence[VaryingBlock], theta: Array,
        covariance: CurveCovariance, codes: Array | None, learn_psi: bool,
    ) -> "Sites":  # fmt: skip
        """After one sweep, with the coefficients held at `theta`."""
        mix, basis = np.append(-theta, 1.0)[:, None], covariance.basis
        batches, (mean, variance) = list(readings.batches(mix.size)), np.empty((2, self.y.size + 1))
        residuals = [readings.cells(blocks, batch) @ mix for batch in batches]
        parts = [readings.part(e.copy(), basis, b) for e, b in zip(residuals, batches, strict=True)]
        fits = covariance.curves(Sums(np.zeros((1, 1)), parts), codes)
        for batch, residual, fit in zip(batches, residuals, fits, strict=True):
            B, unit = readings.table(basis, batch), self.family.unit
            mean[batch.readings] = (
                self.y[batch.readings] - unit * (residual - B[:, None] @ fit.total)[..., 0]
            )
            variance[batch.readings[:, 0]] = unit**2 * ((B @ fit.total_covariance) * B).sum(axis=2)
        mean, variance = mean[:-1], variance[:-1]  # the last took the padding
        kept = np.maximum(1 - self.weights * variance, 1e-3)
        cavity = self.y - (self.y - mean) / kept
        return self._matched(cavity, variance / kept, DAMPING, learn_psi)

    def _matched(self, mean: Array, variance: Array, share: float, learn_psi: bool) -> "Sites":
        """Each site moves a predictor from N(mean, variance) to the moments its reading gives."""
        unit, psi = self.family.unit, self.psi
        sd, eta = np.sqrt(variance) + 1e-8 * unit, (mean + self.response.offset)[None]
        likelihood = IntegratedLikelihood(
            self.family, self.response, eta, psi, sd[None, None, None]
        )
        found, d_sd = likelihood.with_slopes(eta[None], psi[None])
        slope, precision = found.d_eta[0, 0], self.psi_precision
        bend = np.clip(slope**2 - d_sd.ravel() / sd, LEAST_WEIGHT / unit**2, 0.999 / sd**2)
        weights, y = bend / (1 - variance * bend), mean + slope / bend
        constants = found.logp[0] + 0.5 * (slope**2 / bend + np.log1p(weights * variance))
        if learn_psi and psi.size:
            moved = likelihood.of_draws(
                np.tile(eta, (psi.size, 1, 1)), psi + 0.01 * np.eye(psi.size)
            )
            prior = np.asarray(self.family.psi_prior.fixed)
            precision = np.abs(found.d_psi[0] - np.diag(moved.d_psi)) / 0.01 + prior
            pull = found.d_psi[0] - prior * (psi - self.family.psi_mean)
            psi = psi + np.clip(share * pull / precision, -1, 1)
        pulls = share * weights * y + (1 - share) * self.weights * self.y
        weights = share * weights + (1 - share) * self.weights
        moves = pulls - self.weights * self.y - (weights - self.weights) * mean
        moves *= sd / np.sqrt(1 + weights * variance)
        change = float(np.sqrt(np.mean(moves**2)))
        y = pulls / weights
        excess = float((weights * (y - mean) ** 2 - FAR).clip(0)[weights * variance < 0.01].sum())
        return Sites(
            self.family, self.response, psi, y, weights, constants, precision, change, excess
        )
