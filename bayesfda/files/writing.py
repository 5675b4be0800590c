"""Results as CSV tables."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import xarray as xr

BAND_COLUMNS = ["mean", "sd", "lower", "upper"]
_RUNS = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.]+(?:e[-+]?\d+)?")


def band_table(band: xr.Dataset, rows: str | None = None) -> pd.DataFrame:
    """One row a cell of a Band, with `obs` called `rows`."""
    dims = [str(dim) for dim in band["mean"].dims]
    table = pd.MultiIndex.from_product([band[d].values for d in dims], names=dims).to_frame(False)
    table = table.assign(**{name: band[name].values.ravel() for name in BAND_COLUMNS})
    return table.rename(columns={"obs": rows}) if rows and rows not in table else table


def effects_table(bands: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """The terms one under another. Each fills the columns of its own axes."""
    parts = []
    for label, band in bands.items():
        part = band_table(band).rename(columns={"term": "term_"})
        parts.append(part.assign(term=label))
    table = pd.concat([pd.DataFrame(columns=["term"]), *parts], ignore_index=True)
    return table.reindex(columns=[*table.columns.difference(BAND_COLUMNS, False), *BAND_COLUMNS])


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would run gets the apostrophe that keeps it text.

    >>> inert("=1+1"), inert("-2.5"), inert("age")
    ("'=1+1", '-2.5', 'age')
    """
    runs = isinstance(cell, str) and _RUNS.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def write_csv(table: pd.DataFrame, target: Path | TextIO) -> None:
    safe = pd.DataFrame(
        {inert(n): c.map(inert) if c.dtype.kind == "O" else c for n, c in table.items()}
    )
    safe.to_csv(target, index=False, lineterminator="\n")
