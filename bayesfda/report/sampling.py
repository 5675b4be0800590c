"""Whether the fit can be trusted: the verdict, and the diagnostics behind it."""

import copy
import warnings
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import rankdata

from bayesfda.plots.style import COLOURS, evenly, label
from bayesfda.posterior.diagnostics import MAX_PARETO_K, MAX_R_HAT, MIN_ESS_A_CHAIN
from bayesfda.report.markup import Html, bullets, joined, note, number, picture, table, tag

if TYPE_CHECKING:
    from bayesfda.posterior.posterior import Posterior

TRACED = 4
TRACED_DRAWS = 1000
RANK_BINS = 20
MAX_LOO_VALUES = 8_000_000
READINGS_A_ROW = 10  # along a curve, this many count as one value


def verdict(post: "Posterior") -> Html:
    found = post.diagnostics
    if problems := found["problems"]:
        lead = tag("p", tag("strong", "Do not rely on this fit yet."), " It failed these checks:")
        return tag("div", lead, bullets(problems), class_="verdict bad")
    if post.method == "prior":
        head, reason = "This is the prior.", "It shows what the model expects before any fitting."
    elif "r_hat" in found:
        head = "The sampler converged."
        reason = "The chains agree, none diverged, and there are enough effective draws."
    elif post.method == "advi":
        head = "The approximation converged."
        reason = "It passed its checks, but is not exact: confirm close calls with NUTS."
    else:
        head = "The fit converged."
        reason = "The smoothness is a point estimate, so the bands may be a little narrow."
    return tag("div", tag("p", tag("strong", head), " ", reason), class_="verdict")


def diagnostics(post: "Posterior", cells: int) -> Html:
    """`cells` is the number of values in the response."""
    found, chains = post.diagnostics, post.fit.chains
    known = {
        "r_hat": ("Largest R-hat", f"at most {MAX_R_HAT}", "{:.3f}"),
        "ess": ("Smallest bulk ESS", f"at least {MIN_ESS_A_CHAIN * chains}", "{:,.0f}"),
        "divergences": ("Divergences", "none", "{:,}"),
        "pareto_k": ("Pareto k of the approximation", f"at most {MAX_PARETO_K}", "{:.2f}"),
        "steps": ("Steps of the optimiser", "", "{:,}"),
    }
    rows = [
        (name, aim, form.format(found[k])) for k, (name, aim, form) in known.items() if k in found
    ]
    parts = [table(("Check", "Wanted", "Found"), rows, text_columns=2)] if rows else []
    if "r_hat" in found:
        parts += [
            picture(_traces(post), "Trace and rank plots of the parameters that mix worst"),
            note(
                f"{chains} chains of {post.fit.count // chains:,} draws; R-hat and ESS are "
                "ArviZ's. The parameters with the fewest effective draws are shown. Their traces "
                "should overlap, and each chain's ranks should be level."
            ),
        ]
    else:
        parts.append(note(f"The {post.fit.count:,} draws are independent, so they have no R-hat."))
    if post.method != "prior" and post.fit.has_likelihood:
        parts += [tag("h3", "Leave-one-out cross-validation"), _loo(post, cells)]
    return joined(*parts)


def _traces(post: "Posterior") -> Figure:
    names = post.summary()["ess"].sort_values().index[:TRACED]
    figure = Figure(figsize=(11.7, 3.9), layout="constrained")
    for name, (top, bottom) in zip(names, figure.subplots(2, TRACED).T, strict=False):
        draws = post.fit.scalars[name].reshape(post.fit.chains, -1)
        ranks = rankdata(draws).reshape(draws.shape) / draws.size
        shown = evenly(draws.shape[1], TRACED_DRAWS)
        for chain, own, colour in zip(draws, ranks, COLOURS, strict=False):
            top.plot(shown, chain[shown], color=colour, lw=0.4, alpha=0.7)
            bottom.stairs(
                *np.histogram(own, RANK_BINS, (0, 1), density=True), color=colour, baseline=None
            )
        bottom.axhline(1, color="0.6", lw=0.7)
        bottom.set_ylim(0, max(2, bottom.get_ylim()[1]))
        label(top, name, "draw", "")
        label(bottom, "", "rank among all draws", "")
    for ax in figure.axes:
        ax.set_visible(ax.has_data())
    return figure


def _loo(post: "Posterior", cells: int) -> Html:
    if max(len(post.frame), cells // READINGS_A_ROW) * post.fit.count > MAX_LOO_VALUES:
        return note("It is left out for a fit of this size. In Python, post.loo() computes it.")
    own = copy.copy(post)  # loo adds a large group to idata, which a later save would write
    vars(own)["idata"] = post.idata.copy()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # a high Pareto k is reported below
        try:
            loo = own.loo()
        except ValueError as error:
            return note(f"It is not available for this fit: {error}")
    high, count = int((loo.pareto_k > loo.good_k).sum()), loo.pareto_k.size
    trust = f"Every Pareto k is below {loo.good_k:.2g}, so the estimate is reliable."
    if high:
        trust = (
            f"{high:,} of {count:,} Pareto k values are above {loo.good_k:.2g}: those rows sway "
            "the fit, and the estimate may be too high. Model.kfold gives a safer one."
        )
    return tag(
        "p",
        f"The expected log predictive density (elpd) is {number(loo.elpd)} ± {loo.se:.3g}, with "
        f"{loo.p:.1f} effective parameters. Among models of the same data, higher is better. ",
        trust,
    )
