"""The densities that NUTS and ADVI work on, and the way from their points to coefficients."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines import kernels, series
from bayesfda.engines.emulator import Emulator, emulate
from bayesfda.engines.mode import Mode, residual_df
from bayesfda.engines.system import System
from bayesfda.engines.warp import Warp
from bayesfda.runtime import chunks, for_each

SERIES_TOLERANCE = 0.02  # in the log density
EMULATED_COST = 60_000  # a gradient that takes more nanoseconds than this is worth avoiding
EMULATED_SIZE = 12


class Density:
    """A log density of the hyperparameters, and perhaps more, that is roughly standard normal."""

    name: ClassVar[str]
    kernel: ClassVar[Callable[[Array, Array, Array], float]]
    tune: ClassVar[int]
    target_accept: ClassVar[float]

    def __init__(self, mode: Mode) -> None:
        # A system of its own: several fits of one model may run at once.
        mode = replace(mode, system=System(mode.problem, mode.system.quadratic, mode.system.fixed))
        self.mode, self.table = mode, mode.system.table
        packet, problem = mode.system.packet, mode.problem
        packet.put(kernels.HELD, mode.log_lam)
        packet.put(kernels.FREE, problem.free, np.int64)
        packet.put(kernels.HYPERPRIOR, problem.hyperprior)
        self.hyper_size = len(problem.hyperprior)
        unknowns = 0 if problem.collapsed else problem.size + problem.group_count
        self.joint_size = self.hyper_size + (0 if problem.collapsed else problem.size)
        self.is_cheap = problem.collapsed
        self.size, self.warp = self.hyper_size + unknowns, Warp.fit(mode)
        packet.put(kernels.WARP, self.warp.control)

    @property
    def c_function(self) -> Any:
        return kernels.c_function(self.name)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The log density and its gradient at each row."""
        logp, gradients, kernel = np.empty(len(points)), np.zeros(points.shape), type(self).kernel

        def work(rows: slice) -> None:
            for row in range(rows.start, rows.stop):
                logp[row] = kernel(self.table, points[row], gradients[row])

        for_each(work, chunks(len(points), int(3e6 / self.cost)), "Fitting")
        return logp, gradients

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that one gradient takes."""
        return 2000 + self.mode.problem.size**3 / 20

    def stand_in(self, rng: np.random.Generator) -> Emulator | None:
        """An interpolant to sample in its place, if that pays."""
        return None

    def means(self, points: Array) -> Array:
        """The mean of theta and u, given each row."""
        problem = self.mode.problem
        values = np.zeros((len(points), problem.size + problem.group_count))
        values[:, : points.shape[1] - self.hyper_size] = points[:, self.hyper_size :]
        self.mode.system.place(self.mode.log_lams(self.warp(points)), values)
        return values

    def unknowns(self, points: Array, rng: np.random.Generator) -> Array | None:
        """A draw of theta and u given each row, or None if the points must be drawn again."""
        return self.means(points)


class CollapsedDensity(Density):
    """For a Gaussian response: the coefficients are integrated out, and then drawn exactly."""

    name, kernel = "collapsed", kernels.collapsed_density
    tune, target_accept = 200, 0.88

    def __init__(self, mode: Mode) -> None:
        super().__init__(mode)
        self.mode.system.packet.put(kernels.RESIDUAL_DF, [residual_df(mode.problem)])
        self.has_series = series.install_series(self.mode, self.warp)

    @property
    def cost(self) -> float:
        return 2000 if self.has_series else super().cost

    def stand_in(self, rng: np.random.Generator) -> Emulator | None:
        if self.cost < EMULATED_COST or self.size > EMULATED_SIZE:
            return None
        return emulate(lambda x: self(x)[0], np.zeros(self.size), np.eye(self.size), rng, first=15)

    def unknowns(self, points: Array, rng: np.random.Generator) -> Array | None:
        problem, hyperparameters = self.mode.problem, self.warp(points)
        log_lam = self.mode.log_lams(hyperparameters)
        values = rng.standard_normal((len(points), problem.size + problem.group_count))
        values *= np.exp(hyperparameters[:, -1:])
        exact = self.mode.system.place(log_lam, values)
        if self.has_series and series.series_error(self.mode, log_lam, exact) > SERIES_TOLERANCE:
            series.remove_series(self.mode)
            self.has_series = False
            return None
        return values


class WhitenedDensity(Density):
    """For any family: the coefficients are standardised by their Laplace approximation."""

    name, kernel = "whitened", kernels.whitened_density
    tune, target_accept = 150, 0.85

    def __init__(self, mode: Mode) -> None:
        super().__init__(mode)
        packet, problem = self.mode.system.packet, mode.problem
        family, columns = problem.family, problem.columns
        parts = chunks(len(columns), kernels.TILE)
        tiles = np.zeros((len(parts), columns.shape[1], kernels.TILE), np.float32)
        for tile, rows in zip(tiles, parts, strict=True):
            tile[:, : rows.stop - rows.start] = columns[rows].T
        packet.put(kernels.COLUMNS, tiles, np.float32)
        slots = (kernels.Y, kernels.EXTRA, kernels.WEIGHTS)
        for slot, values in zip(slots, problem.likelihood.data, strict=True):
            packet.put(slot, values)
        packet.put(kernels.OFFSET, problem.offset)
        packet.put(kernels.PSI_MEAN, family.psi_mean)
        packet.put(kernels.CONSTANTS, family.constants)
        packet.put(kernels.GROUP_VALUES, [groups.block.value for groups in problem.groups])
        packet.put(kernels.GROUP_PREDICTORS, [g.predictor for g in problem.groups], np.int64)
        system, log_lam = self.mode.system, mode.log_lam
        prior = np.diag(system.precision(log_lam)[: problem.size])
        self.hook = problem.hook(system.mean(log_lam), lambda: system.curvature(log_lam) + prior)
        shape = (family.kernel_address, family.predictors, columns.shape[1], *self.hook.addresses)
        packet.put(kernels.FAMILY, shape, np.int64)

    @property
    def cost(self) -> float:
        return super().cost + self.mode.problem.design.rows * (5 + self.mode.problem.size / 5)

    def means(self, points: Array) -> Array:
        values = super().means(points)
        self.hook.finish(values)
        return values


def density_at(mode: Mode) -> Density:
    return CollapsedDensity(mode) if mode.problem.collapsed else WhitenedDensity(mode)
