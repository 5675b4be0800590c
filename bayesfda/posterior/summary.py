"""The scalar parameters, as a table and as ArviZ's groups."""

import html
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.fit import Fit, Run
from bayesfda.messages import check_between
from bayesfda.posterior.bands import pointwise


class Summary(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that prints the notes in ``attrs["notes"]`` under itself."""

    def __repr__(self) -> str:
        return self.to_string(max_rows=100, float_format=_short)

    def to_string(self, *args: Any, **kwargs: Any) -> Any:
        text = super().to_string(*args, **kwargs)
        return text and "\n".join([text, "", *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        notes = "<br>".join(map(html.escape, self.attrs.get("notes", ())))
        return f"{self.to_html(max_rows=60)}<p>{notes}</p>"


def _short(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:#.4g}"


def summarise(fit: Fit | Run, prob: float, notes: list[str]) -> Summary:
    draws = np.reshape(list(fit.scalars.values()), (-1, fit.count))
    columns = pointwise(draws, check_between("prob", prob, 0, 1))
    columns[1][np.ptp(draws, axis=1) == 0] = 0  # of a constant, without the rounding error
    # Independent draws have no R-hat, and are each worth one.
    mixing = fit.diagnostics.get("by_parameter") or dict.fromkeys(fit.scalars, (np.nan, fit.count))
    table = Summary(
        np.column_stack([*columns, np.reshape([mixing[n] for n in fit.scalars], (-1, 2))]),
        index=list(fit.scalars),
        columns=["mean", "sd", "lower", "upper", "r_hat", "ess"],
    )
    table.attrs["notes"] = [*notes, _verdict(fit), *fit.diagnostics["problems"]]
    return table


def _verdict(fit: Fit | Run) -> str:
    found, method = fit.diagnostics, fit.method.upper()
    if "r_hat" in found:
        diverged = f", {found['divergences']} divergences" if "divergences" in found else ""
        return (
            f"{method}, {fit.chains} chains of {fit.count // fit.chains} draws: R-hat at most "
            f"{found['r_hat']:.3f}, ESS at least {found['ess']:.0f}{diverged}."
        )
    if "pareto_k" in found:
        return f"{method}, {found['steps']} steps: Pareto k {found['pareto_k']:.2f}."
    return f"{method}, {fit.count} independent draws."


def arviz_groups(fit: Fit | Run) -> dict[str, xr.Dataset]:
    coords = {"chain": np.arange(fit.chains), "draw": np.arange(fit.count // fit.chains)}

    def by_chain(values: dict[str, Array]) -> xr.Dataset:
        variables = {name: (tuple(coords), v.reshape(fit.chains, -1)) for name, v in values.items()}
        attrs = {"inference_library": "bayesfda", "method": fit.method}
        return xr.Dataset(variables, coords, attrs)

    name = "prior" if fit.method == "prior" else "posterior"
    return {name: by_chain(fit.scalars), "sample_stats": by_chain(fit.statistics)}
