"""Draws of a model with fields, and their translation into a Fit."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfda.arrays import Array
from bayesfda.blocks import GroupBlock
from bayesfda.engines.fields.conditional import Conditional
from bayesfda.engines.fields.peak import Peak, likelihood_ratio
from bayesfda.engines.sample import Sample
from bayesfda.fit import BlockFit, Fit


@dataclass(frozen=True, eq=False)
class FieldSample:
    """`base` holds the other terms' draws. Each field's `values` are (sites, predictors, draws).

    `settings` are the parameters under which those were drawn, and then their white noise.
    """

    peak: Peak
    base: Sample
    h: Array
    values: list[Array]
    settings: list[Array]
    notes: tuple[str, ...] = ()

    def to_fit(self, method: str, seed: int) -> Fit:
        peak, layout = self.peak, self.peak.layout
        problem, at = layout.problem, peak.marginal.at(peak.h)
        scale_edf, field_edf = _degrees_of_freedom(at, peak.h)
        ratios = {
            block: np.array(
                [
                    likelihood_ratio(peak, at.log_marginal, [i], [])
                    for i, k in enumerate(problem.free)
                    if problem.scales[k].block is block
                ]
            )
            for block in problem.design.blocks
            if isinstance(block, GroupBlock)
        }
        fit = self.base.to_fit(method, seed, scale_edf, ratios)
        blocks, scalars, count = list(fit.blocks), dict(fit.scalars), problem.family.predictors
        for k, block in enumerate(layout.fields):
            taus, others = layout.own(k, "tau"), layout.own(k)
            # Under the null the other parameters mean nothing, which costs about one more df.
            ratio = (
                [likelihood_ratio(peak, at.log_marginal, taus, others), 0.0] if taus else [np.nan]
            )
            values = self.values[k].reshape(block.field_prior.size, -1)
            edf, no_aliases = np.full((count, 1), field_edf[k] / count), np.zeros((0, 0))
            settings = np.tile(self.settings[k], count)
            blocks.append(
                BlockFit(block.term, values, settings, 0, edf, no_aliases, np.array(ratio))
            )
        scalars |= {layout.names[i]: p.value(self.h[:, i]) for p, i in layout.learned}
        return replace(fit, blocks=tuple(blocks), scalars=scalars, notes=(*fit.notes, *self.notes))


def _degrees_of_freedom(at: Conditional, h: Array) -> tuple[Array, Array]:
    """Of each of the other terms' scales, and of each field."""
    layout, problem, dense = at.layout, at.problem, at.dense_edf()
    own, extra = at.split(dense)
    precision = layout.dense_precision(h)
    shares = np.exp(layout.log_lam(h))[:, None] * problem.penalties[:, : own.size]
    fields = np.zeros(len(layout.fields))
    for k, part in extra.items():
        fields[k] = part.sum()
    if at.primary is not None:
        fields[at.primary] = at.gaussian.field_edf()
    return shares @ (own / np.where(precision > 0, precision, 1)), fields
