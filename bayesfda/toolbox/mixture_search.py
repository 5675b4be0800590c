"""Finding the number of clusters: split and merge for as long as the evidence bound rewards it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from bayesfda.arrays import Array
from bayesfda.toolbox.evidence import Evidence
from bayesfda.toolbox.mixture import LEAST_MEMBERS, RIDGE, Candidate, refine

TRIAL_STEPS, MAX_STEPS = 5, 300
HALVINGS, SLICINGS = 3, 2  # of each, how many are tried from a mixture
SLICES = (3, 4, 6)
PATIENCE = 2  # sizes tried past the best
HOPELESS = 25.0  # nats below its parent, at which a trial is left unfinished
RANDOM_DIRECTIONS = 30
ROUNDS = 5


class Split(NamedTuple):
    gain: float  # roughly, in nats
    groups: Array  # of each member


def search(
    evidence: Evidence, kinds: tuple[bool, ...], concentration: float, most: int,
    rng: np.random.Generator,
) -> list[Candidate]:  # fmt: skip
    """The best mixture found of each size. `kinds` says whether the covariance is shared.

    Each bound is measured from that of one cluster, where the kinds are the same model.
    """
    found: list[Candidate] = []
    for shared in kinds:
        starts = [np.ones((1, len(evidence))), *(c.membership for c in found[-1:])]
        fits = [refine(evidence, start, shared, concentration, MAX_STEPS) for start in starts]
        pool, expanded = _best_by_size(fits), set[Candidate]()
        while True:
            size = pool[-1].mixture.count
            near = [c for c in pool if 0 <= c.mixture.count - size < PATIENCE and c not in expanded]
            if not near:
                break
            expanded.add(near[-1])
            neighbours = _neighbours(evidence, near[-1], most, rng)
            pool = _best_by_size([*pool, *neighbours])
        found = _best_by_size(found + [replace(c, bound=c.bound - fits[0].bound) for c in pool])
    return found


def _best_by_size(candidates: list[Candidate]) -> list[Candidate]:
    """Worst first. A later candidate must be clearly better, so that a search ends."""
    best: dict[int, Candidate] = {}
    for found in candidates:
        if found.bound > best.setdefault(found.mixture.count, found).bound + 0.2:
            best[found.mixture.count] = found
    return sorted(best.values(), key=lambda found: found.bound)


def _neighbours(
    evidence: Evidence, parent: Candidate, most: int, rng: np.random.Generator
) -> Iterator[Candidate]:
    settings = parent.mixture.is_shared, parent.mixture.concentration
    for starts in (*_divided(evidence, parent, rng), _merged(parent)):
        usable = (s for s in starts if len(s) <= most and s.sum(axis=1).min() > LEAST_MEMBERS)
        trials = [refine(evidence, start, *settings, TRIAL_STEPS) for start in usable]
        trial = max(trials, key=lambda trial: trial.bound, default=None)
        if trial and trial.bound > parent.bound - HOPELESS - 0.02 * len(evidence):
            yield refine(evidence, trial.membership, *settings, MAX_STEPS, trial.mixture)


def _merged(parent: Candidate) -> list[Array]:
    """The clusters with the two that overlap most made one, and with the smallest dropped."""
    if (count := parent.mixture.count) < 3:
        return []
    membership, (first, second) = parent.membership.copy(), np.triu_indices(count, 1)
    shared = (membership @ membership.T)[first, second] / parent.mixture.sizes[second]
    membership[first[shared.argmax()]] += membership[second[shared.argmax()]]
    rest = parent.membership[:-1] + 1e-300
    return [np.delete(membership, second[shared.argmax()], axis=0), rest / rest.sum(axis=0)]


def _divided(evidence: Evidence, parent: Candidate, rng: np.random.Generator) -> list[list[Array]]:
    """Memberships with a cluster halved, sliced, or parted into its core and its fringe."""
    labels = parent.membership.argmax(axis=0)
    options: tuple[list[tuple[Split, int]], ...] = [], [], []
    for label in np.flatnonzero(np.bincount(labels) > 1).tolist():
        white, directions = _whitened(evidence.means[labels == label], rng)
        options[0].extend((split, label) for split in _halves(white, directions))
        parts = (count for count in SLICES if len(white) >= 4 * count)
        options[1].extend((_slices(white, directions, count), label) for count in parts)
        if not parent.mixture.is_shared:
            radii = (white**2).sum(axis=1)
            options[2].append((Split(radii.var() * radii.size, radii > np.median(radii)), label))

    def applied(split: Split, label: int) -> Array:
        members, count = np.flatnonzero(labels == label), parent.mixture.count
        groups = np.unique(split.groups, return_inverse=True)[1]
        membership = np.vstack([parent.membership, np.zeros((groups.max(), labels.size))])
        membership[label, members] = 0
        rows = np.where(groups, count + groups - 1, label)
        membership[rows, members] = parent.membership[label, members]
        return membership

    return [
        [applied(*option) for option in sorted(some, key=lambda option: -option[0].gain)[:count]]
        for some, count in zip(options, (HALVINGS, SLICINGS, 1), strict=True)
    ]


def _whitened(points: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The points at unit variance, where any gap shows alike; and directions to look along."""
    points, identity = points - points.mean(axis=0), np.eye(points.shape[1])
    variances, axes = np.linalg.eigh(points.T @ points + RIDGE * identity)
    white = points @ axes * np.sqrt(len(points) / variances)
    kurtosis = np.linalg.eigh((white.T * (white**2).sum(axis=1)) @ white)[1]
    others = white[rng.integers(len(white), size=RANDOM_DIRECTIONS)].T
    return white, np.hstack([identity, axes.T, kurtosis, others])


