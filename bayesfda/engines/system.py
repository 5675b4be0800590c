"""A problem with a quadratic log likelihood, packed for the kernels."""

from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines import kernels
from bayesfda.engines.problem import Problem
from bayesfda.engines.quadratic import Quadratic
from bayesfda.native import Packet
from bayesfda.runtime import chunks, for_each


class Integral(NamedTuple):
    """What is left when the coefficients are integrated out, with derivatives in log lam."""

    log_det: float
    squares: float  # the residual sum of squares plus the penalty, at their minimum
    d_log_det: Array
    d_squares: Array

    @property
    def edf(self) -> Array:
        """Each scale's share of the penalised coefficients' degrees of freedom."""
        return -self.d_log_det


class System:
    """Works in lam, the weight of each penalty: (sigma / tau)**2 if collapsed, else 1 / tau**2."""

    def __init__(self, problem: Problem, quadratic: Quadratic, fixed: Array | None = None) -> None:
        self.problem, self.quadratic = problem, quadratic
        self.fixed = problem.fixed if fixed is None else fixed
        self.packet = packet = Packet(kernels.SLOTS)
        self.table, groups = packet.table, problem.groups
        self.u_scale = np.repeat([g.scale for g in groups], [g.block.prior.size for g in groups])
        packet.put(kernels.WITHIN, quadratic.within)
        packet.put(kernels.BETWEEN, quadratic.between.reshape(-1, problem.size + 1))
        packet.put(kernels.BUCKETS, quadratic.buckets)
        packet.put(kernels.PENALTIES, problem.penalties)
        packet.put(kernels.FIXED, self.fixed)
        packet.put(kernels.PRIMARY, [groups[-1].scale if groups else -1], np.int64)
        packet.put(kernels.CROSS, quadratic.cross)
        packet.put(kernels.U_SCALE, self.u_scale, np.int64)
        packet.put(kernels.U_INFORMATION, quadratic.information)
        packet.put(kernels.U_SCORE, quadratic.score)
        packet.put(kernels.COUPLING, quadratic.coupling)
        packet.put(kernels.GROUPS, [g.block.group + g.span.start for g in groups], np.int64)

    def integrate(self, log_lam: Array) -> Integral:
        slopes = np.zeros((2, log_lam.size))
        log_det, squares = kernels.integrate(self.table, log_lam, slopes)
        for _, _, k, span in self.problem.groups[:-1]:
            information, lam = self.quadratic.information[span], np.exp(log_lam[k])
            u = self.quadratic.score[span] / (information + lam)
            log_det += np.log1p(information / lam).sum()
            squares -= u @ self.quadratic.score[span]
            slopes[:, k] = -(information / (information + lam)).sum(), lam * u @ u
        return Integral(log_det, squares, *slopes)

    def total_edf(self, integral: Integral) -> float:
        flat = self.problem.unpenalised.size * self.problem.family.predictors
        return flat + float(integral.edf.sum())

    def place(self, log_lam: Array, z: Array) -> Array:
        """Turn standardised rows `z` into coefficients, in place, each with its row of log lam.

        Returns each row's log determinant and sum of squares. `z` may have no columns.
        """
        integrals, log_lam = np.empty((len(z), 2)), np.ascontiguousarray(log_lam)

        def work(rows: slice) -> None:
            kernels.place(self.table, log_lam[rows], z[rows], integrals[rows])

        cost = self.problem.size**3 / 20 + z.shape[1] * self.problem.size + 3000
        for_each(work, chunks(len(z), int(2e7 / cost)), "Coefficients")
        return integrals

    def mean(self, log_lam: Array) -> Array:
        values = np.zeros((1, self.problem.size + self.problem.group_count))
        self.place(log_lam[None], values)
        return values[0]

    def precision(self, log_lam: Array) -> Array:
        """The prior precision of every unknown."""
        lam = np.exp(log_lam)
        return np.append(self.fixed + lam @ self.problem.penalties, lam[self.u_scale.astype(int)])

    def curvature(self, log_lam: Array) -> Array:
        """The data's part of theta's precision, with the groups integrated out."""
        form = self.quadratic.within
        if self.problem.groups:
            lam = np.exp(log_lam[self.problem.groups[-1].scale])
            shares = lam / (self.quadratic.buckets[:, 0] + lam)
            form = form + np.tensordot(shares, self.quadratic.between, 1)
        return form[:-1, :-1]
