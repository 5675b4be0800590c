import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import bayesfda as bf
from bayesfda.data.foreign import stacked
from bayesfda.messages import BayesfdaWarning
from bayesfda.sklearn import FPCA, FunctionalClassifier, FunctionalRegressor

QUICK = {"method": "reml", "draws": 20, "chains": 1, "random_state": 0}


@pytest.fixture(scope="module")
def hill():
    sim = bf.simulate.fgam(150, points=30, snr=8, seed=3)
    return sim.data["X"].values, sim.data["y"]


@pytest.mark.parametrize(
    "estimator", [FunctionalRegressor(**QUICK), FunctionalClassifier(**QUICK), FPCA()]
)
def test_estimator_checks(estimator):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BayesfdaWarning)
        check_estimator(estimator, on_skip=None)


@pytest.mark.filterwarnings("ignore::bayesfda.ExtrapolationWarning")
def test_a_search_finds_the_surface(hill):
    search = GridSearchCV(FunctionalRegressor(**QUICK), {"formula": ["lf(X)", "af(X)"]}, cv=3).fit(
        *hill
    )
    assert search.best_params_ == {"formula": "af(X)"} and search.best_score_ > 0.7


def test_scores_in_a_pipeline_recover_a_linear_effect():
    sim = bf.simulate.fgam(150, "linear", points=30, snr=8, seed=3)
    pipeline = make_pipeline(FPCA(6), Ridge(1e-6))
    assert cross_val_score(pipeline, sim.data["X"].values, sim.data["y"], cv=3).min() > 0.75


def test_transform_and_its_inverse_undo_each_other(hill):
    fitted = FPCA(8).fit(hill[0])
    assert (
        np.std(fitted.inverse_transform(fitted.transform(hill[0])) - hill[0]) < 0.02 * hill[0].std()
    )


def test_the_classifier_keeps_labels_and_matches_the_model(hill):
    X, labels = (
        hill[0],
        np.where(hill[0].mean(axis=1) + np.random.default_rng(0).logistic(size=150) > 0, "b", "a"),
    )
    fitted = FunctionalClassifier(random_state=1, draws=300).fit(X, labels)
    direct = (
        bf.Model("y ~ lf(X)", {"y": labels, "X": bf.Curves(X, range(30))}, "bernoulli")
        .fit(seed=2)
        .predict()
    )
    assert set(fitted.predict(X)) == {"a", "b"}
    assert np.abs((fitted.predict_proba(X)[:, 1] - direct["mean"]) / direct["sd"]).max() < 0.25


def test_tables_of_pandas_and_polars_give_one_fit(hill):
    table = pd.DataFrame(hill[0]).add_prefix("X_").assign(sex=["f", "m"] * 75)
    fits = [
        FunctionalRegressor("lf(X) + sex", **QUICK).fit(t, hill[1]).predict(t)
        for t in (table, pl.from_pandas(table))
    ]
    frame = pl.from_pandas(table.assign(y=hill[1]))
    direct = bf.Model("y ~ lf(X) + sex", frame.lazy()).fit("reml", seed=0).predict(frame)["mean"]
    np.testing.assert_allclose(fits, [direct, direct], atol=1e-8)
    np.testing.assert_array_equal(bf.Curves.from_wide(frame, "X").values, hill[0])


def test_objects_shaped_like_those_of_scikit_fda_are_curves(hill):
    grid = np.linspace(0, 2, 30)
    fields = {
        "dim_domain": 1,
        "dim_codomain": 1,
        "data_matrix": hill[0][..., None],
        "grid_points": (grid,),
    }
    X = type("FDataGrid", (), {"__module__": "skfda.representation.grid", **fields})()
    expected = bf.fpca(bf.Curves(hill[0], grid), 1, "pace").eigenvalues()
    assert bf.fpca(X, 1, "pace").eigenvalues().equals(expected)
    assert bf.Model("y ~ lf(X)", {"y": hill[1], "X": X}).fit("reml").effect("lf(X)")["t"].max() == 2


