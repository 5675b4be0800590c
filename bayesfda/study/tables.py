"""A study's result as tables, and one target's measures over its own axes."""

import json
from collections.abc import Sequence

import pandas as pd
import xarray as xr

from bayesfda.messages import listed, suggestion

SHOWN = ("coverage", "simultaneous", "width", "error", "seconds")
_COUNTS = ["failed", "warned"]


def whole(result: xr.Dataset) -> xr.Dataset:
    """The result, with any dimension back that a selection of one label took away."""
    if not isinstance(result, xr.Dataset) or "first_failure" not in result:
        raise ValueError("This is not the result of bf.study.run or bf.study.calibrate.")
    for dim in ("scenario", "estimator", "target", "test", "quantity"):
        if dim in result.coords and dim not in result.dims:
            result = result.expand_dims(dim)
    return result


def _frame(result: xr.Dataset, names: list[str], *more: str) -> pd.DataFrame:
    dims = ["scenario", "estimator", *more]
    return _over(result[names], *dims).to_dataframe(dims)[names]


def _over[T: (xr.Dataset, xr.DataArray)](values: T, *dims: str) -> T:
    """Without the dimensions that `whole` lent it."""
    return values.isel({dim: 0 for dim in values.dims if dim not in dims}).transpose(*dims)


def _with_errors(names: Sequence[str]) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_se")]


def table(result: xr.Dataset, measures: str | Sequence[str] = SHOWN) -> pd.DataFrame:
    """`measures` and their Monte Carlo errors, by scenario, method and target.

    `fits` counts the fits behind a row, and `failed` and `warned` the method's in that scenario.
    """
    result, measures = whole(result), [measures] if isinstance(measures, str) else measures
    known = [name for name in map(str, result) if f"{name}_se" in result]
    known = [name for name in known if name not in ("size", "power") and "pointwise" not in name]
    for name in measures:
        check_among("measure", name, known)
    if not result.sizes["target"]:  # every fit failed
        result = result.reindex(target=[""], fill_value={"fits": 0, "grid": ""})
    rows = _frame(result, [*_with_errors(measures), "fits", *_COUNTS], "target")
    unanswered = rows["fits"].groupby(level=["scenario", "estimator"]).transform("sum") == 0
    is_first = rows.index.get_level_values("target") == result["target"].values[0]
    return rows[(rows["fits"] > 0) | (unanswered & is_first)]


def rejections(result: xr.Dataset) -> pd.DataFrame:
    """How often each test rejects: its `size` where the null is true, and else its `power`."""
    rows = _frame(whole(result), [*_with_errors(["size", "power"]), *_COUNTS], "test")
    return rows.dropna(subset=["size", "power"], how="all")


def problems(result: xr.Dataset) -> pd.DataFrame:
    """The fits that failed or warned: how many, and the first message with its seeds."""
    rows = _frame(whole(result), [*_COUNTS, "first_failure", "first_warning"])
    return rows[rows[_COUNTS].any(axis=1)]


def pointwise(result: xr.Dataset, target: str | None = None) -> xr.Dataset:
    """A target's `coverage`, `width`, `bias` and `squared_error` at each point of its own axes.

    Each has its Monte Carlo error, as `coverage_se`, from that many `fits`. By default the target
    is the last that has axes.
    """
    result = whole(result)
    grids = _over(result["grid"], "scenario", "target")
    followed = grids["target"].values[(grids != "").any("scenario")].tolist()
    if not followed:
        raise ValueError("No target has a grid that is the same in every replicate.")
    target = check_among("target with axes", followed[-1] if target is None else target, followed)
    parts = []
    for scenario in result["scenario"].values:
        if grid := grids.sel(scenario=scenario, target=target).item():
            axes = json.loads(grid)
            own = (result["cell_scenario"] == scenario) & (result["cell_target"] == target)
            shape = -1, *map(len, axes.values())
            variables = {
                name.removeprefix("pointwise_"): (
                    ("estimator", *axes),
                    _over(result[name], "estimator", "cell").values[:, own.values].reshape(shape),
                )
                for name in map(str, result)
                if name.startswith("pointwise_")
            }
            part = xr.Dataset(variables, {"estimator": result["estimator"].values, **axes})
            parts.append(part.expand_dims(scenario=[scenario]))
    return xr.concat(parts, "scenario", join="outer").assign_attrs(result.attrs, target=target)


def check_among(what: str, name: str, known: list[str]) -> str:
    if name not in known:
        raise ValueError(
            f"There is no {what} {name!r}.{suggestion(str(name), known)} Choose from "
            f"{listed(map(repr, known), most=20)}."
        )
    return name
