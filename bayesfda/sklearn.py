"""Estimators for scikit-learn: a regressor, a classifier and an FPCA transformer.

X is a matrix with one curve a row, on `grid`; NaN means not observed. It may also be Curves, an
object of scikit-fda, or a DataFrame: one curve, or the variables that a `formula` names.
"""

import warnings
from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        RegressorMixin,
        TransformerMixin,
    )
except ImportError as error:
    raise ImportError("bf.sklearn needs scikit-learn: install bayesfda[sklearn].") from error
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from bayesfda.arrays import Array
from bayesfda.data.curves import Curves, wide_columns
from bayesfda.data.foreign import as_native, stacked
from bayesfda.data.numbers import as_numbers
from bayesfda.formula import parse_formula
from bayesfda.messages import AmbiguityWarning, DataWarning, listed, warn
from bayesfda.model import Model
from bayesfda.posterior.posterior import Posterior
from bayesfda.toolbox.fpca import fpca

FEW_POINTS = 4  # fewer columns are too few for a curve, and are taken as scalars


def _native(X: Any) -> Any:
    is_split = isinstance(X, list) and X and all(isinstance(part, Curves) for part in X)
    return stacked(X) if is_split else as_native(X)


def _headed_times(table: pd.DataFrame) -> Array | None:
    """The t of each column, if they are headed by numbers, or like X_0.5."""
    names = pd.Index(list(map(str, table.columns)))
    if names.equals(pd.RangeIndex(len(names)).astype(str)):
        return None
    names = pd.Index([name if "_" in name else f"_{name}" for name in names])
    prefix = Counter(name.rpartition("_")[0] for name in names).most_common(1)[0][0]
    times = wide_columns(names, prefix)
    if len(times) == len(names):
        return np.array(list(times.values()))
    if len(times) >= FEW_POINTS:
        others = [name for i, name in enumerate(table.columns) if i not in times]
        raise ValueError(
            f"X has the columns {listed(others)} beside those of a curve. Drop them, or name them "
            f'in a formula, such as "lf({prefix or "X"}) + {others[0]}".'
        )
    return None


def _check_order(X: Any, y: Any) -> None:
    """A Model would match these by label, so pairing them by position must not differ silently."""
    labelled = isinstance(X, Curves) and X.matching != "position" and isinstance(y, pd.Series)
    if labelled and not np.array_equal(X.ids, y.index) and X.ids.isin(y.index).any():
        raise ValueError(
            "scikit-learn pairs rows by position, but the index of y is not in the order of X.ids. "
            "Pass y.loc[X.ids], or y.to_numpy() if the rows are in order already."
        )


class _OnCurves(BaseEstimator):  # type: ignore[misc]
    grid: Any
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _curves(self, X: Any, reset: bool, **least: int) -> Curves:
        """`grid_` is in the order of the fitted columns, which need not ascend."""
        own: Array | None
        if isinstance(X := _native(X), Curves):
            grid = own = X.grid
        else:
            values = validate_data(
                self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan", **least
            )
            is_headed = isinstance(X, pd.DataFrame) and self.grid is None
            own = _headed_times(X) if is_headed and (reset or self._has_own_grid) else None
            if own is not None:
                grid = own
            elif not reset:
                grid = self.grid_
            else:
                grid = np.linspace(0, 1, values.shape[1]) if self.grid is None else self.grid
            X = Curves(values, grid)
        if reset:
            self.grid_: Array = as_numbers(grid, "grid")
            self._has_own_grid: bool = own is not None
        return Curves.from_samples(X.samples, pd.RangeIndex(len(X)), "position")

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))


class _Predictor(_OnCurves):
    formula: str | None
    method: str
    draws: int
    chains: int

    def _names_columns(self, table: pd.DataFrame) -> bool:
        """If the formula has only X, a table that lacks it or has nothing else is that curve."""
        if self.formula is None:
            return False
        if "X" in table or 0 < len(wide_columns(table.columns, "X")) < table.shape[1]:
            return True
        calls = parse_formula(f"y ~ {self.formula}")[1]
        return {name for call in calls for name in call.columns} != {"X"}

    def _data(self, X: Any, reset: bool, y: Any = None) -> dict[str, Any]:
        if self.formula and "~" in self.formula:
            raise ValueError(
                f'formula is {self.formula!r}, but takes only the terms, such as "af(X)".'
            )
        _check_order(X := _native(X), y)
        is_table = isinstance(X, pd.DataFrame)
        if reset:
            self._is_named: bool = is_table and self._names_columns(X)
        if self._is_named:
            if not is_table:
                raise ValueError(
                    f"X is a {type(X).__name__}, but the formula names the columns of a DataFrame. "
                    "Pass one like the fitted one."
                )
            if reset:  # later tables need only the formula's columns, in any order
                validate_data(self, X, skip_check_array=True)
            return {str(name): column.array for name, column in X.items()}
        curves = self._curves(X, reset, **({"ensure_min_samples": 3} if reset else {}))
        if self.formula is None and self.grid_.size < FEW_POINTS:
            return {f"x{j}": column for j, column in enumerate(curves.values.T)}
        return {"X": curves}

    def _fit(self, data: dict[str, Any], y: Array, **model: Any) -> None:
        terms = self.formula or ("lf(X)" if "X" in data else " + ".join(data))
        name = "y"
        while name in data:
            name += "_"
        options = self.method, self.draws, self.chains, self._seed()
        self.posterior_: Posterior = Model(f"{name} ~ {terms}", {**data, name: y}, **model).fit(
            *options, progress=False
        )

    def _band(self, X: Any, **options: Any) -> Any:
        check_is_fitted(self)
        return self.posterior_.predict(self._data(X, reset=False), **options)


class FunctionalRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """Regression on curves. `formula` is the right side of a model, by default ``"lf(X)"``.

    The fit is `posterior_`.

    >>> import bayesfda as bf
    >>> data = bf.simulate.fgam(80, "linear", seed=1).data
    >>> X, y = data["X"].values, data["y"]
    >>> FunctionalRegressor(random_state=0).fit(X, y).score(X, y) > 0.7
    True
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        grid: Any = None,
        family: str = "gaussian",
        method: str = "nuts",
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
    ) -> None:
        self.formula, self.grid, self.family, self.method = formula, grid, family, method
        self.draws, self.chains, self.random_state = draws, chains, random_state

    def fit(self, X: Any, y: Any) -> Self:
        data = self._data(X, reset=True, y=y)
        self._fit(data, _target(self, y, float), family=self.family)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean, and with `return_std` the sd of that mean."""
        if return_std:
            band = self._band(X)
            return band["mean"].values, band["sd"].values
        return self._band(X)["mean"].values

    def predict_interval(self, X: Any, prob: float = 0.95) -> Array:
        """The ends of an interval for a new response: shape (rows, 2)."""
        band = self._band(X, kind="predictive", prob=prob)
        return np.column_stack([band["lower"], band["upper"]])


class FunctionalClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """Logistic or multinomial regression on curves. See `FunctionalRegressor`."""

    def __init__(
        self,
        formula: str | None = None,
        *,
        grid: Any = None,
        method: str = "nuts",
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
    ) -> None:
        self.formula, self.grid, self.method = formula, grid, method
        self.draws, self.chains, self.random_state = draws, chains, random_state

    def fit(self, X: Any, y: Any) -> Self:
        data, y = self._data(X, reset=True, y=y), _target(self, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if self.classes_.size < 2:
            raise ValueError("y has one class, so there is nothing to tell apart.")
        self.class_prior_ = np.bincount(codes) / codes.size
        self._fit(data, codes, family="bernoulli" if self.classes_.size == 2 else "categorical")
        return self

    def predict_proba(self, X: Any) -> Array:
        """Averaged over the posterior."""
        mean = self._band(X)["mean"].values
        return mean if mean.ndim == 2 else np.column_stack([1 - mean, mean])

    def predict(self, X: Any) -> Array:
        chances = self.predict_proba(X)
        if (unknown := np.isnan(chances).any(axis=1)).any():
            rows = listed(np.flatnonzero(unknown))
            warn(f"The rows {rows} miss values, so they get the commonest class.", DataWarning)
            chances = np.where(unknown[:, None], self.class_prior_, chances)
        return self.classes_[chances.argmax(axis=1)]


def _target(estimator: _Predictor, y: Any, dtype: type | None = None) -> Array:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")


class FPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _OnCurves):  # type: ignore[misc]
    """Curves to their principal component scores, by `bf.fpca`. The fit is `fpca_`."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        grid: Any = None,
        method: str = "pace",
        random_state: Any = None,
    ) -> None:
        self.n_components, self.grid = n_components, grid
        self.method, self.random_state = method, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        _check_order(X := _native(X), y)
        curves = self._curves(X, True, ensure_min_samples=3, ensure_min_features=2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AmbiguityWarning)  # tied scores serve as features
            self.fpca_ = fpca(curves, self.n_components, self.method, self._seed(), progress=False)
        self.n_components_ = self._n_features_out = self.fpca_.n_components
        self.mean_ = self.fpca_.mean(self.grid_)["mean"].values
        self.components_ = self.fpca_.eigenfunctions(self.grid_)["mean"].values
        self.explained_variance_ = self.fpca_.eigenvalues()["mean"].values
        self.explained_variance_ratio_ = self.fpca_.explained()["mean"].values
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.fpca_.scores(self._curves(X, reset=False))["mean"].values

    def inverse_transform(self, X: Any) -> Array:
        """Curves on the fitted grid, from their scores."""
        check_is_fitted(self)
        return self.mean_ + np.asarray(X) @ self.components_