def test_curves_are_split_into_folds_as_their_matrix_is(hill):
    X, grid = hill[0], np.linspace(0, 1, 30) ** 2
    for make in (
        lambda **given: FunctionalRegressor(**QUICK, **given),
        lambda **given: make_pipeline(FPCA(3, **given), Ridge()),
    ):
        found = cross_val_score(make(), bf.Curves(X, grid), hill[1], cv=2, error_score="raise")
        np.testing.assert_allclose(found, cross_val_score(make(grid=grid), X, hill[1], cv=2))


def test_sparse_curves_are_split_and_never_paired_with_the_wrong_response():
    data = bf.simulate.sparse_fgam(80, "linear", seen=6, noise=0.5, seed=1).data
    X = bf.Curves.from_long(data["X"].to_long())
    y, model = pd.Series(np.asarray(data["y"]), X.ids), FunctionalRegressor(**QUICK)
    found = cross_val_score(model, X, y, cv=[(np.arange(60), np.arange(60, 80))])
    assert found[0] == pytest.approx(model.fit(X[:60], y.iloc[:60]).score(X[60:], y.iloc[60:]))
    for curves in (X, list(X)):
        with pytest.raises(ValueError, match=r"y\.loc\[X\.ids\]"):
            model.fit(curves, y.iloc[::-1])


def test_listed_curves_on_different_grids_are_matched_by_t():
    X = stacked([bf.Curves([1, 2], [0, 2]), bf.Curves([3, 4], [1, 2])])
    np.testing.assert_array_equal(X.values, [[1, np.nan, 2], [np.nan, 3, 4]])


def test_a_frame_of_unnamed_columns_is_the_formulas_curve(hill):
    model, table = FunctionalRegressor("lf(X)", **QUICK), pd.DataFrame(hill[0]).add_prefix("x")
    expected = model.fit(*hill).predict(hill[0])
    np.testing.assert_allclose(model.fit(table, hill[1]).predict(table), expected)


@pytest.mark.filterwarnings("ignore::bayesfda.DataWarning")
def test_an_empty_curve_is_given_the_commonest_class(hill):
    fitted = FunctionalClassifier(**QUICK).fit(hill[0], np.where(np.arange(150) % 5, "b", "a"))
    with pytest.warns(bf.DataWarning, match="commonest class"):
        assert fitted.predict(hill[0][:2] * [[1], [np.nan]])[1] == "b"


def test_a_descending_grid_is_kept_for_new_curves(hill):
    (X, y), grid = hill, np.linspace(0, 1, 30)
    expected = FunctionalRegressor(**QUICK).fit(X, y).predict(X)
    model = FunctionalRegressor(grid=grid[::-1], **QUICK).fit(X[:, ::-1], y)
    np.testing.assert_allclose(model.predict(X[:, ::-1]), expected)
    fitted = FPCA(8, grid=grid[::-1]).fit(X[:, ::-1])
    assert np.std(fitted.inverse_transform(fitted.transform(X[:, ::-1]))[:, ::-1] - X) < 0.1


@pytest.mark.parametrize("prefix", ["", "X_", "nir_"])
def test_the_headings_of_a_frame_are_its_grid(hill, prefix):
    (X, y), grid = hill, np.arange(30.0) ** 2
    table = pd.DataFrame(X, columns=[f"{prefix}{t}" for t in grid] if prefix else grid)
    expected = FunctionalRegressor(grid=grid, **QUICK).fit(X, y).predict(X)
    shuffled = table.sample(frac=1, axis=1, random_state=0)
    model = FunctionalRegressor(**QUICK).fit(shuffled, y)
    np.testing.assert_allclose(model.predict(shuffled if prefix else table), expected)


def test_scalars_beside_a_curve_need_a_formula(hill):
    table = pd.DataFrame(hill[0]).add_prefix("X_").assign(age=np.arange(150.0), unused=0.0)
    with pytest.raises(ValueError, match=r"age, unused beside.*lf\(X\) \+ age"):
        FunctionalRegressor(**QUICK).fit(table, hill[1])
    model = FunctionalRegressor("lf(X) + age", **QUICK).fit(table, hill[1])
    np.testing.assert_allclose(model.predict(table.iloc[:, -2::-1]), model.predict(table))
