"""What the readings say about each curve's scores, in a form that any prior can be put on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfda.arrays import Array
from bayesfda.components.expansion import Expansion
from bayesfda.components.pilot import learn_expansion
from bayesfda.data.curves import Curves
from bayesfda.messages import check_whole
from bayesfda.stored import Stored

EXACT = 1e-9  # the least variance of a score's error
SHAPE_DRAWS = 200
CURVES_A_COMPONENT = 6
LEAST_CURVES = 8


@dataclass(frozen=True, eq=False)
class Evidence:
    """The scores' posterior under a standard normal prior, from which the likelihood follows."""

    means: Array  # (curves, scores)
    covariances: Array  # (patterns, scores, scores): one pattern in all, or one for each curve

    def __len__(self) -> int:
        return len(self.means)

    @property
    def size(self) -> int:
        return self.means.shape[1]

    @cached_property
    def measurements(self) -> tuple[Array, Array, Array]:
        """F, z and v such that the likelihood is that of ``z ~ N(F scores, diag(v))``."""
        errors, directions = np.linalg.eigh(self.covariances)
        errors = np.clip(errors, EXACT, 1 - EXACT)
        reach = np.sqrt(1 - errors)
        values = (self.means[:, None] @ directions)[:, 0] / reach
        return reach[..., None] * directions.mT, values, errors

    @property
    def precisions(self) -> Array:
        loadings, _, errors = self.measurements
        return (loadings.mT / errors[:, None]) @ loadings

    @property
    def linear(self) -> Array:
        """The log likelihood is ``linear @ s - s @ precisions @ s / 2``."""
        loadings, values, errors = self.measurements
        return ((values / errors)[:, None] @ loadings)[:, 0]


@dataclass(frozen=True, eq=False)
class Reduction(Stored):
    """Curves as their first `size` principal component scores, each over its sd.

    The weaker components still count, as noise. `shapes` are draws about the fit `centre`.
    """

    centre: Expansion
    shapes: Expansion
    size: int

    @classmethod
    def learn(
        cls, curves: Curves, name: str, wanted: int | None, most: int, least_reliability: float
    ) -> "Reduction":
        """Keep `wanted` components, or up to `most` whose scores the readings say enough about."""
        if len(curves) < LEAST_CURVES:
            raise ValueError(
                f"{name} has {len(curves)} curves, and at least {LEAST_CURVES} are needed."
            )
        if wanted is not None:
            check_whole("n_components", wanted, 1, (len(curves) - 2) // 2)
        shapes = learn_expansion(curves, SHAPE_DRAWS, name)
        loadings = shapes.functions * np.sqrt(shapes.variances[..., None] / len(shapes))
        pooled = np.linalg.qr(np.vstack(list(loadings)), mode="r")[None]
        mean, noise = shapes.mean.mean(axis=0)[None], np.median(shapes.noise)[None]
        centre = Expansion.of_loadings(
            shapes.basis, shapes.level, mean, pooled, noise, profile=shapes.profile
        )
        whole = cls(centre.leading(shapes.rank), shapes, shapes.rank)
        if wanted is None:
            errors = whole.evidence(curves[:: 1 + len(curves) // 500]).covariances.mean(axis=0)
            reliable = np.cumprod(1 - np.diag(errors) >= least_reliability).sum()
            wanted = max(min(int(reliable), most, len(curves) // CURVES_A_COMPONENT), 1)
        return cls(whole.centre, shapes, min(wanted, shapes.rank))

    @property
    def sds(self) -> Array:
        return np.sqrt(self.centre.variances[0, : self.size])

    def evidence(self, curves: Curves) -> Evidence:
        batches = list(self.centre.batches(curves))
        is_uniform = len(batches) == 1 and len(batches[0].rows) == 1
        means = np.empty((len(curves), self.size))
        covariances = np.empty((1 if is_uniform else len(curves), self.size, self.size))
        for batch in batches:
            scores = self.centre.scores(batch)
            root = scores.root[:, :, : self.size] / self.sds[:, None]
            means[batch.rows] = scores.mean[:, 0, :, : self.size] / self.sds
            covariances[[[0]] if is_uniform else batch.rows] = root @ root.mT
        return Evidence(means, covariances)

    def coefficients(self, weights: Array, with_mean: bool = False) -> Array:
        """Combine the eigenfunctions by (draws, functions, size), into (functions, basis, draws).

        The models of the scores know nothing of the components' own error. Each draw therefore
        gains what one of the `shapes` has outside the components' span.
        """
        basis, functions = self.centre.basis, self.centre.functions[0]
        inner = basis.inner_products * (basis.high - basis.low)
        outside = np.eye(basis.size) - inner @ functions.T @ functions
        own, drawn = functions[: self.size], self.shapes.functions
        moved = own + own @ inner @ drawn.mT @ drawn @ outside
        paired = np.arange(len(weights)) % len(moved)
        result = weights @ moved[paired]
        if with_mean:
            means = self.centre.mean + (self.shapes.mean - self.centre.mean) @ outside
            result += means[paired, None]
            result[..., 0] += self.centre.level
        return result.transpose(1, 2, 0)
