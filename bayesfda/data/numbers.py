"""Reading users' columns as numbers, or as labels."""

from typing import Any

import numpy as np
import pandas as pd

from bayesfda.arrays import Array
from bayesfda.messages import listed


def as_pandas(value: Any) -> Any:
    """A frame or series of Polars as pandas', and anything else as it is."""
    if type(value).__module__.partition(".")[0] != "polars":
        return value
    found = (value.collect() if hasattr(value, "collect") else value).to_pandas()
    return found.array if isinstance(found, pd.Series) else found  # its rows have no labels


def as_numbers(values: Any, name: str) -> Array:
    """A new float array, with NaN where a value is missing.

    Dates become days since 1970, and durations become days.
    """
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    if isinstance(getattr(values, "dtype", None), pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values).tz_convert(None)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(
            f"The rows of {name} differ in length. Pad them with NaN, or use Curves.from_long."
        ) from None
    if array.dtype.kind in "biuf":
        return np.array(array, dtype=float, order="C")
    if array.dtype.kind == "M":
        array = array - np.datetime64("1970-01-01")
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "D")
    flat = pd.Series(array.ravel(), dtype=object)
    if pd.api.types.infer_dtype(flat) in ("date", "datetime"):
        return as_numbers(pd.to_datetime(flat), name).reshape(array.shape)
    numbers = pd.to_numeric(flat, errors="coerce")
    unread = flat[numbers.isna() & flat.notna()]
    if len(unread) or array.dtype.kind == "c":
        examples = listed(map(repr, (unread if len(unread) else flat).unique()), most=3)
        raise ValueError(
            f"{name} must hold real numbers, but has {examples}. Correct these values, or "
            "mark them as missing with NaN."
        )
    return numbers.to_numpy(dtype=float, na_value=np.nan).reshape(array.shape).copy()


def check_not_infinite(values: Array, name: str) -> None:
    lowest = np.fmin.reduce(values, axis=None, initial=0)
    if np.isinf(lowest) or np.isinf(np.fmax.reduce(values, axis=None, initial=0)):
        rows = np.unique(np.nonzero(np.isinf(values))[0])
        raise ValueError(
            f"{name} is infinite at position {listed(rows)}. Correct these values, or mark "
            "them as missing with NaN."
        )


def level_name(value: Any) -> str:
    """A label as text, such that 1 and 1.0 are the same level."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)
