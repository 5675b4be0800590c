"""K-fold cross-validation by refitting."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame
from bayesfda.messages import ExtrapolationWarning, check_whole
from bayesfda.posterior.posterior import Posterior


def cross_validate(
    fit_to: Callable[[Array], Posterior], frame: Frame, folds: Any, rng: np.random.Generator
) -> Any:
    from arviz_stats.utils import ELPDDataLOOKFold

    rows = len(frame)
    if isinstance(folds, Integral):
        labels = rng.permutation(rows) % check_whole("folds", folds, 2, rows)
    else:
        if isinstance(folds, pd.Series) and folds.index.is_unique:
            folds = folds.reindex(frame.index)
        labels = pd.factorize(np.ravel(folds))[0]
    if len(labels) != rows or labels.max() < 1 or labels.min() < 0:
        raise ValueError(f"folds must be a number, or label each of the {rows} rows that are used.")

    def density(post: Posterior, part: Frame) -> Array:
        log_likelihood = post.log_likelihood(part).stack(sample=("chain", "draw")).values
        return logsumexp(log_likelihood, axis=1) - np.log(log_likelihood.shape[1])

    held_out = np.empty(rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExtrapolationWarning)  # some fold holds the extremes
        for fold in range(labels.max() + 1):
            held = labels == fold
            try:
                held_out[held] = density(fit_to(~held), frame.take(held))
            except ValueError as error:
                raise ValueError(
                    f"Fold {fold + 1} cannot be predicted from the others. {error} Merge rare "
                    "levels, or give folds= labels that spread each level over the folds."
                ) from None
    whole = fit_to(np.ones(rows, dtype=bool))
    elpd_i = xr.DataArray(held_out, coords=[("obs", frame.index)])
    optimism = density(whole, frame) - elpd_i
    return ELPDDataLOOKFold(
        elpd=float(held_out.sum()),
        se=float(np.sqrt(rows * held_out.var())),
        p=float(optimism.sum()),
        n_samples=whole.fit.count,
        n_data_points=rows,
        scale="log",
        warning=False,
        good_k=None,
        elpd_i=elpd_i,
        n_folds=int(labels.max() + 1),
        p_kfold_i=optimism,
    )
