"""Curves, and how a model finds and matches its variables."""

import examples
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayesfda as bf


def ragged_table(rng, curves=30, points=6):
    return pd.DataFrame(
        {
            "id": np.repeat([f"s{i}" for i in range(curves)], points),
            "t": rng.random(curves * points),
            "value": rng.normal(size=curves * points),
        }
    )


def test_curves_keep_their_own_frozen_copy():
    values = np.ones((2, 3))
    X = bf.Curves(values, [0, 1, 2])
    values[:] = 5
    assert (X.values == 1).all()
    with pytest.raises(ValueError, match="read-only"):
        X.values[0, 0] = 2


def test_wide_columns_are_found_by_prefix_and_sorted_by_t():
    table = pd.DataFrame({"a_10": [3], "a_2.5": [2], "a_-1": [1], "ab_4": [9], "a_mean": [9]})
    X = bf.Curves.from_wide(table, "a")
    assert_array_equal(X.grid, [-1, 2.5, 10])
    assert_array_equal(X.values, [[1, 2, 3]])


def test_domain_spans_unobserved_columns():
    assert bf.Curves([[np.nan, 1, 2, np.nan]], [0, 1, 2, 3]).domain == (0, 3)


@pytest.mark.parametrize("seed", range(5))
def test_long_tables_round_trip_in_any_order_and_subset(seed):
    rng = np.random.default_rng(seed)
    table = ragged_table(rng).sample(frac=0.8, random_state=seed)
    X = bf.Curves.from_long(table)
    expected = table.sort_values(["id", "t"], ignore_index=True)
    pd.testing.assert_frame_equal(X.to_long(), expected)
    mask = rng.random(len(X)) < 0.5
    kept = expected[expected.id.isin(X.ids[mask])].reset_index(drop=True)
    pd.testing.assert_frame_equal(X[mask].to_long(), kept)
    assert list(X[[3, -1]].ids) == [X.ids[3], X.ids[-1]]
    assert len(X[2]) == 1
    assert X[1:4].domain == X.domain


def test_mean_and_covariance_use_what_was_observed():
    values = np.random.default_rng(0).normal(size=(8, 3))
    values[0, 1] = np.nan
    X = bf.Curves(values, [0, 1, 2])
    assert_allclose(X.mean(), np.nanmean(values, axis=0))
    assert_allclose(X.cov()[0, 1], np.cov(values[1:, :2].T)[0, 1])
    assert X.to_xarray().dims == ("curve", "t")


def test_sparse_means_few_points_and_no_shared_grid():
    rng = np.random.default_rng(0)
    week = rng.normal(size=(30, 7))
    week[:3, 2] = np.nan
    assert not bf.Curves(week, range(7)).is_sparse
    assert not bf.Curves.from_long(ragged_table(rng, points=25)).is_sparse
    assert bf.Curves.from_long(ragged_table(rng)).is_sparse
    thinned = np.where(rng.random((30, 50)) < 0.2, 1.0, np.nan)
    assert bf.Curves(thinned, range(50)).is_sparse


def test_repeated_times_are_kept_and_named_where_they_cannot_be_used():
    table = ragged_table(np.random.default_rng(0), points=25)
    twice = pd.DataFrame({"id": "odd", "t": [0, 1, 1, 2], "value": [0, 1, 3, 4]})
    X = bf.Curves.from_long(pd.concat([table, twice]))
    assert list(X.to_long().query("id == 'odd'").value) == [0, 1, 3, 4]
    with pytest.raises(ValueError, match=r"odd.*t = 1"):
        bf.Model("y ~ lf(X)", {"y": pd.Series(range(31), X.ids), "X": X})


@pytest.mark.parametrize(
    ("values", "grid", "message"),
    [
        (np.ones((5, 3)), range(5), r"values\.T"),
        ([[1, 2], [1]], [0, 1], "from_long"),
        ([[1, np.inf]], [0, 1], "infinite"),
        ([[1, "n/a"]], [0, 1], "n/a"),
        ([[1, 2]], [1, 1], "more than once"),
        ([[1, 2]], [0, np.nan], "finite"),
    ],
)
def test_bad_curves_are_refused(values, grid, message):
    with pytest.raises(ValueError, match=message):
        bf.Curves(values, grid)


def test_dates_are_days():
    X = bf.Curves([[1, 2]], pd.to_datetime(["1970-01-02", "1970-01-12"]))
    assert X.domain == (1, 11)


def test_every_container_gives_the_same_fit():
    table = examples.table(60).set_axis([f"s{i}" for i in range(60)])
    X = bf.Curves.from_wide(table, "X")
    long = bf.Curves.from_long(X.to_long().sample(frac=1, random_state=0))
    containers = [
        {"y": table.y.to_numpy(), "g": list(table.g), "X": bf.Curves(X.values, X.grid)},
        {"y": table.y, "g": table.g[::-1], "X": long},
        {"y": table.y, "g": table.g, "X": bf.Curves(X.values[:, ::-1], X.grid[::-1])},
        xr.Dataset({"y": ("curve", table.y), "g": ("curve", table.g), "X": X.to_xarray().T}),
    ]
    expected = bf.Model("y ~ g + lf(X)", table).fit("reml", seed=0).predict()["mean"]
    for data in containers:
        post = bf.Model("y ~ g + lf(X)", data).fit("reml", seed=0)
        assert_allclose(post.predict(data)["mean"], expected, rtol=1e-6)


def test_curves_from_a_long_table_are_never_matched_by_position():
    X = bf.Curves.from_long(ragged_table(np.random.default_rng(0), points=25))
    with pytest.raises(ValueError, match="Series indexed by id"):
        bf.Model("y ~ lf(X)", {"y": np.arange(30.0), "X": X})
    with pytest.raises(ValueError, match="lacks the id 0, 1"):
        bf.Model("y ~ lf(X)", {"y": pd.Series(np.arange(30.0)), "X": X})


def test_incomplete_rows_are_left_out_and_reported():
    table = examples.table(60)
    table.loc[:4, "y"] = np.nan
    table.loc[10, "g"] = None
    with pytest.warns(bf.DataWarning, match="6 of 60 rows.*y in 5, g in 1"):
        post = bf.Model("y ~ g + w", table).fit(seed=0)
    assert "54 rows" in str(post.summary())
    with pytest.warns(bf.DataWarning, match="NaN"):
        band = post.predict(table, simultaneous=True)
    assert list(np.flatnonzero(band["upper"].isnull())) == [10]


def test_numbers_with_a_stray_word_are_not_taken_for_a_factor():
    table = examples.table(40)
    table["w"] = ["?", *map(str, table.w[1:])]
    with pytest.raises(ValueError, match=r"looks like numbers.*'\?'"):
        bf.Model("y ~ w", table)
