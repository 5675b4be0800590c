"""Simulated data, with the truth attached. Every generator takes `seed`."""

from bayesfda.simulate.catalogue import KINDS
from bayesfda.simulate.functional import curve_response, curves
from bayesfda.simulate.prior import from_prior
from bayesfda.simulate.published import SURFACES, fgam, sparse_fgam
from bayesfda.simulate.scalars import regression, several_responses
from bayesfda.simulate.simulation import Simulation, Target

__all__ = [
    "KINDS",
    "SURFACES",
    "Simulation",
    "Target",
    "curve_response",
    "curves",
    "fgam",
    "from_prior",
    "regression",
    "several_responses",
    "sparse_fgam",
]
