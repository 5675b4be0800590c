"""A scenario for each kind of model."""

from collections.abc import Callable
from functools import partial

from bayesfda.simulate.functional import CURVE_PARTS, curve_response, curves
from bayesfda.simulate.parts import SCALAR_PARTS
from bayesfda.simulate.published import fgam, sparse_fgam
from bayesfda.simulate.responses import FAMILIES
from bayesfda.simulate.scalars import regression, several_responses
from bayesfda.simulate.simulation import Simulation

_KINDS: dict[str, Callable[..., Simulation]] = {
    "fgam": partial(fgam, n=67, test=33),
    "fgam linear": partial(fgam, n=67, test=33, surface="linear"),
    "sparse fgam": sparse_fgam,
    "sparse fgam hill": partial(sparse_fgam, n=100, surface="hill", seen=4, noise=2),
    **{term: partial(regression, terms=term, n=150) for term in SCALAR_PARTS},
    **{name: partial(regression, terms="s + lf", family=name) for name in FAMILIES},
    "several responses": several_responses,
    **{f"curve {term}": partial(curve_response, terms=term) for term in CURVE_PARTS},
    **{f"curve {r}": partial(curve_response, residuals=r) for r in ("rough", "nonstationary")},
    "curve sparse": partial(curve_response, n=100, seen=8),
    **{f"curve {name}": partial(curve_response, family=name) for name in ("bernoulli", "poisson")},
    "smooth": partial(curves, tool="smooth", n=20),
    "fpca": curves,
    "sparse fpca": partial(curves, n=100, seen=8, components=2),
}
KINDS = {name.replace(" ", "-").replace("_", "-"): kind for name, kind in _KINDS.items()}
