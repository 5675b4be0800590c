"""The report is one page that says what the fit says."""

import re
from html.parser import HTMLParser

import examples
import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesfda as bf
from bayesfda.report import checks, markup, page, write_report

QUICK = {"method": "reml", "draws": 100, "seed": 1}


class Page(HTMLParser):
    def __init__(self, post, folder):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        write_report(post, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are made but not rendered, which is most of a report's time."""
    monkeypatch.setattr(markup.Figure, "savefig", lambda *_, **__: None)


def test_the_page_is_whole_and_names_stay_text(tmp_path):
    data = examples.table(100).rename(columns={"w": "<script>", "y": "=1+1"})
    post = bf.Model("`=1+1` ~ s(`<script>`) + lf(X) + g", data).fit(seed=1)
    found = Page(post, tmp_path)
    assert "script" not in found.tags
    assert found.tags.count("img") == 5
    assert all(link.startswith(("#", "data:image/png;base64,iVBOR")) for link in found.links)
    assert "=1+1i ~ Normal(" in found.text
    assert "+ β1[gi] + f2(<script>i) + ∫ β3(t) Xi(t) dt" in found.text
    assert "The sampler converged" in found.text
    assert f"sigma{post.summary().loc['sigma', 'mean']:#.4g}" in found.text
    assert "log_likelihood" not in post.idata
    assert f"(elpd) is {markup.number(post.loo().elpd)}" in found.text
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert not plt.get_fignums()


@pytest.mark.parametrize("family", examples.FAMILIES)
def test_the_right_family_passes_its_checks(tmp_path, undrawn, family):
    found = Page(examples.model("y ~ s(w) + z", family).fit(**QUICK), tmp_path)
    assert f"(the {family} family)" in found.text
    assert "The fit converged" in found.text
    assert "misses a feature" not in found.text
    if cover := re.search(r"hold (\d+)%, (\d+)% and (\d+)%", found.text):
        assert np.abs(np.array(cover.groups(), int) - [50, 80, 95]).max() <= 12  # 3.4 sd


def test_the_wrong_family_is_pointed_out(tmp_path, undrawn):
    counts = np.random.default_rng(0).negative_binomial(1, 0.1, 200)
    found = Page(bf.Model("y ~ 1", {"y": counts}, "poisson").fit(**QUICK), tmp_path)
    assert "The sd of y is higher" in found.text
    assert "The share of zeros of y is higher" in found.text


def test_a_failed_fit_is_not_passed(tmp_path, undrawn):
    with pytest.warns(bf.ConvergenceWarning):
        post = examples.model("y ~ s(w)").fit(draws=10, seed=1)
    found = Page(post, tmp_path)
    assert "Do not rely on this fit" in found.text
    assert "sampler converged" not in found.text


def test_the_mathematics_follows_the_options(tmp_path, undrawn):
    formula = (
        'y ~ af(X, transform="quantile", k=5) + lf(X, deriv=1, k=6) + re(id, by=z) + s(w, by=g)'
    )
    found = Page(examples.model(formula, "poisson", offset="v").fit(**QUICK), tmp_path)
    for part in ("log(μi) =", "(Gt(Xi(t)), t) dt", "Xi(1)(t) dt", "zi b4[idi]", "(wi) [gi] + vi"):
        assert part in found.text


def test_the_prior_and_a_subsample(tmp_path, undrawn, monkeypatch):
    monkeypatch.setattr(checks, "MOST_ROWS", 50)
    found = Page(examples.model("y ~ z").sample_prior(100, seed=1), tmp_path)
    assert "This is the prior" in found.text
    assert "for 50 of the 200 rows" in found.text


def test_a_failure_leaves_the_earlier_page(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(page, "predictive_checks", interrupted)
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_report(examples.model("y ~ z").fit(**QUICK), tmp_path / "report.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
