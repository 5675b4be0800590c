"""The classical fit: a smoothed mean, and a smoothed covariance with its eigenfunctions.

The covariance B(s) C B(t)' and the noise variance are fitted by least squares to all products of
two residuals of one curve. Everything is in the directions in which the pooled B'B is diag(h) and
the roughness diag(p); the penalty makes the fit to complete curves a smoother on each side.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bayesfda.arrays import Array
from bayesfda.bases import Basis, BasisKind
from bayesfda.components.expansion import Expansion
from bayesfda.components.projection import Projection, diagonalise, level_and_unit, project
from bayesfda.data.curves import SPARSE_POINTS, Curves

FOLDS = 5
GROUPS = 40  # of curves, whose separate pulls on the fit give its uncertainty
KEPT = 0.9995  # the share of the variance whose eigenvalues are refitted
MAX_RANK = 20
FEW_INCOMPLETE = 0.1
FEW_POINTS = 10  # with fewer, even the roughest directions may hold signal
LIKELIHOOD_CURVES = 2000  # incomplete ones, that set the variances
LIKELIHOOD_ROUNDS = 25

type Solver = Callable[[Array], Array]  # from sums of products to covariances, for a stack


def pace_basis(
    curves: Curves, kind: BasisKind | None = None, span: tuple[float, float] | None = None,
    least: int = 0,
) -> Basis:  # fmt: skip
    points = np.median(curves.counts)
    most = max(30, min(points // 5, 100)) if _is_complete(curves) else 25
    size = min(int(np.clip(points // 2 + 3, 10, most)), curves.grid.size + 2)
    if _is_complete(curves) and size > 10:  # a sharper cut between what is kept and what is not
        kind = replace(kind or BasisKind(), order=3)
    return Basis.build("t", *(span or curves.domain), kind or BasisKind(), (max(size, least, 4),))


def _is_complete(curves: Curves) -> bool:
    lacking = np.mean(curves.counts != curves.grid.size)
    return not curves.is_ragged and bool(lacking <= FEW_INCOMPLETE)


@dataclass(frozen=True, eq=False)
class _Sums:
    """The batches in the directions V, with sums over each group of curves."""

    batches: list[Projection]
    V: Array
    count: int

    @cached_property
    def curves(self) -> int:
        return sum(batch.rows.size for batch in self.batches)

    @cached_property
    def readings(self) -> int:
        return sum(batch.readings for batch in self.batches)

    @cached_property
    def squares(self) -> float:
        return sum(float(batch.squares.sum()) for batch in self.batches)

    @property
    def floor(self) -> float:
        """The least variance."""
        return max(1e-10 * self.squares / self.readings, 1e-100)

    def less(self, mean: Array) -> "_Sums":
        return replace(self, batches=[batch.less(self.V @ mean) for batch in self.batches])

    @cached_property
    def grams(self) -> list[Array]:
        return [self.V.T @ batch.gram @ self.V for batch in self.batches]

    @cached_property
    def members(self) -> list[Array]:
        """For each batch, the number of each pattern's curves in each group."""
        found = []
        for batch in self.batches:
            keys = batch.rows % self.count * len(batch.rows) + np.arange(len(batch.rows))[:, None]
            found.append(np.bincount(keys.ravel(), minlength=self.count * len(batch.rows)))
        return [counts.reshape(self.count, -1).astype(float) for counts in found]

    def of_patterns(self, squares: list[Array]) -> Array:
        pairs = zip(self.members, squares, strict=True)
        total = sum(counts @ square.reshape(len(square), -1) for counts, square in pairs)
        return np.reshape(total, (self.count, *self.V.shape))

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The sums of B'y, and of its outer product."""
        linear = np.zeros((self.curves + -self.curves % self.count, len(self.V)))
        for batch in self.batches:
            linear[batch.rows.ravel()] = batch.linear.reshape(-1, len(self.V)) @ self.V
        grouped = linear.reshape(-1, self.count, len(self.V)).transpose(1, 0, 2)
        return grouped.sum(axis=1), grouped.mT @ grouped


