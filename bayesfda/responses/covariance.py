"""The residuals' covariance: a curve B r for each row, a curve B u for each group, and noise.

Generalised least squares integrates out r, and then u. The covariances of r and of u are free,
and are found by EM. Correlations are shrunk more the rougher the functions and fewer the curves.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array
from bayesfda.responses.axis import Functions, Indicators
from bayesfda.responses.sums import Part, Sums
from bayesfda.stored import Stored

NOISE_FLOOR = 1e-8
TAPER = 2.0  # function k keeps the share n / (n + TAPER k**2) of its squared correlations
TOLERANCE = 2e-3


class Groups(NamedTuple):
    """What the curves of each group say of its u."""

    information: Array  # (groups, size, size)
    score: Array  # (groups, size, columns)


@dataclass(frozen=True, eq=False)
class CurveCovariance(Stored):
    """In squared units of the axis. `spare` is the degrees of freedom behind `own` and `shared`."""

    basis: Functions
    own: Array
    noise: float
    shared: Array | None = None
    spare: tuple[float, float] = (np.inf, np.inf)

    @classmethod
    def first(
        cls, basis: Functions, has_groups: bool, noise: float, size: float
    ) -> "CurveCovariance":
        rough = basis.roughness[basis.roughness > 0]
        shares = (
            1 / np.sqrt(1 + basis.roughness / rough.min()) if rough.size else np.ones(basis.size)
        )
        own = np.diag(size * shares / (shares.sum() if rough.size else 1) / (1 + has_groups))
        return cls(basis, own, noise if rough.size else NOISE_FLOOR, own if has_groups else None)

    def on(self, basis: Functions) -> "CurveCovariance":
        """On a larger basis, whose new functions get a little variance."""
        assert not isinstance(basis, Indicators)
        t = np.linspace(basis.low, basis.high, 4 * basis.size)
        moved = np.linalg.lstsq(basis(t), self.basis(t))[0]
        more = CurveCovariance.first(basis, False, 1, 0.01 * np.trace(self.own)).own
        shared = None if self.shared is None else moved @ self.shared @ moved.T + more
        return replace(self, basis=basis, own=moved @ self.own @ moved.T + more, shared=shared)

    def uncorrelated(self) -> "CurveCovariance":
        """With no correlation between the functions' coefficients."""
        shared = None if self.shared is None else np.diag(np.diag(self.shared))
        return replace(self, own=np.diag(np.diag(self.own)), shared=shared)

    @cached_property
    def roots(self) -> list[Array]:
        """Lower triangular, for `own` and for any `shared`."""
        matrices = [self.own] if self.shared is None else [self.own, self.shared]
        return [np.linalg.cholesky(m + np.diag(1e-10 * np.diag(m) + 1e-30)) for m in matrices]

    def inner(self, information: Array, level: int) -> Array:
        root = self.roots[level]
        return np.eye(len(root)) + root.T @ information @ root

    def posterior(self, information: Array, level: int) -> Array:
        """The covariance of r (level 0) or of u (level 1), given so much information."""
        root = self.roots[level]
        return root @ np.linalg.inv(self.inner(information, level)) @ root.T

    def absorbed(self, part: Part) -> tuple[Array, Array]:
        """The map P from B'Wy to the mean of r, whose covariance is P times the noise's; and
        what then remains of the part, as information and score for u."""
        P = self.posterior(part.gram / self.noise, 0) / self.noise
        return P, (np.eye(P.shape[1]) - part.gram @ P) / self.noise

    def groups(self, parts: list[Part], passes: list[Array], codes: Array) -> Groups:
        size, columns = parts[0].cross.shape[2:]
        found = Groups(*(np.zeros((codes.max() + 1, size, last)) for last in (size, columns)))
        for part, passed in zip(parts, passes, strict=True):
            np.add.at(found.information, codes[part.rows], (passed @ part.gram)[:, None])
            np.add.at(found.score, codes[part.rows], passed[:, None] @ part.cross)
        return found

    def form(self, sums: Sums, codes: Array | None) -> tuple[Array, Groups | None]:
        """[X y]' V^-1 [X y], where V is the covariance of all the readings."""
        form, passes = sums.square.copy(), []
        for index, part in enumerate(sums.parts):
            P, passed = self.absorbed(part)
            passes.append(passed)
            form -= _inner_sum(part.cross, P[:, None] @ part.cross)
            if not index and sums.rest is not None:
                form[-1, -1] -= (sums.rest * (P[0] @ sums.rest)).sum()
        form, groups = form / self.noise, None
        if codes is not None:
            groups = self.groups(sums.parts, passes, codes)
            form -= _inner_sum(groups.score, self.posterior(groups.information, 1) @ groups.score)
        return (form + form.T) / 2, groups

    def curves(self, sums: Sums, codes: Array | None) -> Iterator["Fitted"]:
        """The posterior of r and u for each part, where the columns of `sums` are residuals."""
        absorbed = [self.absorbed(part) for part in sums.parts]
        if codes is not None:
            groups = self.groups(sums.parts, [passed for _, passed in absorbed], codes)
            unknown = self.posterior(groups.information, 1)
            means = unknown @ groups.score
        for part, (P, _) in zip(sums.parts, absorbed, strict=True):
            own, spread = P[:, None] @ part.cross, self.noise * P
            if codes is None:
                yield Fitted(part, own, spread, own, spread)
                continue
            taken, u = P @ part.gram, means[codes[part.rows]]
            own, left = own - taken[:, None] @ u, np.eye(P.shape[1]) - taken
            shared = unknown[codes[part.rows]].mean(axis=1)
            yield Fitted(
                part,
                own,
                spread + taken @ shared @ taken.mT,
                own + u,
                spread + left @ shared @ left.mT,
                (means, unknown),
            )

    def improved(self, sums: Sums, codes: Array | None, readings: int | None) -> "CurveCovariance":
        """One step of EM. The first column of `sums` is the residual, and the others are a square
        root of what the coefficients' uncertainty adds. Without `readings` the noise is held."""
        scatter, squares, count, shared = np.zeros(self.own.shape), np.trace(sums.square), 0, None
        for fitted in self.curves(sums, codes):
            part, own, spread, total, total_spread, _ = fitted
            scatter += _inner_sum(own.mT, own.mT) + part.members * spread.sum(axis=0)
            squares += (total * (part.gram[:, None] @ total - 2 * part.cross)).sum()
            squares += part.members * (part.gram * total_spread).sum()
            count += part.members * len(part.gram)
        if fitted.groups is not None:
            means, unknown = fitted.groups
            # One group fewer is a weak prior against variances of zero, which would not cover.
            total = _inner_sum(means.mT, means.mT) + unknown.sum(axis=0)
            shared = self._tapered(total, max(len(means) - 1, 3))
        noise = self.noise if readings is None else max(squares / readings, NOISE_FLOOR)
        return replace(self, own=self._tapered(scatter, count), noise=noise, shared=shared)

    def _keeps(self, count: float) -> Array:
        roughness = self.basis.roughness
        taper = TAPER * np.cumsum(roughness > 0) ** 2 if roughness.any() else 0 * roughness
        return np.sqrt(count / (count + taper + 1e-3))

    def _tapered(self, scatter: Array, count: int) -> Array:
        keeps = np.outer(*[self._keeps(count)] * 2)
        np.fill_diagonal(keeps, 1)
        return (scatter + scatter.T) * keeps / (2 * count)

    def change_from(self, other: "CurveCovariance") -> float:
        """In the variances, relative to their sum; for separate responses, each to its own."""
        new, old = (np.array([(root**2).sum(axis=1) for root in c.roots]) for c in (self, other))
        moved, total = np.abs(new - old).sum(axis=0), new.sum(axis=0)
        if isinstance(self.basis, Indicators):
            return float((moved / (total + self.noise)).max())
        noise_moved = abs(np.log(self.noise / other.noise)) / 3
        return float(max(moved.sum() / (total.sum() + self.noise), noise_moved))

    def learned(
        self, sums: Sums, codes: Array | None, readings: int | None, steps: int
    ) -> "CurveCovariance":
        found = self
        for _ in range(steps):
            found, last = found.improved(sums, codes, readings), found
            if found.change_from(last) < TOLERANCE:
                break
        return found

    def drawn_roots(self, count: int, seed: int) -> list[Array]:
        """Draws of `roots` about these, with the spread of a sample covariance's Cholesky factor.

        The first draws are the same whatever their `count`.
        """
        drawn = []
        for level, (root, spare) in enumerate(zip(self.roots, self.spare, strict=False)):
            first, second = np.random.default_rng([seed, level]).spawn(2)
            keeps, size = self._keeps(spare), len(root)
            below = np.tril(np.outer(keeps, keeps), -1)
            factors = first.standard_normal((count, size, size)) * below
            scales = np.sqrt(spare / second.chisquare(spare, (count, 1, size)))
            drawn.append(root @ ((factors / np.sqrt(spare) + np.eye(size)) * scales))
        return drawn


class Fitted(NamedTuple):
    """The means (patterns, curves, size, columns) and the mean covariances (patterns, size, size)
    of r and of r + u; and those of every group's u."""

    part: Part
    own: Array
    own_covariance: Array
    total: Array
    total_covariance: Array
    groups: tuple[Array, Array] | None = None


def _inner_sum(left: Array, right: Array) -> Array:
    """The sum of left' right over all the leading axes."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])


@dataclass(frozen=True, eq=False)
class Residuals(Stored):
    """What a fit keeps of its residual curves. `information` and `score` are those of `Groups`."""

    covariance: CurveCovariance
    noise: Array  # draws of its sd
    information: Array | None = None
    score: Array | None = None
