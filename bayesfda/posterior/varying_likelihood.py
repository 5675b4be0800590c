"""Each curve's log density, with its residual curve and its group's integrated out."""

from typing import NamedTuple

import numpy as np

from bayesfda.arrays import Array
from bayesfda.data.frame import Frame
from bayesfda.posterior.varying_rows import VaryingFit
from bayesfda.responses.axis import Indicators
from bayesfda.responses.block import VaryingBlock
from bayesfda.responses.covariance import CurveCovariance, Groups
from bayesfda.responses.outcome import VaryingOutcome
from bayesfda.responses.sites import Sites
from bayesfda.responses.sums import Batch, Part, Readings
from bayesfda.runtime import chunks, for_each

FOLDS = 5
SWEEPS = 30


class _Rows(NamedTuple):
    readings: Readings
    blocks: list[VaryingBlock]
    codes: Array | None  # of each row's group, counted among these rows
    constants: Array


def _prepared(fit: VaryingFit, outcome: VaryingOutcome, frame: Frame) -> _Rows:
    readings, response = outcome.readings(frame)
    blocks, family = fit.blocks_on(frame), outcome.family
    codes = np.unique(fit.random.read(frame)[0], return_inverse=True)[1] if fit.random else None
    rows, columns, _ = readings.curves.observations()
    constants = -0.5 * np.log(2 * np.pi * fit.axis.unit(readings.curves.grid) ** 2)[columns]
    if not family.conjugate:
        sites = Sites.first(family, response, fit.predictor.fit.psi.mean(axis=1))
        for _ in range(SWEEPS):
            given = blocks, fit.theta_moments[0], fit.covariance, codes
            if (sites := sites.updated(sites.readings(readings), *given, False)).change < 0.01:
                break
        readings, constants = sites.readings(readings), sites.constants
    return _Rows(readings, blocks, codes, np.bincount(rows, constants))


def _without_fold(
    fit: VaryingFit, rows: _Rows, others: Array, is_gaussian: bool
) -> CurveCovariance:
    """The covariance that the other curves give: a curve must not vouch for its own."""
    old, kept = rows.readings, others[rows.readings.curves.observations()[0]]
    weights = None if old.weights is None else old.weights[kept]
    readings = Readings(old.curves[others], old.axis, old.y[kept], weights)
    blocks = [block.take(np.flatnonzero(others)) for block in rows.blocks]
    codes = None if rows.codes is None else np.unique(rows.codes[others], return_inverse=True)[1]
    sums = readings.sums(blocks, fit.covariance.basis, codes is not None)
    some = fit.theta[:, :: max(fit.theta.shape[1] // 12, 1)].T
    learns_noise = is_gaussian and not isinstance(fit.covariance.basis, Indicators)
    count = readings.y.size if learns_noise else None
    return fit.covariance.learned(sums.of_residuals(fit.theta_moments[0], some), codes, count, 20)


def log_densities(
    fit: VaryingFit, outcome: VaryingOutcome, frame: Frame, is_training: bool
) -> Array:
    """Shape (rows, draws). A group's curve is as its other training curves show it."""
    rows, result = _prepared(fit, outcome, frame), np.empty((len(frame), fit.theta.shape[1]))
    readings, weights = rows.readings, np.vstack([-fit.theta, np.ones(fit.theta.shape[1])])
    folds = np.arange(len(frame)) % (min(FOLDS, len(frame)) if is_training else 1)
    covariances = [fit.covariance]
    if is_training:
        covariances = [
            _without_fold(fit, rows, folds != f, outcome.family.conjugate)
            for f in range(folds.max() + 1)
        ]
    codes = fit.random.read(frame)[0] if fit.random else None

    def work(batch: Batch) -> None:
        cells = readings.cells(rows.blocks, batch)
        part = readings.part(cells, fit.covariance.basis, batch)
        cells, grams = (
            cells.reshape(-1, *cells.shape[2:]),
            np.repeat(part.gram, part.members, axis=0),
        )
        cross, own = part.cross.reshape(len(cells), 1, *part.cross.shape[2:]), batch.rows.ravel()
        for fold in np.unique(folds[own]):
            picked = np.flatnonzero(folds[own] == fold)
            for some in (picked[span] for span in chunks(picked.size, 16)):
                alone = Part(grams[some], cross[some], 1)
                others = (
                    None
                    if codes is None
                    else _other_curves(fit, alone, codes[own[some]], is_training)
                )
                form, log_det = _form(
                    covariances[fold], alone, cells[some].mT @ cells[some], others
                )
                log_det += readings.curves.counts[own[some]] * np.log(covariances[fold].noise)
                halves = (form.reshape(-1, len(weights)) @ weights).reshape(-1, *weights.shape)
                squares = np.einsum("ips,ps->is", halves, weights)
                constants = rows.constants[own[some]] - 0.5 * log_det
                result[own[some]] = constants[:, None] - 0.5 * squares

    for_each(work, list(readings.batches(4 * len(weights))), "Likelihood")
    return result


def _other_curves(fit: VaryingFit, alone: Part, codes: Array, is_training: bool) -> Groups:
    information, score = fit.residuals.information, fit.residuals.score
    assert information is not None and score is not None
    known, codes = (codes < len(score))[:, None, None], np.minimum(codes, len(score) - 1)
    passed = fit.covariance.absorbed(alone)[1] * is_training
    return Groups(
        known * information[codes] - passed @ alone.gram,
        known * score[codes] - passed @ alone.cross[:, 0],
    )


def _form(
    covariance: CurveCovariance, alone: Part, square: Array, others: Groups | None
) -> tuple[Array, Array]:
    """For each curve, [X y]' V^-1 [X y], and log|V| less the noise's part."""
    (P, passed), cross = covariance.absorbed(alone), alone.cross[:, 0]
    form = (square - cross.mT @ P @ cross) / covariance.noise
    log_det = np.linalg.slogdet(covariance.inner(alone.gram / covariance.noise, 0))[1]
    if others is not None:
        whole = Groups(others.information + passed @ alone.gram, others.score + passed @ cross)
        for sign, (information, score) in ((1, whole), (-1, others)):
            form -= sign * score.mT @ covariance.posterior(information, 1) @ score
            log_det += sign * np.linalg.slogdet(covariance.inner(information, 1))[1]
    return form, log_det
