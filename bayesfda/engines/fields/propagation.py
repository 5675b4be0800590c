"""Expectation propagation, for data that say too little about each row for Laplace's method.

A binary outcome or a zero count bounds its predictor on one side only. The posterior's mode is then
far from its bulk. Here each row's likelihood is replaced by the normal factor that gives its
predictor the right mean and variance.
"""

import numpy as np
from scipy.special import logsumexp

from bayesfda.arrays import Array
from bayesfda.engines.fields.conditional import Conditional
from bayesfda.likelihood import Curvature

MAX_SITES = 1000  # each sweep needs the variance at every site
MAX_SWEEPS = 80
TOLERANCE = 1e-3  # in posterior sds; the marginal likelihood's error is of its square
NODES = np.linspace(-7, 7, 71)[:, None]
LOG_WEIGHTS = -0.5 * NODES**2 - logsumexp(-0.5 * NODES**2)


class Propagated(Conditional):
    """It starts from each row's precision and linear term. Its `mode` is the posterior mean."""

    def _solve(self, linear: Array, free: Array) -> None:
        weights, pulls, none, problem = linear, free, np.zeros(0), self.problem
        psi = np.tile(self.dispersions, (len(NODES), 1))
        for sweep in range(MAX_SWEEPS):
            self.factors = weights, pulls
            self.curvature = Curvature.of_weights(weights)
            self._factorise()
            self.mode = self.gaussian.solve(self.pull(pulls[None], none, 0 * pulls[None], none))
            mean, variance = self.linear_part(self.mode)[0], self._variances()
            grid = mean + np.sqrt(variance) * NODES
            logs = problem.likelihood.of_draws(grid[:, None] + problem.offset, psi).logp
            logs += LOG_WEIGHTS - grid * (pulls - 0.5 * weights * grid)
            totals = logsumexp(logs, axis=0)
            shares = np.exp(logs - totals)
            shift = (shares * NODES).sum(axis=0)
            spread = np.maximum((shares * (NODES - shift) ** 2).sum(axis=0), 0.02)
            gain = np.maximum((1 / spread - 1) / variance, -weights)
            if not max(np.abs(shift).max(), np.abs(gain * variance).max()) > TOLERANCE:
                break
            damping = 0.8 if sweep < 12 else 0.4
            target = mean + np.sqrt(variance) * shift
            pulls = pulls + damping * (target * (1 / variance + gain) - mean / variance)
            weights = weights + damping * gain
        self.state = mean[None], none
        self.log_marginal = float(totals.sum() + 0.5 * (self.factors[1] @ mean - self.log_det))

    def _variances(self) -> Array:
        """Of each row's predictor."""
        gaussian, index, columns, own = self.gaussian, self.index, self.columns, np.zeros(1)
        if index is not None:
            columns = columns - index.value[:, None] * gaussian.regression[index.group]
            sites = gaussian.conditioned.solve(np.eye(index.prior.size)).diagonal()
            own = index.value**2 * sites[index.group]
        return own + np.einsum("ij,ji->i", columns, gaussian.factor.solve(columns.T))

    def row_factors(self) -> tuple[Array, Array]:
        return self.factors