def fit_pace(curves: Curves, basis: Basis, least: int, draws: int) -> Expansion:
    """Draw 0 is the estimate. The others move it to first order, as resampling curves would."""
    (level, _), n = level_and_unit(curves), len(curves)
    batches, groups = list(project(curves, basis, level)), min(GROUPS, n)
    pooled = sum(batch.repeats * batch.gram.sum(axis=0) for batch in batches) / n
    V, h, p = diagonalise(np.asarray(pooled), basis.roughness)
    seen = (p > 0) & (h > 1e-6)
    ratios = h[seen] / p[seen] if seen.any() else np.ones(1)
    lams = np.geomspace(ratios.min() / 100, ratios.max() * 30, 24)
    sums, penalties = _Sums(batches, V, groups), lams[:, None] * p
    grams = sums.of_patterns(sums.grams)
    for_mean, most_noise = np.vstack([penalties[:6:2] / 1000, penalties[::2]]) + 1e-10 / n, np.inf
    if _is_complete(curves):
        first_noise = _first_noise(sums.batches[0], V, h)
        most_noise = first_noise if curves.grid.size < FEW_POINTS else np.inf
        penalty = _complete_mean_penalty(sums, for_mean, h, first_noise)
    else:
        penalty = _general_mean_penalty(grams, sums.moments[0], n * for_mean)
    inverse = np.linalg.inv(grams.sum(axis=0) + np.diag(penalty))
    mean = inverse @ sums.moments[0].sum(axis=0)
    mean_pulls, sums = (sums.moments[0] - grams @ mean) @ inverse, sums.less(mean)
    if _is_complete(curves):
        solve = _complete_solver(sums, h + penalties, h, first_noise)
    else:
        solve = _general_solver(sums, grams, h + penalties, h)

    # The diagonal's excess is noise: one more equation, which is solved by elimination.
    products, gram, readings = sums.moments[1], grams.sum(axis=0), sums.readings
    raw, excess = solve(np.stack([products.sum(axis=0), gram]))
    noise = (sums.squares - (raw * gram).sum()) / max(readings - (excess * gram).sum(), 1e-9)
    root = np.linalg.cholesky(V.T @ basis.inner_products @ V)
    variances, vectors = np.linalg.eigh(
        root.T @ (raw - np.clip(noise, 0, most_noise) * excess) @ root
    )
    explained = np.cumsum(np.maximum(variances[::-1], 0))
    rank = int(np.searchsorted(explained, KEPT * explained[-1])) + 1
    rank = max(min(rank, MAX_RANK, n - 1, curves.grid.size - 1), least)
    vectors = vectors[:, ::-1][:, :rank]
    functions = np.linalg.solve(root.T, vectors)
    variances, noise = _least_squares_variances(sums, functions)
    if readings < n * max(curves.grid.size, SPARSE_POINTS) or curves.is_ragged:
        variances, noise = _likelihood_variances(sums, functions, variances, noise)
    order = np.argsort(-variances)[: max(least, (variances > 1e-6 * variances.max()).sum())]
    functions, variances, rank = functions[:, order], variances[order] * n / (n - 1), order.size
    # One that was asked for and is not found is put at the least variance that could be seen.
    variances[:least] = np.maximum(variances[:least], noise * np.sqrt(n) / readings)

    covariance = (functions * variances) @ functions.T
    fitted = sums.of_patterns([G @ covariance @ G for G in sums.grams]) + noise * grams
    duals = root @ vectors[:, order]
    pulls = (solve(products - fitted) @ duals).mT
    # A loading moves by no more than the root of the covariance's error, however weak it is.
    errors = np.sqrt(((pulls @ root) ** 2).sum(axis=(0, 2)))
    pulls /= np.sqrt(np.maximum(variances, errors))[:, None]
    # Within the span, a loading moves by half of a variance's change; the weaker moves for a pair.
    within = pulls @ duals
    pulls -= (within * (np.tri(rank) - np.eye(rank) / 2)) @ functions.T
    half = np.random.default_rng(0).standard_normal(((draws + 1) // 2, groups))
    half = (half - half.mean(axis=1, keepdims=True)) * np.sqrt(groups / (groups - 1))
    weights = np.vstack([0 * half[:1], half, -half])[:draws]
    loadings = (functions * np.sqrt(variances)).T + np.tensordot(weights, pulls, 1)
    spare = max(readings - n * rank, n)
    noises = np.sqrt(noise) * np.exp(weights[:, 0] / np.sqrt(2 * spare))
    return Expansion.of_loadings(
        basis, level, (mean + weights @ mean_pulls) @ V.T, loadings @ V.T, noises
    )


def _folds(groups: Array) -> Array:
    return np.array([groups[fold::FOLDS].sum(axis=0) for fold in range(min(FOLDS, len(groups)))])


def _first_noise(complete: Projection, V: Array, h: Array) -> float:
    """The noise variance, from how complete curves differ in their roughest directions."""
    n, points, seen = complete.repeats, int(complete.counts[0]), h > 1e-8
    scores = complete.linear[0] @ (V[:, seen] / np.sqrt(h[seen]))
    rest = max(complete.squares.sum() - np.vdot(scores, scores), 0) / n
    scores -= scores.mean(axis=0)
    sample = scores.T @ scores / max(n - 1, 1)
    own = np.linalg.eigvalsh(sample)[::-1] if points < FEW_POINTS else np.diag(sample)
    smooth = min(3 * own.size // 4, points - 1)
    return max(float(rest + own[smooth:].sum()), 0.0) / (points - smooth)


def _complete_mean_penalty(sums: _Sums, penalties: Array, h: Array, noise: float) -> Array:
    """The best for recovering the sample mean of the curves without noise."""
    n, seen = sums.curves, h > 1e-8
    signal = (sums.moments[0].sum(axis=0)[seen] / n) ** 2 / h[seen] - noise / n
    kept = (h / (h + penalties))[:, seen]
    return n * penalties[np.argmin(((1 - kept) ** 2 * signal + kept**2 * noise / n).sum(axis=1))]


def _general_mean_penalty(grams: Array, linear: Array, penalties: Array) -> Array:
    """The best by cross-validation over curves."""
    held_grams, held = _folds(grams), _folds(linear)
    systems = grams.sum(axis=0) - held_grams + penalties[:, None, :, None] * np.eye(grams.shape[1])
    means = np.linalg.solve(systems, (held.sum(axis=0) - held)[..., None])
    losses = (means.mT @ (held_grams @ means - 2 * held[..., None])).sum(axis=(1, 2, 3))
    return penalties[np.argmin(losses)]


def _complete_solver(sums: _Sums, scaled: Array, h: Array, noise: float) -> Solver:
    """The penalty is the best for recovering the sample covariance of the curves without noise."""
    n, seen = sums.curves, h > 1e-8
    sizes = np.sqrt(h[seen])
    sample = sums.moments[1].sum(axis=0)[np.ix_(seen, seen)] / (n * np.outer(sizes, sizes))
    own = np.diag(sample)
    error = noise * np.maximum(own + own[:, None] - noise, noise) * (1 + np.eye(own.size)) / n
    kept = (h / scaled)[:, seen]
    shrunk = kept[:, :, None] * kept[:, None]
    signal = (sample - noise * np.eye(own.size)) ** 2 - error
    best = scaled[np.argmin(((1 - shrunk) ** 2 * signal + shrunk**2 * error).sum(axis=(1, 2)))]
    return _iterated_solver(sums, best, h, n)


def _general_solver(sums: _Sums, grams: Array, scaled: Array, h: Array) -> Solver:
    """The penalty is chosen by cross-validation over curves."""
    size, n, basis = h.size, sums.curves, sums.batches[0].basis
    squares, points = sums.squares / n, sums.readings / n
    first, second = np.triu_indices(size)
    twice = np.where(first == second, 1.0, 2.0)
    raw, (left, right) = basis.rotation @ sums.V, basis.overlaps
    to_gram = raw[left][:, first] * raw[right][:, second]
    to_gram += raw[right][:, first] * raw[left][:, second] * (left != right)[:, None]
    place = np.zeros((size, size), int)
    place[first, second] = place[second, first] = np.arange(first.size)

    def normal_matrix(fold: int) -> Array:
        """Of the distinct entries of C: the sum of each curve's B'B on both sides."""
        pairs = zip(sums.members, sums.batches, strict=True)
        total = sum((b.bands.T * m[fold::FOLDS].sum(axis=0)) @ b.bands for m, b in pairs)
        entries = to_gram.T @ total @ to_gram
        both = entries[place[first][:, first], place[second][:, second]]
        both += entries[place[first][:, second], place[second][:, first]]
        return both * np.outer(twice, twice) / 2

    def packed(squares: Array) -> Array:
        return squares[..., first, second] * twice

    normals = np.array([normal_matrix(fold) for fold in range(min(FOLDS, sums.count))])
    normal, held, diagonals = (
        normals.sum(axis=0),
        packed(_folds(sums.moments[1])),
        packed(_folds(grams)),
    )
    product, diagonal = held.sum(axis=0), diagonals.sum(axis=0)
    penalties = n * (packed(scaled[:, :, None] * scaled[:, None] - np.outer(h, h)) + 1e-9)

    def loss(penalty: Array) -> float:
        total = 0.0
        for fold, own in enumerate(normals):
            factor = cho_factor(normal - own + np.diag(penalty), check_finite=False)
            sides = np.column_stack([product - held[fold], diagonal - diagonals[fold]])
            fit, excess = cho_solve(factor, sides, check_finite=False).T
            share = 1 - 1 / len(normals)
            rest = share * n * points - excess @ sides[:, 1]
            noise = max((share * n * squares - fit @ sides[:, 1]) / rest, 0)
            fit -= noise * excess
            total += fit @ (own @ fit - 2 * held[fold] + 2 * noise * diagonals[fold])
            total += noise * (noise * points - 2 * squares) * n * (1 - share)
        return total

    best = min(penalties[::2], key=loss)
    factor = cho_factor(normal + np.diag(best))
    return lambda products: cho_solve(factor, packed(products).T).T[:, place]


def _iterated_solver(sums: _Sums, scaled: Array, h: Array, n: int) -> Solver:
    """The solution for complete curves, refined to allow for a few that are not."""
    diagonal = n * np.outer(scaled, scaled)
    penalty, others = diagonal - n * np.outer(h, h), np.concatenate(sums.grams)[1:]
    (whole,), count = sums.grams[0], sums.batches[0].repeats

    def solve(products: Array) -> Array:
        fit = products / diagonal
        for _ in range(4 if len(others) and len(products) < 3 else 0):  # the pulls need no more
            fitted = np.array([(others @ one @ others).sum(axis=0) for one in fit])
            fit += (products - fitted - count * whole @ fit @ whole - penalty * fit) / diagonal
        return fit

    return solve


def _least_squares_variances(sums: _Sums, functions: Array) -> tuple[Array, float]:
    """The eigenvalues and the noise variance by least squares, since smoothing shrinks them."""
    rank = functions.shape[1]
    normal = np.zeros((rank + 1, rank + 1))
    for batch, grams in zip(sums.batches, sums.grams, strict=True):
        inner = functions.T @ grams @ functions
        normal[:rank, :rank] += batch.repeats * (inner**2).sum(axis=0)
        normal[rank, :rank] += batch.repeats * np.einsum("gmm->m", inner)
    normal[:, rank] = *normal[rank, :rank], sums.readings
    products = np.einsum("km,km->m", functions, sums.moments[1].sum(axis=0) @ functions)
    found = np.maximum(np.linalg.lstsq(normal, np.append(products, sums.squares))[0], sums.floor)
    return found[:rank], float(found[rank])


def _likelihood_variances(
    sums: _Sums, functions: Array, variances: Array, noise: float
) -> tuple[Array, float]:
    """The same by maximum likelihood, with MacKay's fixed point.

    Unless the curves are complete and dense, least squares often puts the noise at zero, and the
    scores then interpolate it.
    """
    step, parts = 1 + sum(len(batch.rows) for batch in sums.batches) // LIKELIHOOD_CURVES, []
    squares = readings = 0.0
    for batch, grams in zip(sums.batches, sums.grams, strict=True):
        linear = batch.linear[::step] @ (sums.V @ functions)
        parts.append((batch.repeats, functions.T @ grams[::step] @ functions, linear.mT @ linear))
        squares += batch.squares[::step].sum()
        readings += batch.counts[::step].sum() * batch.repeats
    least = max(0.01 * squares / readings, sums.floor)
    variances, noise = np.maximum(variances, least), max(noise, least)
    for _ in range(LIKELIHOOD_ROUNDS):
        sizes, spent, rest = np.zeros(variances.size), np.zeros(variances.size), squares
        for repeats, inner, scatter in parts:
            inverse = np.linalg.inv(inner + np.diag(noise / variances))
            solved = inverse @ scatter
            own = np.einsum("gmk,gmk->m", solved, inverse)
            sizes += own
            spent += repeats * np.einsum("gmk,gmk->m", inverse, inner)
            rest -= np.einsum("gmm->", solved) + own @ (noise / variances)
        variances = np.maximum(sizes / np.maximum(spent, 1e-12), sums.floor)
        last, noise = noise, max(rest / max(readings - spent.sum(), 1.0), sums.floor)
        if abs(noise - last) < 1e-4 * noise:
            break
    return variances, noise
