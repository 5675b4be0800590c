"""The report's sections, put together and written."""

import os
from importlib.resources import files
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import xarray as xr

from bayesfda import __version__
from bayesfda.drafts import draft_of
from bayesfda.messages import check_between
from bayesfda.report.checks import predictive_checks
from bayesfda.report.markup import Html, bullets, joined, note, picture, table, tag
from bayesfda.report.model import describe
from bayesfda.report.sampling import diagnostics, verdict

if TYPE_CHECKING:
    from bayesfda.posterior.posterior import Posterior

MOST_FIGURES = 18
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(post: "Posterior", path: str | os.PathLike[str], prob: float = 0.95) -> None:
    """Write one HTML page that needs no other file and no network. A failure writes nothing."""
    with draft_of(path) as draft:
        draft.write_text(_page(post, check_between("prob", prob, 0, 1)), encoding="utf-8")


def _page(post: "Posterior", prob: float) -> str:
    observed: xr.DataArray = next(iter(post.idata["observed_data"].to_dataset().values()))
    along = next((axis for axis in ("t", "response") if axis in observed.coords), None)
    checks, findings = predictive_checks(post, observed)
    sections = {
        "Model": describe(post, post.outcome.name, along),
        "Effects": _effects(post, prob),
        "Parameters": _parameters(post, prob),
        "Diagnostics": diagnostics(post, observed.size),
        "Predictive checks": checks,
    }
    misfit = Html()
    if findings and post.method != "prior":
        lead = tag(
            "p",
            tag("strong", "The model misses a feature of the data."),
            " Try another family, a transformed response or more terms.",
        )
        misfit = tag("div", lead, bullets(findings), class_="verdict bad")
    anchors = {title: title.split()[-1].lower() for title in sections}
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", post.formula),
        tag("style", Html(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))),
    )
    body = tag(
        "body",
        tag("h1", post.formula),
        note(f"{len(post.frame):,} rows · {post.family.name} family · {post.method.upper()}"),
        tag("nav", *(joined(tag("a", t, href=f"#{a}"), " ") for t, a in anchors.items())),
        verdict(post),
        misfit,
        *(tag("section", tag("h2", t), part, id=anchors[t]) for t, part in sections.items()),
        tag("footer", f"Made by bayesfda {__version__}."),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _effects(post: "Posterior", prob: float) -> Html:
    """The curved terms come first, as the table of parameters has the linear ones."""
    terms = sorted(post.terms, key=lambda term: term.is_linear)
    figures = []
    labels: list[str | None] = [term.label for term in terms[:MOST_FIGURES]]
    for label in labels or [None]:
        with plt.ioff():
            figure = post.plot(label, prob=prob)
        try:
            figures.append(
                tag("figure", picture(figure, f"The effect of {label or 'the intercept'}"))
            )
        finally:
            plt.close(figure)
    more = len(terms) - MOST_FIGURES
    scale = (
        "in the response's units"
        if post.family.link == "identity"
        else f"on the {post.family.link} scale"
    )
    return joined(
        tag("p", f"Each term's part of the predictor, {scale}, with the other terms held fixed."),
        *figures,
        note(f"{more} more terms are not drawn. In Python, post.plot(label) draws any.")
        if more > 0
        else "",
    )


def _parameters(post: "Posterior", prob: float) -> Html:
    summary = post.summary(prob)
    ends = [f"{100 * end:.4g}%" for end in ((1 - prob) / 2, (1 + prob) / 2)]
    heads = ["Parameter", "Mean", "sd", *ends]
    rows = [list(row) for row in summary[["mean", "sd", "lower", "upper"]].itertuples()]
    for row in rows:
        if row[3] == row[4]:  # a point estimate
            row[2:] = "", "", ""
    if "r_hat" in post.diagnostics:
        heads += ["R-hat", "ESS"]
        for row, r_hat, ess in zip(rows, summary["r_hat"], summary["ess"], strict=True):
            row += [f"{r_hat:.3f}", f"{ess:,.0f}"] if r_hat > 0 else ["", ""]
    notes = [line for line in summary.attrs["notes"] if line not in post.diagnostics["problems"]]
    return joined(table(heads, rows), tag("div", bullets(notes), class_="note"))
