"""Functional analysis of variance: levels' means, where they differ, and the share explained."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesfda.arrays import Array
from bayesfda.data.frame import Factor, Frame
from bayesfda.posterior.bands import Quantity
from bayesfda.posterior.varying_rows import VaryingFit

AVERAGED_ROWS = 2000


def _some_rows(frame: Frame) -> Frame:
    """Rows in order may repeat a pattern, so a large frame is sampled at random."""
    if len(frame) <= AVERAGED_ROWS:
        return frame
    return frame.take(np.sort(np.random.default_rng(0).choice(len(frame), AVERAGED_ROWS, False)))


def level_loadings(
    fit: VaryingFit, frame: Frame, column: str, levels: tuple[str, ...], t: Array
) -> Array:
    """The mean loadings if every row had each level: shape (levels, points or 1, loadings)."""
    frame, found = _some_rows(frame), []
    for code in range(len(levels)):
        factor = Factor(np.full(len(frame), code), levels)
        blocks = fit.blocks_on(replace(frame, columns=frame.columns | {column: factor}))
        found.append(fit.loadings(blocks, np.arange(len(frame)), t).mean(axis=0))
    return np.array(found)


def stretches_apart(means: Quantity, prob: float) -> pd.DataFrame:
    """Where one simultaneous band for the gaps between all pairs of `means` excludes zero."""
    values, (levels, t) = means.compute(slice(None)), means.axes.values()
    values, t = values[:, np.argsort(t)], np.sort(t)
    pairs = np.array(list(itertools.combinations(range(len(levels)), 2)))
    gaps = replace(
        means,
        axes={"pair": np.arange(len(pairs)), "t": t},
        rows=len(pairs),
        compute=lambda rows: values[pairs[rows, 0]] - values[pairs[rows, 1]],
    )
    band, is_curve = gaps.band(prob, simultaneous=True), t.dtype.kind == "f"
    found: list[tuple[object, ...]] = []
    for (a, b), lower, upper in zip(pairs, band["lower"].values, band["upper"].values, strict=True):
        for first, second, apart in ((a, b, lower > 0), (b, a, upper < 0)):
            edges = np.flatnonzero(np.diff(apart, prepend=False, append=False))
            places = np.c_[t[edges[::2]], t[edges[1::2] - 1]] if is_curve else t[apart, None]
            found += [(levels[first], levels[second], *place) for place in places]
    where = ["start", "end"] if is_curve else ["response"]
    return pd.DataFrame(found, columns=["first", "second", *where])


def explained_share(fit: VaryingFit, frame: Frame, t: Array, with_noise: bool) -> Array:
    """The terms' variance over the rows, as a share of the whole: shape (points, draws)."""
    frame = _some_rows(frame)
    blocks = fit.blocks_on(frame)
    loadings = fit.loadings(blocks, np.arange(len(frame)), t).swapaxes(0, 1)
    root = np.linalg.qr(loadings - loadings.mean(axis=1, keepdims=True), mode="r")
    explained = ((root @ fit.maps(blocks, t) @ fit.theta) ** 2).sum(axis=1) / (len(frame) - 1)
    left = np.sum([fit.variances(t, level) for level in range(len(fit.roots))], axis=0)
    left = left[:, np.arange(explained.shape[1]) % left.shape[1]] + with_noise * fit.noise(t) ** 2
    return explained / (explained + left)
