"""A Family's kernel on one data set: log densities, scores and curvatures."""

from typing import NamedTuple

import numba
import numpy as np

from bayesfda.arrays import Array
from bayesfda.families import Family, Response
from bayesfda.native import call_address

STEP = 1e-4


class Evaluation(NamedTuple):
    logp: Array  # (rows,)
    d_eta: Array  # (predictors, rows)
    d_psi: Array


class Curvature(NamedTuple):
    """Minus the second derivatives of the log likelihood."""

    eta_eta: Array  # (predictors, predictors, rows)
    psi_eta: Array  # (parameters, predictors, rows)
    psi_psi: Array

    @classmethod
    def of_weights(cls, weights: Array) -> "Curvature":
        """For one predictor, with psi held."""
        return cls(weights[None, None], np.zeros((0, 1, weights.size)), np.zeros((0, 0)))

    def clipped(self) -> "Curvature":
        """With no row bending the wrong way, as an outlier's does under Student's t."""
        eta_eta, own = self.eta_eta.copy(), np.arange(len(self.eta_eta))
        eta_eta[own, own] = np.maximum(eta_eta[own, own], 0)
        return self._replace(eta_eta=eta_eta)


class Likelihood:
    def __init__(self, family: Family, response: Response) -> None:
        self.family, self.response = family, response
        self.data = tuple(map(_writable, (*family.kernel_data(response), response.weights)))
        self.constants = family.constants
        self.log_constant = family.log_constant(response)

    def of_draws(self, eta: Array, psi: Array) -> Evaluation:
        """For draws along the *first* axis of eta (draws, predictors, rows) and of the results."""
        eta, psi = _writable(eta), _writable(psi)
        result = Evaluation(np.empty(eta.shape[::2]), np.empty_like(eta), np.zeros_like(psi))
        _run(self.family.kernel_address, *self.data, eta, psi, self.constants, *result)
        return result._replace(logp=result.logp + self.log_constant)

    def __call__(self, eta: Array, psi: Array) -> Evaluation:
        return Evaluation(*(part[0] for part in self.of_draws(eta[None], psi[None])))

    def curvature(self, eta: Array, psi: Array, size: int) -> Curvature:
        """In eta and the first `size` of psi, by central differences of the kernel's gradient."""
        count, rows = eta.shape
        result = Curvature(
            np.empty((count, count, rows)), np.empty((size, count, rows)), np.empty((size, size))
        )
        step = STEP * self.family.unit
        for j, shift in enumerate(step * np.eye(count)[:, :, None]):
            change = self(eta - shift, psi).d_eta - self(eta + shift, psi).d_eta
            result.eta_eta[j] = change / (2 * step)
        for j, shift in enumerate(STEP * np.eye(size, psi.size)):
            below, above = self(eta, psi - shift), self(eta, psi + shift)
            result.psi_eta[j] = (below.d_eta - above.d_eta) / (2 * STEP)
            result.psi_psi[j] = (below.d_psi - above.d_psi)[:size] / (2 * STEP)
        return result

    def deviances(self, eta: Array, psi: Array) -> Array:
        """Twice each row's log density at its best, less that at eta."""
        best = self(self.family.saturated(self.response, psi), psi).logp
        return np.maximum(2 * (best - self(eta, psi).logp), 0)

    def signed_deviances(self, eta: Array, psi: Array) -> Array:
        return np.sign(self(eta, psi).d_eta[0]) * np.sqrt(self.deviances(eta, psi))


def _writable(values: Array) -> Array:
    return np.require(values, float, ["C", "W"])


@numba.njit(cache=True, nogil=True)
def _run(
    address: int, y: Array, extra: Array, weights: Array, eta: Array, psi: Array, constants: Array,
    logp: Array, d_eta: Array, d_psi: Array,
) -> None:  # fmt: skip
    for s in range(len(eta)):
        call_address(
            address, (y, extra, weights, eta[s], psi[s], constants, logp[s], d_eta[s], d_psi[s])
        )
