r"""The model behind registration. With t scaled to [0, 1], curve i is

.. math:: y_i(t) = (1 + a_i(t))\,\mu(g_i(t)) + b_i(t) + \text{noise}.

The template :math:`\mu` is a P-spline, and :math:`g_i` is the inverse of the warp. The gain
:math:`a_i` and the offset :math:`b_i` take up differences of height and shape, so that the warp
need not. All three are cubic splines on one set of knots, the clock. A curve's effects (those of
its warp, gain and offset, in that order) are independent normals, with variances learned from all
the curves.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.stored import Stored

CLOCK_SIZE = 16
GAINS = 4
MAX_WARP_SIZE = 12
SHIFT_MARGIN = 0.3  # a shifted template reaches this far past either end of the domain
FIRST_SD = (0.2, 0.2, 0.3)  # the prior's guess at the smoothest effect of a warp, gain and offset
FIRST_SPREAD = 4.0  # the prior sd of that effect's log variance
DECAY = 3.0  # the variance of the k-th effect falls about as k to the minus this
DECAY_SPREAD = 1.5  # give or take this much in its logarithm, from one effect to the next


def _spline(size: int, margin: float = 0.0) -> Basis:
    return Basis.build("t", -margin, 1 + margin, BasisKind(), (size,))


@dataclass(frozen=True, eq=False)
class WarpModel(Stored):
    """`bends` maps a warp's effects to the log steps of its B-spline coefficients.

    Positive steps make g strictly increasing. Without `bends`, a warp is a shift.
    """

    template: Basis
    clock: Basis
    bends: Array | None
    gains: int
    offsets: int

    @classmethod
    def smooth(cls, size: int, warp_size: int) -> "WarpModel":
        bends = np.ascontiguousarray(_spline(CLOCK_SIZE - 1).rotation[:, 1 : 1 + warp_size])
        return cls(_spline(size), _spline(CLOCK_SIZE), bends, GAINS, CLOCK_SIZE)

    @classmethod
    def shift(cls, size: int) -> "WarpModel":
        template = _spline(round(size * (1 + 2 * SHIFT_MARGIN)), SHIFT_MARGIN)
        return cls(template, _spline(CLOCK_SIZE), None, 2, 6)

    @property
    def warps(self) -> int:
        return 1 if self.bends is None else self.bends.shape[1]

    @property
    def curved(self) -> int:
        """The effects of the warp and gain. A curve is linear in the others."""
        return self.warps + self.gains

    @property
    def size(self) -> int:
        return self.curved + self.offsets

    @cached_property
    def gain_map(self) -> Array:
        return np.ascontiguousarray(self.clock.rotation[:, : self.gains])

    @cached_property
    def offset_map(self) -> Array:
        return np.ascontiguousarray(self.clock.rotation[:, : self.offsets])

    @cached_property
    def shares(self) -> Array:
        """How much of each step between the clock's coefficients falls within [0, 1]."""
        return np.concatenate([[1 / 6, 5 / 6], np.ones(CLOCK_SIZE - 5), [5 / 6, 1 / 6]])

    @cached_property
    def _sums(self) -> Array:
        """From steps to coefficients, of a spline that is 0 at 0."""
        sums = np.tri(CLOCK_SIZE, CLOCK_SIZE - 1, -1)
        return (sums - self.clock.unrotated(np.zeros(1)) @ sums).T

    def _steps(self, effects: Array, bends: Array) -> Array:
        steps = np.exp(np.clip(effects[..., : self.warps] @ bends.T, -10, 10))
        return steps / (steps @ self.shares)[..., None]

    def inverse_warp(self, effects: Array) -> Array:
        """The B-spline coefficients of g, for effects along the last axis."""
        if self.bends is None:
            return (np.arange(CLOCK_SIZE) - 1) / (CLOCK_SIZE - 3) - effects[..., :1]
        return self._steps(effects, self.bends) @ self._sums

    def jacobian(self, effects: Array) -> Array:
        """Of `inverse_warp`: shape (curves, coefficients, the warp's effects)."""
        if self.bends is None:
            return np.full((len(effects), CLOCK_SIZE, 1), -1.0)
        steps = self._steps(effects, self.bends)
        return self._sums.T @ (
            steps[:, :, None] * (self.bends - ((steps * self.shares) @ self.bends)[:, None])
        )

    def parts(self, effects: Array) -> tuple[Array, Array, Array]:
        """The B-spline coefficients of g, of 1 + a and of b."""
        gains, offsets = effects[:, self.warps : self.curved], effects[:, self.curved :]
        return self.inverse_warp(effects), 1 + gains @ self.gain_map.T, offsets @ self.offset_map.T

    def template_at(self, coefficients: Array, u: Array) -> Array:
        """One template, from its B-spline coefficients, at points of any shape."""
        inside = np.clip(u, self.template.low, self.template.high)
        return np.reshape(self.template.unrotated(inside.ravel()) @ coefficients, u.shape)

    @cached_property
    def reach(self) -> Array:
        """The mean square over t by which a small effect moves the warp."""
        moves = self.clock.unrotated(np.linspace(0, 1, 51)) @ self.jacobian(
            np.zeros((1, self.size))
        )
        return (moves[0] ** 2).mean(axis=0)

    @cached_property
    def penalty(self) -> Array:
        """On the second differences of the template's coefficients."""
        root = np.diff(np.eye(self.template.size), 2, axis=0)
        return root.T @ root

    @cached_property
    def hyperprior(self) -> tuple[Array, Array]:
        """The mean and precision of the effects' log variances: three random walks."""
        means, roots = [], []
        for size, sd in zip((self.warps, self.gains, self.offsets), FIRST_SD, strict=True):
            means.append(2 * np.log(sd) - DECAY * np.log(np.arange(1, size + 1)))
            spreads = np.where(np.arange(size), DECAY_SPREAD, FIRST_SPREAD)
            roots.append((np.eye(size) - np.eye(size, k=-1)) / spreads[:, None])
        root = block_diag(*(root for root in roots if root.size))
        return np.concatenate(means), root.T @ root