def _along(white: Array, directions: Array) -> Array:
    return white @ (directions / (np.linalg.norm(directions, axis=0) + 1e-12))


def _gain(explained: Array, entropy: Array, count: int) -> Array:
    return -count * (np.log1p(-np.minimum(explained, 0.999)) / 2 + entropy)


def _halves(white: Array, directions: Array) -> list[Split]:
    """Take the best cut along each direction, then the direction between its two sides."""
    count = len(white)
    below = np.arange(1, count)[:, None] / count
    for _ in range(ROUNDS):
        along = _along(white, directions)
        ordered = np.sort(along, axis=0)
        explained = (np.cumsum(ordered, axis=0)[:-1] / count) ** 2 / (below * (1 - below))
        gains = _gain(explained, entr(below) + entr(1 - below), count)
        # Short of a clear gap the cheapest cut takes off one point, so half must cut deeper.
        gains[:, ::2] -= 1e3 * count * (np.abs(below - 0.5) > 0.4)
        leaves = along > ordered[gains.argmax(axis=0), np.arange(along.shape[1])]
        directions = white.T @ leaves
    gains = gains.max(axis=0)
    best = {int(gains.argmax()), 2 * int(gains[::2].argmax())}
    return [Split(gains[j], leaves[:, j]) for j in sorted(best)]


def _slices(white: Array, directions: Array, parts: int) -> Split:
    """By k-means along each direction. No single cut pays for clusters that stand in a row."""
    count, columns = len(white), np.arange(directions.shape[1])
    along = _along(white, directions)
    centres = np.quantile(along, (np.arange(parts) + 0.5) / parts, axis=0)
    for _ in range(ROUNDS):
        groups = (along > (centres[1:, None] + centres[:-1, None]) / 2).sum(axis=0)
        cells = (groups * columns.size + columns).ravel()
        sizes = np.bincount(cells, minlength=centres.size).reshape(parts, -1)
        along = _along(white, white.T @ centres[groups, columns])
        sums = np.bincount(cells, along.ravel(), centres.size).reshape(parts, -1)
        centres = np.where(sizes, sums / np.maximum(sizes, 1), centres)
    gains = _gain((sizes * centres**2).sum(axis=0) / count, entr(sizes / count).sum(axis=0), count)
    price = (parts - 1) * white.shape[1] / 2 * np.log(count / parts)
    return Split(gains.max() - price, groups[:, gains.argmax()])
